//! Tests of the log that need control of the clock, which tests of the binary do not have.

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::units::{HOUR, MINUTE};
use super::*;
use crate::store::StateFolder;
use crate::util::hex;

const START: u64 = 20_000 * DAY;
const ROOMY: LogLimits = LogLimits { retention: 400 * DAY, max_size: 1 << 34 };

struct Fixture {
    log: RequestLog,
    key_uses: KeyUses,
    folder: tempfile::TempDir,
}

impl Fixture {
    fn open(folder: tempfile::TempDir) -> Self {
        let state = StateFolder::at(folder.path()).unwrap();
        let key_uses = KeyUses::default();
        Self { log: RequestLog::open(&state, key_uses.clone()).unwrap(), key_uses, folder }
    }

    fn new() -> Self {
        Self::open(tempfile::tempdir().unwrap())
    }

    fn reopen(self) -> Self {
        drop(self.log);
        Self::open(self.folder)
    }

    fn total(&self, view: StatsView, window: u64, now: u64) -> u64 {
        let summary = self.log.summary(view, None, window, now).unwrap();
        summary.groups.iter().map(|group| group.histogram.total).sum()
    }
}

fn push(batch: &mut LogBatch, user: &str, name: &str, time: u64, duration_micros: u64) {
    let labels =
        RequestLabels { user, key: "k", server: "s", method: "tools/call", name, asked_for: name };
    let outcome = RequestOutcome {
        time,
        decided_by: "",
        duration_micros,
        status: RequestStatus::Ok,
        error: "",
        trace_id: &[],
        arguments: &[],
        result_weight: None,
    };
    batch.requests.push_request(&labels, &outcome);
}

#[test]
fn statistics_agree_with_the_requests_in_any_window_and_across_restarts() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut fixture = Fixture::new();
    let mut now = START;
    let mut times = Vec::new();
    for round in 0..40 {
        let mut batch = LogBatch::default();
        for _ in 0..random.usize(1..6) {
            let gap = [1000, 5 * MINUTE, 10 * HOUR][random.usize(..3)];
            now += random.u64(..gap);
            times.push(now);
            push(&mut batch, "ann", ["a", "b"][random.usize(..2)], now, 500);
        }
        fixture.log.write(&batch, ROOMY, now).unwrap();
        if round % 7 == 0 {
            fixture = fixture.reopen();
        }
        assert_eq!(fixture.key_uses.last_used("ann", "k"), Some(now));
        for window in [MINUTE, HOUR, 3 * HOUR, DAY, 7 * DAY, 8 * DAY, u64::MAX] {
            let StatsSummary { since, step, timeline, .. } =
                fixture.log.summary(StatsView::Servers, None, window, now).unwrap();
            for (start, histogram) in &timeline {
                let within = times.iter().filter(|time| (*start..start + step).contains(time));
                assert_eq!(histogram.total, within.count() as u64);
            }
            let expected = times.iter().filter(|time| **time >= since).count() as u64;
            assert!(since <= now.saturating_sub(window).max(START));
            for view in [
                StatsView::Servers,
                StatsView::Names,
                StatsView::Users,
                StatsView::NamesOfUser("ann"),
            ] {
                assert_eq!(fixture.total(view, window, now), expected);
            }
        }
    }
}

#[test]
fn names_beyond_the_limit_are_counted_under_their_server() {
    let mut fixture = Fixture::new();
    let mut batch = LogBatch::default();
    for n in 0..500 {
        push(&mut batch, "ann", &n.to_string(), START + n * 1000, 1);
    }
    let now = START + 10 * MINUTE;
    fixture.log.write(&batch, ROOMY, now).unwrap();
    let summary = fixture.log.summary(StatsView::NamesOfUser("ann"), None, DAY, now).unwrap();
    assert!(summary.groups.iter().count() < 200);
    assert!(summary.groups.iter().all(|group| group.server == "s"));
    assert_eq!(fixture.total(StatsView::NamesOfUser("ann"), DAY, now), 500);
}

