//! Reporting a task's status messages as progress, to a caller who waits for its result.

use std::time::Duration;

use tokio::time::Instant;

use super::{Json, Object, Peer};

/// Some clients give up on a call that has reported no progress for a minute.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct StatusProgress {
    reports: u64,
    last_message: Option<Json>,
    last_report: Option<Instant>,
}

impl StatusProgress {
    /// The credentials in `message` must be hidden already.
    pub fn report(&mut self, peer: &Peer, message: Option<Json>) {
        let message = message.filter(Json::is_string).map(|message| message.detached());
        let is_due = self.last_report.is_none_or(|last| last.elapsed() >= PROGRESS_INTERVAL);
        if !is_due && message == self.last_message {
            return;
        }
        self.reports += 1;
        let mut params = Object::new().with("progress", self.reports);
        if let Some(message) = &message {
            params.set("message", message.clone());
        }
        // The server may have counted this far itself.
        peer.next_round();
        peer.forward_progress(params);
        (self.last_message, self.last_report) = (message, Some(Instant::now()));
    }
}
