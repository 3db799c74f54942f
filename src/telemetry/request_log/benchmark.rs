//! Measures how long `/api/stats` takes over a large log, from its query string to its text.

use std::time::Duration;

use tokio::time::Instant;

use super::stats::query_stats;
use super::writer::start_writer;
use crate::store::StateFolder;
use crate::store::log::{
    DAY, KeyUses, LogBatch, LogLimits, RequestLabels, RequestLog, RequestOutcome, RequestStatus,
    ResultWeight,
};
use crate::telemetry::clock::now_millis;

const CALLS: u64 = 10_000_000;
const CALLS_PER_BATCH: u64 = 50_000;
const TOOLS_PER_SERVER: usize = 50;
const LIMITS: LogLimits = LogLimits { retention: 400 * DAY, max_size: 1 << 34 };

struct Workload {
    /// The calls are spread over this many milliseconds.
    span: u64,
    /// The query's `since`, which covers them all.
    since: &'static str,
    users: usize,
    tools: usize,
}

const WORKLOADS: [Workload; 4] = [
    Workload { span: 30 * DAY, since: "31d", users: 20, tools: 200 },
    Workload { span: DAY, since: "25h", users: 20, tools: 200 },
    Workload { span: 200_000, since: "1h", users: 1000, tools: 10_000 },
    Workload { span: 30 * DAY, since: "31d", users: 1000, tools: 10_000 },
];

/// Writes the calls in bursts, which are close enough to fill every period that a query reads.
fn fill(state: &StateFolder, workload: &Workload) {
    let mut log = RequestLog::open(state, KeyUses::default()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let names: Vec<_> = (0..workload.tools).map(|n| format!("name_{n}")).collect();
    let start = now_millis() - workload.span;
    for first in (0..CALLS).step_by(CALLS_PER_BATCH as usize) {
        let time = start + first * workload.span / CALLS;
        let mut batch = LogBatch::default();
        for _ in 0..CALLS_PER_BATCH {
            let user = random.usize(..workload.users);
            let tool = random.usize(..workload.tools);
            let labels = RequestLabels {
                user: &names[user],
                key: "k",
                server: &names[tool / TOOLS_PER_SERVER],
                method: "tools/call",
                name: &names[tool],
                asked_for: &names[tool],
            };
            let outcome = RequestOutcome {
                time,
                decided_by: "",
                duration_micros: random.u64(200..400) << random.u32(..8),
                status: RequestStatus::Ok,
                error: "",
                trace_id: &[],
                arguments: &[],
                result_weight: Some(ResultWeight { given: 15_000, sent: 15_000 }),
            };
            batch.requests.push_request(&labels, &outcome);
        }
        log.write(&batch, LIMITS, time).unwrap();
    }
}

/// `cargo test --release --lib stats_over_ten_million_calls -- --ignored --nocapture`
#[test]
#[ignore = "a benchmark"]
fn stats_over_ten_million_calls() {
    for workload in &WORKLOADS {
        let Workload { span, since, users, tools } = workload;
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::at(folder.path()).unwrap();
        let filling = Instant::now();
        fill(&state, workload);
        let rate = CALLS as f64 / filling.elapsed().as_secs_f64();
        let size = state.path("log/requests.redb").metadata().unwrap().len() >> 20;
        println!("{users} users and {tools} tools over {} s: {size} MiB", span / 1000);
        println!("  written at {rate:.0} calls a second");

        let opening = Instant::now();
        let queue = start_writer(state, LIMITS);
        // Queries time out until the writer has opened the log.
        while let Err(error) = queue.run_query(|_| Ok(())) {
            assert!(opening.elapsed() < Duration::from_secs(600), "{error}");
        }
        println!("  opened in {:.1?}", opening.elapsed());
        for by in ["server", "name", "user", "name&limit=20000"] {
            let mut times: [Duration; 5] = std::array::from_fn(|_| {
                let started = Instant::now();
                let query = format!("since={since}&by={by}");
                let stats = query_stats(&queue, &query, None, |_| Vec::new()).unwrap();
                std::hint::black_box(stats.to_string());
                assert_eq!(stats["total"], CALLS);
                started.elapsed()
            });
            times.sort();
            println!("  by {by}: median {:.1?}, slowest {:.1?}", times[2], times[4]);
        }
        queue.close();
    }
}
