//! Following a pull or a build, and telling the user how far it has got.

use std::time::Duration;

use bollard::errors::Error;
use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, timeout};

use super::engine::describe_error;

/// How long a pull or a build may go without an update from the engine.
const STALL_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// Takes a line for the server's status, which says what a slow step is busy with.
pub type ReportProgress<'a> = &'a (dyn Fn(String) + Sync);

/// Passes progress on to the status and the log, each at a limited rate.
pub struct Progress<'a> {
    server: &'a str,
    report: ReportProgress<'a>,
    last_reported: Instant,
    last_logged: Instant,
}

impl<'a> Progress<'a> {
    pub fn begin(server: &'a str, report: ReportProgress<'a>, text: String) -> Self {
        tracing::info!(server, "{text}");
        report(text);
        let now = Instant::now();
        Self { server, report, last_reported: now, last_logged: now }
    }

    pub fn update(&mut self, text: String) {
        if self.last_logged.elapsed() > LOG_INTERVAL {
            tracing::info!(server = self.server, "{text}");
            self.last_logged = Instant::now();
        }
        if self.last_reported.elapsed() > REPORT_INTERVAL {
            (self.report)(text);
            self.last_reported = Instant::now();
        }
    }
}

/// The engine's next update on a pull or a build, or `None` once that has succeeded.
pub async fn next_update<T>(
    updates: &mut (impl Stream<Item = Result<T, Error>> + Unpin),
) -> Result<Option<T>, String> {
    match timeout(STALL_TIMEOUT, updates.next()).await {
        Ok(update) => update.transpose().map_err(|error| describe_error(&error)),
        Err(_) => Err(format!("it stalled for {STALL_TIMEOUT:?}")),
    }
}
