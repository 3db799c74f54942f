//! The queue to the writer thread. Records gather in it, so that no request waits for the disk.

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
use crate::telemetry::text::truncate;

/// Requests beyond this are dropped until the next write. It is over half a minute of small
/// requests at 50,000 a second.
const MAX_PENDING_REQUEST_BYTES: usize = 32 * 1024 * 1024;
/// The same for each server's stderr.
const MAX_PENDING_STDERR_BYTES: usize = 1024 * 1024;
const MAX_LINE_BYTES: usize = 8 * 1024;
/// How long a query, or closing the log, waits for the writer.
const WRITER_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether the request log works, and what it has missed since the process started.
#[derive(Clone, Default, Serialize)]
pub struct LogStatus {
    /// Requests that were served but are not in the log.
    pub dropped: u64,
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
    pending: LogBatch,
    limits: LogLimits,
    status: LogStatus,
    /// Whether the writer has been sent a `Wake` since it last took the pending batch.
    is_writer_woken: bool,
}

/// What the writer takes from the queue for one write.
pub struct PendingWrite {
    pub batch: LogBatch,
    pub limits: LogLimits,
}

impl LogQueue {
    pub(super) fn new(writer: SyncSender<WriterMessage>, limits: LogLimits) -> Self {
        let state = QueueState {
            pending: LogBatch::default(),
            limits,
            status: LogStatus::default(),
            is_writer_woken: false,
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
        let requests = &mut state.pending.requests;
        if requests.byte_count() < MAX_PENDING_REQUEST_BYTES {
            requests.push_request(labels, &outcome_at(now_millis()));
        } else {
            state.status.dropped += 1;
        }
        self.wake_writer(&mut state);
    }

    pub fn push_line(&self, server: &Arc<str>, line: &str) {
        let mut state = self.state.lock();
        let lines = state.pending.stderr.entry(server.clone()).or_default();
        if lines.byte_count() < MAX_PENDING_STDERR_BYTES {
            let text = truncate(line, MAX_LINE_BYTES);
            lines.push_line(StderrLine { time: now_millis(), text });
        } else {
            state.status.dropped_stderr += 1;
        }
        self.wake_writer(&mut state);
    }

    pub fn set_limits(&self, limits: LogLimits) {
        let mut state = self.state.lock();
        state.limits = limits;
        self.wake_writer(&mut state);
    }

    /// Sends one message for each batch. If the channel is full, the next record tries again.
    fn wake_writer(&self, state: &mut QueueState) {
        if !state.is_writer_woken {
            state.is_writer_woken = self.writer.try_send(WriterMessage::Wake).is_ok();
        }
    }

    pub(super) fn take_pending(&self) -> PendingWrite {
        let mut state = self.state.lock();
        state.is_writer_woken = false;
        PendingWrite { batch: std::mem::take(&mut state.pending), limits: state.limits }
    }

    pub(super) fn limits(&self) -> LogLimits {
        self.state.lock().limits
    }

    pub fn status(&self) -> LogStatus {
        self.state.lock().status.clone()
    }

    /// Counts the records of a batch that could not be written.
    pub(super) fn count_dropped(&self, batch: &LogBatch) {
        let status = &mut self.state.lock().status;
        status.dropped += batch.requests.record_count();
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
