//! Writes the daemon's log on a thread of its own, so that a stalled reader holds up no request.

use std::io::Write;
use std::mem::take;
use std::sync::{LazyLock, Once};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::fair_share::{FairShares, Fill};

const MAX_PENDING_BYTES: usize = 1 << 20;
/// How long an exit waits for the reader to take the last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: LazyLock<Mutex<Queue>> = LazyLock::new(Mutex::default);
static HAS_LINES: Condvar = Condvar::new();
static IS_WRITTEN: Condvar = Condvar::new();

#[derive(Default)]
struct Queue {
    pending: Pending,
    /// From when a line is added until the thread has nothing left to write.
    is_busy: bool,
}

#[derive(Default)]
struct Pending {
    text: String,
    shares: FairShares,
    dropped_lines: u64,
}

/// `subject` is the user or server that the line is about, whose share of the queue it takes.
pub fn write_line(subject: &str, line: &str) {
    static START: Once = Once::new();
    START.call_once(|| drop(std::thread::Builder::new().name("log".into()).spawn(keep_writing)));

    let mut queue = QUEUE.lock();
    let Pending { text, shares, dropped_lines } = &mut queue.pending;
    if shares.admit(subject, line.len() + 1, Fill { used: text.len(), limit: MAX_PENDING_BYTES }) {
        text.push_str(line);
        text.push('\n');
    } else {
        *dropped_lines += 1;
    }
    queue.is_busy = true;
    HAS_LINES.notify_one();
}

/// Call it before the process exits. Blocks for a bounded time.
pub fn flush_log() {
    IS_WRITTEN.wait_while_for(&mut QUEUE.lock(), |queue| queue.is_busy, FLUSH_TIMEOUT);
}

fn keep_writing() {
    loop {
        let Pending { text, dropped_lines, .. } = next_lines();
        // There is nowhere left to report that stderr is gone.
        std::io::stderr().write_all(text.as_bytes()).ok();
        if dropped_lines > 0 {
            tracing::error!("this log lacks {dropped_lines} lines: stderr was read too slowly");
        }
    }
}

fn next_lines() -> Pending {
    let mut queue = QUEUE.lock();
    while queue.pending.text.is_empty() {
        queue.is_busy = false;
        IS_WRITTEN.notify_all();
        HAS_LINES.wait(&mut queue);
    }
    take(&mut queue.pending)
}
