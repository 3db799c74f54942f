//! What a supervisor publishes about its instance, for waiting calls and for operators.

use std::sync::Arc;

use tokio::time::Instant;

use crate::protocol::{CallError, Revision};
use crate::upstream::session::Connection;

#[derive(Default)]
pub enum Phase {
    /// Not running. A call starts it.
    #[default]
    Asleep,
    Starting,
    /// The connection may have closed. The supervisor is then about to change the phase.
    Ready(Arc<Connection>),
    Failed {
        /// The earliest time at which a call can have it started again.
        earliest_retry: Instant,
    },
    NeedsLogin,
    /// It will never run again.
    Stopped,
}

#[derive(Default)]
pub struct InstanceStatus {
    pub phase: Phase,
    /// Only ever rises, so a call can tell that a start has failed while it waited.
    pub failed_starts: u64,
    pub last_start_failed: bool,
    /// Its image has been pulled or built, if it needs one.
    pub is_prepared: bool,
    /// Stays after the instance has recovered.
    pub last_error: Option<CallError>,
    /// If that is an exit, the line of its stderr that most likely says why.
    pub exit_reason: Option<String>,
    /// What a slow start is doing or waiting for.
    pub progress: Option<String>,
    /// That of the last connection. `None` if it has never been ready.
    pub revision: Option<Revision>,
    /// The version of the server's catalogs when it last became ready.
    pub listed_version: u64,
}

impl InstanceStatus {
    pub fn open_connection(&self) -> Option<Arc<Connection>> {
        match &self.phase {
            Phase::Ready(connection) if !connection.is_closed() => Some(connection.clone()),
            _ => None,
        }
    }

    pub fn set_ready(&mut self, connection: Arc<Connection>, listed_version: u64) {
        self.revision = Some(connection.revision());
        self.listed_version = listed_version;
        self.phase = Phase::Ready(connection);
        self.last_start_failed = false;
        self.progress = None;
    }

    /// The last error, as the error of a call that was therefore never sent.
    pub fn unsent_error(&self) -> CallError {
        match &self.last_error {
            Some(error) => CallError { sent: false, ..error.clone() },
            None => CallError::unsent("it is down"),
        }
    }
}
