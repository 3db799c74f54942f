//! The thread that owns the request log. It sleeps unless there is something to write, remove or
//! answer.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::Instant;

use super::queue::{LogQuery, LogQueue, PendingWrite, WriterMessage};
use crate::store::StateFolder;
use crate::store::log::{LogLimits, RequestLog};
use crate::telemetry::clock::now_millis;
use crate::util::Backoff;

/// How long records gather before they are written. A crash loses no more than this and one write.
const BATCH_DELAY: Duration = Duration::from_millis(400);
const FIRST_REOPEN_DELAY: Duration = Duration::from_secs(1);
const MAX_REOPEN_DELAY: Duration = Duration::from_secs(60);
const MAX_SLEEP: Duration = Duration::from_secs(24 * 3600);
const MAX_QUEUED_MESSAGES: usize = 64;
/// Compacting a large file is slow, so the next waits this many times as long as the last took.
const COMPACTION_REST_FACTOR: u32 = 10;

/// Starts the thread. Any failure shows in the queue's status, and the gateway serves regardless.
pub fn start_writer(state: StateFolder, limits: LogLimits) -> Arc<LogQueue> {
    let (sender, messages) = mpsc::sync_channel(MAX_QUEUED_MESSAGES);
    let queue = Arc::new(LogQueue::new(sender, limits));
    let writer = LogWriter {
        state,
        queue: queue.clone(),
        log: None,
        reopen_at: Instant::now(),
        reopen_backoff: Backoff::new(FIRST_REOPEN_DELAY, MAX_REOPEN_DELAY),
        compact_at: Instant::now(),
    };
    let thread = std::thread::Builder::new().name("request-log".into());
    if let Err(error) = thread.spawn(move || writer.run(&messages)) {
        queue.set_error(format!("the request log's thread did not start: {error}"));
    }
    queue
}

struct LogWriter {
    state: StateFolder,
    queue: Arc<LogQueue>,
    /// `None` from a failure until the log opens again. Records are dropped meanwhile.
    log: Option<RequestLog>,
    /// Opening reads the whole file, so after a failure it is not tried for every batch.
    reopen_at: Instant,
    reopen_backoff: Backoff,
    /// The earliest time for the next compaction.
    compact_at: Instant,
}

impl LogWriter {
    fn run(mut self, messages: &Receiver<WriterMessage>) {
        let mut next_write = self.write_pending();
        loop {
            match messages.recv_timeout(next_write.saturating_duration_since(Instant::now())) {
                Ok(WriterMessage::Wake) => {
                    next_write = next_write.min(Instant::now() + BATCH_DELAY);
                }
                Ok(WriterMessage::Query(query)) => {
                    next_write = self.write_pending();
                    self.answer(query);
                }
                Ok(WriterMessage::Close(closed)) => {
                    self.write_pending();
                    // Closes the file before the process is told that it may exit.
                    self.log = None;
                    closed.send(()).ok();
                    return;
                }
                Ok(WriterMessage::Flush) | Err(RecvTimeoutError::Timeout) => {
                    next_write = self.write_pending()
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Writes what is pending and removes what has expired. Returns when to do so again even if
    /// nothing else arrives.
    fn write_pending(&mut self) -> Instant {
        self.open_if_due();
        let PendingWrite { batch, limits } = self.queue.take_pending();
        let Some(log) = &mut self.log else {
            self.queue.count_dropped(&batch);
            return Instant::now() + MAX_SLEEP;
        };
        let mut sleep = MAX_SLEEP;
        match catch_panic(|| log.write(&batch, limits, now_millis())) {
            Ok(next_expiry) => {
                // A log on a full disk still opens, so only a real write shows that it works.
                if batch.requests.record_count() > 0 {
                    self.queue.clear_error();
                    self.reopen_backoff.reset();
                }
                if let Some(expiry) = next_expiry {
                    sleep = sleep.min(delay_before_pruning(expiry, limits));
                }
            }
            Err(error) => {
                self.close_after_error(&error);
                self.queue.count_dropped(&batch);
            }
        }
        match catch_panic(|| self.compact_if_due(limits)) {
            Ok(delay) => sleep = sleep.min(delay),
            Err(error) => self.close_after_error(&error),
        }
        Instant::now() + sleep
    }

    /// Compacts a file that is over its limit. Returns how long that has to wait, if it must.
    fn compact_if_due(&mut self, limits: LogLimits) -> Result<Duration> {
        let Some(log) = &mut self.log else { return Ok(MAX_SLEEP) };
        if !log.needs_compaction(limits)? {
            return Ok(MAX_SLEEP);
        }
        let started = Instant::now();
        if started < self.compact_at {
            return Ok(self.compact_at - started);
        }
        log.compact()?;
        self.compact_at = Instant::now() + started.elapsed() * COMPACTION_REST_FACTOR;
        Ok(MAX_SLEEP)
    }

    fn answer(&mut self, query: LogQuery) {
        let reason_if_closed = self.queue.status().error.unwrap_or_default();
        let log = self.log.as_ref().ok_or(reason_if_closed.as_str());
        let answered = catch_panic(|| {
            query(log);
            Ok(())
        });
        if let Err(error) = answered {
            self.close_after_error(&error);
        }
    }

    fn open_if_due(&mut self) {
        if self.log.is_some() || Instant::now() < self.reopen_at {
            return;
        }
        match catch_panic(|| RequestLog::open(&self.state, self.queue.key_uses.clone())) {
            Ok(log) => self.log = Some(log),
            Err(error) => self.close_after_error(&error),
        }
    }

    fn close_after_error(&mut self, error: &anyhow::Error) {
        self.queue.set_error(format!("the request log cannot be used: {error:#}"));
        self.log = None;
        self.reopen_at = Instant::now() + self.reopen_backoff.next_delay();
    }
}

/// Queries hide what has expired, so removing it can wait. An idle gateway sleeps for at least a
/// hundredth of the retention, rather than waking for each block.
fn delay_before_pruning(next_expiry: u64, limits: LogLimits) -> Duration {
    let until_expiry = next_expiry.saturating_sub(now_millis());
    if until_expiry == 0 {
        return BATCH_DELAY;
    }
    BATCH_DELAY + Duration::from_millis(until_expiry.max(limits.retention / 100))
}

/// redb may panic on a file that changes under it.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("it is damaged")))
}