#[test]
fn everything_expires_and_then_nothing_is_due() {
    let mut fixture = Fixture::new();
    let limits = LogLimits { retention: DAY, ..ROOMY };
    let mut batch = LogBatch::default();
    push(&mut batch, "ann", "a", START, 1);
    batch.stderr.entry("s".into()).or_default().push_line(StderrLine { time: START, text: "line" });
    assert_eq!(fixture.log.write(&batch, limits, START).unwrap(), Some(START + DAY));
    assert_eq!(fixture.log.write(&LogBatch::default(), limits, START + DAY).unwrap(), None);
    assert_eq!(fixture.reopen().total(StatsView::Names, 30 * DAY, START + DAY), 0);
}

/// Every row of the file, one a line. The tables are defined again here, because redb refuses to
/// open one under another name or with other types.
fn dump_rows(database: &Database) -> String {
    let transaction = database.begin_read().unwrap();
    let mut rows = String::new();
    let values = TableDefinition::<(&str, u64, &str), (u64, &[u8])>::new("values");
    for row in transaction.open_table(values).unwrap().iter().unwrap() {
        let (key, value) = row.unwrap();
        let (time, bytes) = value.value();
        rows += &format!("values {:?} {time} {}\n", key.value(), hex(bytes));
    }
    for name in ["sizes", "counters"] {
        let numbers = TableDefinition::<&str, u64>::new(name);
        for row in transaction.open_table(numbers).unwrap().iter().unwrap() {
            let (key, number) = row.unwrap();
            rows += &format!("{name} {:?} {}\n", key.value(), number.value());
        }
    }
    let keys = TableDefinition::<(&str, &str), u64>::new("keys");
    for row in transaction.open_table(keys).unwrap().iter().unwrap() {
        let (key, time) = row.unwrap();
        rows += &format!("keys {:?} {}\n", key.value(), time.value());
    }
    rows
}

