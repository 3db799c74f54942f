//! The queue to the writer thread. Records gather in it, so that no request waits for the disk.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use super::error::QueryError;
use crate::store::log::{
    KeyUses, LogBatch, LogLimits, RequestLabels, RequestLog, RequestOutcome, StderrLine,
};
use crate::telemetry::clock::now_millis;
use crate::telemetry::fair_share::{FairShares, Fill};
use crate::telemetry::text::truncate;

/// The requests that wait may take `limits.memory` divided by this, within the bounds below. The
/// upper one is some twenty seconds of small requests at 50,000 a second.
const MEMORY_DIVISOR: usize = 16;
const MIN_PENDING_LIMIT: usize = 2 << 20;
const MAX_PENDING_LIMIT: usize = 32 << 20;
/// This many bytes of requests are written without waiting for more.
const FULL_BATCH_BYTES: usize = 512 << 10;
/// For one server's stderr. Lines never hasten a write, so this also bounds a flood's use of the
/// disk. All servers together get half as much as the requests.
const MAX_PENDING_STDERR_BYTES: usize = 1 << 20;
/// About what a record takes besides its texts.
const RECORD_OVERHEAD_BYTES: usize = 32;
const TOO_SLOW: &str = "requests came faster than the disk took them";
const MAX_LINE_BYTES: usize = 8 * 1024;
/// How long a query, or closing the log, waits for the writer.
const WRITER_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether the request log works, and what it has missed since the process started.
#[derive(Clone, Default, Serialize)]
pub struct LogStatus {
    /// Requests that were served but are not in the log.
    pub dropped: u64,
    /// Requests that are in the log without the arguments that `log.arguments` asks for.
    pub dropped_arguments: u64,
    /// Why a request, or its arguments, was last dropped.
    pub drop_cause: Option<Cow<'static, str>>,
    /// Lines of servers' stderr that are not in the log.
    pub dropped_stderr: u64,
    /// Why the log cannot be used, while it cannot.
    pub error: Option<String>,
}

/// Runs on the writer thread. It is given the log, or the reason why the log is not open.
pub type LogQuery = Box<dyn FnOnce(Result<&RequestLog, &str>) + Send>;

pub enum WriterMessage {
    /// Records or new limits are pending.
    Wake,
    /// Enough is pending to write it at once.
    Flush,
    Query(LogQuery),
    /// Write what is pending, close the file, and then answer on this channel.
    Close(SyncSender<()>),
}

pub struct LogQueue {
    /// The writer keeps these up to date.
    pub key_uses: KeyUses,
    state: Mutex<QueueState>,
    writer: SyncSender<WriterMessage>,
}

struct QueueState {
    pending: Pending,
    /// The most bytes of requests that may be pending.
    pending_limit: usize,
    limits: LogLimits,
    status: LogStatus,
}

/// What has happened since the writer last took a batch.
#[derive(Default)]
struct Pending {
    batch: LogBatch,
    /// By user.
    request_shares: FairShares,
    /// By server.
    stderr_shares: FairShares,
    stderr_bytes: usize,
    has_sent_wake: bool,
    has_sent_flush: bool,
}

/// What the writer takes from the queue for one write.
pub struct PendingWrite {
    pub batch: LogBatch,
    pub limits: LogLimits,
}

impl LogQueue {
    pub(super) fn new(writer: SyncSender<WriterMessage>, limits: LogLimits) -> Self {
        let state = QueueState {
            pending: Pending::default(),
            pending_limit: MAX_PENDING_LIMIT,
            limits,
            status: LogStatus::default(),
        };
        Self { key_uses: KeyUses::default(), state: Mutex::new(state), writer }
    }

