//! How long `/api/stats` takes, from its query string to its text, over a large log.

use std::time::{Duration, Instant};

use super::{Status, now, query, writer};
use crate::store::StateFolder;
use crate::store::log::{Batch, KeyUses, Labels, Limits, Outcome, RequestLog};

const CALLS: u64 = 10_000_000;
const BATCH: u64 = 50_000;
const DAY: u64 = 24 * 3_600_000;
const LIMITS: Limits = Limits { retention: 400 * DAY, max_size: 1 << 34 };

/// Spreads the calls over the last `span` milliseconds in bursts, which are close enough to fill
/// every period that a query reads.
fn fill(state: &StateFolder, span: u64, users: usize, tools: usize) {
    let mut log = RequestLog::open(state, KeyUses::default()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let names: Vec<_> = (0..tools).map(|n| format!("name_{n}")).collect();
    let start = now() - span;
    for first in (0..CALLS).step_by(BATCH as usize) {
        let (mut batch, time) = (Batch::default(), start + first * span / CALLS);
        for _ in 0..BATCH {
            let (user, tool) = (&names[random.usize(..users)], random.usize(..tools));
            let (server, name) = (&names[tool / 50], &names[tool]);
            let labels =
                Labels { user, key: "k", server, method: "tools/call", name, asked_for: name };
            let outcome = Outcome {
                time,
                micros: random.u64(200..400) << random.u32(..8),
                status: Status::Ok,
                error: "",
                trace_id: &[],
                arguments: &[],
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
    for (span, since, users, tools) in [
        (30 * DAY, "31d", 20, 200),
        (DAY, "25h", 20, 200),
        (200_000, "1h", 1000, 10_000),
        (30 * DAY, "31d", 1000, 10_000),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::at(folder.path()).unwrap();
        let filling = Instant::now();
        fill(&state, span, users, tools);
        let rate = CALLS as f64 / filling.elapsed().as_secs_f64();
        let size = state.path("log/requests.redb").metadata().unwrap().len() >> 20;
        println!("{users} users and {tools} tools over {} s: {size} MiB", span / 1000);
        println!("  written at {rate:.0} calls a second");

        let opening = Instant::now();
        let queue = writer::start(state, LIMITS);
        while queue.ask(|_| Ok(())).is_err() && opening.elapsed() < Duration::from_secs(600) {}
        println!("  opened in {:.1?}", opening.elapsed());
        for by in ["server", "name", "user", "name&limit=20000"] {
            let mut times: [Duration; 5] = std::array::from_fn(|_| {
                let started = Instant::now();
                let stats = query::stats(&queue, &format!("since={since}&by={by}"), None).unwrap();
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