/// `format_1.txt` holds the rows that the first release wrote for this batch. Do not regenerate it.
/// That requests without sizes are still stored so is why a log of format 1 needs no migration.
#[test]
fn without_sizes_the_log_stores_the_same_bytes_as_the_first_release() {
    let mut batch = LogBatch::default();
    // Durations on both sides of the lengths of a varint, up to the longest.
    let durations = [0, 127, 128, 16_383, 16_384, 1 << 32, u64::MAX];
    for (index, duration_micros) in durations.into_iter().enumerate() {
        let labels = RequestLabels {
            user: ["ann", "bö"][index % 2],
            key: "laptop",
            server: "git",
            method: "tools/call",
            name: "log",
            asked_for: "git__log",
        };
        let outcome = RequestOutcome {
            time: START + 9_000 * index as u64,
            decided_by: "",
            duration_micros,
            status: RequestStatus::ALL[index % 6],
            error: ["", "no"][index % 2],
            trace_id: if index == 2 { &[7; 16] } else { &[] },
            arguments: if index == 3 { br#"{"n":1}"# } else { &[] },
            result_weight: None,
        };
        batch.requests.push_request(&labels, &outcome);
    }
    // A request in the next minute makes the log roll up the one before.
    push(&mut batch, "ann", "a", START + MINUTE, 1);
    let line = StderrLine { time: START + 300, text: "ready" };
    batch.stderr.entry("git".into()).or_default().push_line(line);

    let mut fixture = Fixture::new();
    fixture.log.write(&batch, ROOMY, START + MINUTE).unwrap();
    assert_eq!(fixture.total(StatsView::NamesOfUser("ann"), DAY, START + MINUTE), 4);
    assert_eq!(fixture.total(StatsView::ConcealedOfUser("ann"), DAY, START + MINUTE), 1);
    drop(fixture.log);
    let database = Database::open(fixture.folder.path().join("log/requests.redb")).unwrap();
    // Ann's denied request is added up in a further view, which also takes room. Bö's rows show
    // that a user's view is encoded as it was.
    let differing = ["/ann\")", "sizes \"days", "sizes \"hours", "sizes \"minutes"];
    let comparable = |rows: &str| -> Vec<String> {
        let rows = rows.lines().filter(|row| !differing.iter().any(|part| row.contains(part)));
        rows.map(String::from).collect()
    };
    assert_eq!(comparable(&dump_rows(&database)), comparable(include_str!("format_1.txt")));
}

#[test]
fn sizes_keep_their_stored_form_and_join_a_period_of_format_1() {
    let mut fixture = Fixture::new();
    let mut batch = LogBatch::default();
    push(&mut batch, "ann", "a", START, 1);
    push(&mut batch, "ann", "a", START + MINUTE, 1);
    fixture.log.write(&batch, ROOMY, START + MINUTE).unwrap();
    let format_file = fixture.folder.path().join("log/format");
    std::fs::write(&format_file, "1\n").unwrap();
    let mut fixture = fixture.reopen();
    assert_eq!(std::fs::read_to_string(format_file).unwrap(), "2\n");

    let mut batch = LogBatch::default();
    let now = START + 3 * MINUTE;
    let labels = RequestLabels { server: "s", method: "tools/call", ..Default::default() };
    for (time, given) in [(START + 2 * MINUTE, 300), (now, 100)] {
        let outcome = RequestOutcome {
            time,
            decided_by: "",
            duration_micros: 1,
            status: RequestStatus::Error,
            error: "",
            trace_id: &[],
            arguments: &[],
            result_weight: Some(ResultWeight { given, sent: 9 }),
        };
        batch.requests.push_request(&labels, &outcome);
    }
    fixture.log.write(&batch, ROOMY, now).unwrap();
    let fixture = fixture.reopen();
    let summary = fixture.log.summary(StatsView::Servers, None, DAY, now).unwrap();
    let Histogram { total, results, .. } = summary.groups.iter().next().unwrap().histogram;
    assert_eq!(*total, 4);
    assert_eq!([results.count, results.given, results.sent, results.largest], [2, 400, 18, 300]);

    drop(fixture.log);
    let database = Database::open(fixture.folder.path().join("log/requests.redb")).unwrap();
    let rows = dump_rows(&database);
    // The duration, the flagged status, three empty texts, and 300 and 9 bytes.
    assert!(rows.contains("0141000000ac0209\n"), "{rows}");
    // The group `s/`: one error, one bucket with the flag, the totals, and three requests in it.
    assert!(rows.contains("02732f01810801ac0209ac020103\n"), "{rows}");
}

#[test]
fn a_filter_narrows_the_timeline_as_it_does_the_groups() {
    let mut fixture = Fixture::new();
    let mut batch = LogBatch::default();
    // The first two minutes are rolled up, and the third is still pending.
    for (minute, name) in [(0, "a"), (0, "b"), (1, "b"), (2, "a"), (2, "a"), (2, "b")] {
        push(&mut batch, "ann", name, START + minute * MINUTE, 500);
    }
    let now = START + 2 * MINUTE;
    fixture.log.write(&batch, ROOMY, now).unwrap();
    for view in [StatsView::Names, StatsView::NamesOfUser("ann")] {
        for (server, name, expected) in
            [("s", Some("a"), [1, 0, 2]), ("s", None, [2, 1, 3]), ("other", None, [0, 0, 0])]
        {
            let filter = Some(GroupFilter { server, name });
            let summary = fixture.log.summary(view, filter, 2 * MINUTE, now).unwrap();
            let steps: Vec<_> = summary.timeline.values().map(|step| step.total).collect();
            assert_eq!(steps, expected);
            let in_groups: u64 = summary.groups.iter().map(|group| group.histogram.total).sum();
            assert_eq!(in_groups, steps.iter().sum::<u64>());
        }
    }
}