    /// `outcome_at` is given the current time. The clock is read under the lock, so that the log is
    /// in order of time.
    pub fn push_request<'a>(
        &self,
        labels: &RequestLabels,
        outcome_at: impl FnOnce(u64) -> RequestOutcome<'a>,
    ) {
        let mut state = self.state.lock();
        let QueueState { pending, pending_limit, status, .. } = &mut *state;
        let mut outcome = outcome_at(now_millis());
        let size = RECORD_OVERHEAD_BYTES + labels.asked_for.len() + outcome.error.len();
        let fill = Fill { used: pending.batch.requests.byte_count(), limit: *pending_limit };
        let has_arguments = !outcome.arguments.is_empty();
        // Arguments give way first, and leave the last quarter to the records themselves.
        let limit = if has_arguments { fill.limit / 4 * 3 } else { fill.limit };
        let mut admit = |size, fill| pending.request_shares.admit(labels.user, size, fill);
        if admit(size + outcome.arguments.len(), Fill { limit, ..fill }) {
            pending.batch.requests.push_request(labels, &outcome);
        } else if has_arguments && admit(size, fill) {
            outcome.arguments = &[];
            pending.batch.requests.push_request(labels, &outcome);
            status.dropped_arguments += 1;
            status.drop_cause = Some(TOO_SLOW.into());
        } else {
            status.dropped += 1;
            status.drop_cause = Some(TOO_SLOW.into());
        }
        self.wake_writer(pending);
    }

    pub fn push_line(&self, server: &Arc<str>, line: &str) {
        let text = truncate(line, MAX_LINE_BYTES);
        let size = RECORD_OVERHEAD_BYTES + text.len();
        let mut state = self.state.lock();
        let QueueState { pending, pending_limit, status, .. } = &mut *state;
        let fill = Fill { used: pending.stderr_bytes, limit: *pending_limit / 2 };
        let lines = pending.batch.stderr.entry(server.clone()).or_default();
        if lines.byte_count() < MAX_PENDING_STDERR_BYTES
            && pending.stderr_shares.admit(server, size, fill)
        {
            lines.push_line(StderrLine { time: now_millis(), text });
            pending.stderr_bytes += size;
        } else {
            status.dropped_stderr += 1;
        }
        self.wake_writer(pending);
    }

    /// `memory` is `limits.memory`.
    pub fn set_limits(&self, limits: LogLimits, memory: usize) {
        let mut state = self.state.lock();
        state.limits = limits;
        state.pending_limit = (memory / MEMORY_DIVISOR).clamp(MIN_PENDING_LIMIT, MAX_PENDING_LIMIT);
        self.wake_writer(&mut state.pending);
    }

    /// Sends each message once for a batch. If the channel is full, the next record tries again.
    fn wake_writer(&self, pending: &mut Pending) {
        if !pending.has_sent_wake {
            pending.has_sent_wake = self.writer.try_send(WriterMessage::Wake).is_ok();
        }
        if !pending.has_sent_flush && pending.batch.requests.byte_count() >= FULL_BATCH_BYTES {
            pending.has_sent_flush = self.writer.try_send(WriterMessage::Flush).is_ok();
        }
    }

    pub(super) fn take_pending(&self) -> PendingWrite {
        let mut state = self.state.lock();
        PendingWrite { batch: std::mem::take(&mut state.pending).batch, limits: state.limits }
    }

    pub(super) fn limits(&self) -> LogLimits {
        self.state.lock().limits
    }

    pub fn status(&self) -> LogStatus {
        self.state.lock().status.clone()
    }

    /// Counts the records of a batch that could not be written, because of the current error.
    pub(super) fn count_dropped(&self, batch: &LogBatch) {
        let status = &mut self.state.lock().status;
        if let requests @ 1.. = batch.requests.record_count() {
            status.dropped += requests;
            status.drop_cause = status.error.clone().map(Cow::Owned);
        }
        for lines in batch.stderr.values() {
            status.dropped_stderr += lines.record_count();
        }
    }

    /// Marks the log as unusable. Only the first error in a row goes to the daemon's log.
    pub(super) fn set_error(&self, error: String) {
        let previous = self.state.lock().status.error.replace(error.clone());
        if previous.is_none() {
            tracing::error!("requests are served but not logged: {error}");
        }
    }

    pub(super) fn clear_error(&self) {
        let previous = self.state.lock().status.error.take();
        if previous.is_some() {
            tracing::info!("the request log works again");
        }
    }

    /// Runs `query` on the writer thread, once everything recorded so far has been written. Blocks.
    pub(super) fn run_query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&RequestLog) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, QueryError> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let message = WriterMessage::Query(Box::new(move |log| {
            let answer = match log {
                Ok(log) => {
                    query(log).map_err(|error| format!("the request log cannot be read: {error:#}"))
                }
                Err(reason) => Err(reason.to_owned()),
            };
            // The receiver is gone if the query has timed out.
            sender.send(answer).ok();
        }));
        if self.writer.try_send(message).is_ok()
            && let Ok(answer) = receiver.recv_timeout(WRITER_TIMEOUT)
        {
            return answer.map_err(QueryError::Unavailable);
        }
        Err(QueryError::Unavailable("the request log is busy; try again".into()))
    }

    /// Has the writer save what is pending and stop. Blocks.
    pub fn close(&self) {
        let (sender, closed) = mpsc::sync_channel(1);
        if self.writer.try_send(WriterMessage::Close(sender)).is_err()
            || closed.recv_timeout(WRITER_TIMEOUT).is_err()
        {
            tracing::warn!("the request log is busy, and may lack the last requests");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::log::RequestStatus;

    const LIMITS: LogLimits = LogLimits { retention: 1, max_size: 1 };
    const MEMORY: usize = 64 << 20;

    /// Its writer never takes anything.
    fn stalled_queue() -> (LogQueue, mpsc::Receiver<WriterMessage>) {
        let (sender, messages) = mpsc::sync_channel(64);
        let queue = LogQueue::new(sender, LIMITS);
        queue.set_limits(LIMITS, MEMORY);
        (queue, messages)
    }

    fn push(queue: &LogQueue, user: &str, error: &str, arguments: &[u8]) {
        queue.push_request(&RequestLabels { user, ..RequestLabels::default() }, |time| {
            let status = RequestStatus::Ok;
            RequestOutcome {
                time,
                decided_by: "",
                duration_micros: 1,
                status,
                error,
                trace_id: &[],
                arguments,
                result_weight: None,
            }
        });
    }

    #[test]
    fn a_full_batch_is_written_at_once() {
        let (queue, messages) = stalled_queue();
        let flushes =
            || messages.try_iter().filter(|it| matches!(it, WriterMessage::Flush)).count();
        for _ in 0..2 {
            push(&queue, "ann", "", &[b'x'; 15_000]);
            assert_eq!(flushes(), 0);
            for _ in 0..100 {
                push(&queue, "ann", "", &[b'x'; 15_000]);
            }
            assert_eq!(flushes(), 1);
            queue.take_pending();
        }
    }

    #[test]
    fn a_flood_loses_its_arguments_and_then_its_records_but_nobody_elses() {
        let (queue, _messages) = stalled_queue();
        for _ in 0..1000 {
            push(&queue, "ann", "", &[b'x'; 15_000]);
        }
        let status = queue.status();
        assert!(status.dropped == 0 && status.dropped_arguments > 0);
        assert_eq!(status.drop_cause.unwrap(), TOO_SLOW);

        let error = "x".repeat(1000);
        for _ in 0..10_000 {
            push(&queue, "ann", &error, &[]);
        }
        let before = queue.status();
        assert!(before.dropped > 0);
        for _ in 0..1000 {
            push(&queue, "bob", "", b"{}");
        }
        let after = queue.status();
        assert_eq!(after.dropped, before.dropped);
        assert_eq!(after.dropped_arguments, before.dropped_arguments);
        assert!(queue.take_pending().batch.requests.byte_count() < MEMORY / MEMORY_DIVISOR);
    }

    #[test]
    fn the_stderr_of_many_noisy_servers_is_bounded_and_leaves_room_for_a_quiet_one() {
        let (queue, _messages) = stalled_queue();
        let line = "x".repeat(4000);
        for server in 0..50 {
            for _ in 0..500 {
                queue.push_line(&server.to_string().into(), &line);
            }
        }
        queue.push_line(&"quiet".into(), "a line");
        let stderr = queue.take_pending().batch.stderr;
        assert_eq!(stderr["quiet"].record_count(), 1);
        assert!(stderr.values().map(|lines| lines.byte_count()).sum::<usize>() < 2 << 20);
    }
}
