//! How a server is doing, as operators and the reconciler see it.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::instance::{Instance, Phase};
use crate::protocol::Revision;

/// A server that runs once for each user is shown with the greatest of its states, so they are
/// ordered by how much they tell an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ServerState {
    Disabled,
    Stopped,
    Idle,
    NeedsLogin,
    Failed,
    Starting,
    Ready,
}

impl ServerState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Disabled => "disabled",
            Self::Stopped => "stopped",
            Self::Idle => "idle",
            Self::NeedsLogin => "needs_login",
            Self::Failed => "failed",
            Self::Starting => "starting",
            Self::Ready => "ready",
        }
    }
}

pub struct Health {
    pub state: ServerState,
    /// Its image has been pulled or built, if it needs one.
    pub is_prepared: bool,
    /// `None` if it has never been ready.
    pub revision: Option<Revision>,
    /// The version of its catalogs when it last became ready.
    pub listed_version: u64,
    /// Of all its instances together.
    pub restarts: u64,
    pub last_error: Option<String>,
    /// If `last_error` is an exit, the line of its stderr that most likely says why.
    exit_reason: Option<String>,
    /// What a slow start is doing or waiting for.
    pub progress: Option<String>,
}

impl Health {
    /// For operators only: callers are not shown what a server writes to stderr.
    pub fn explained_error(&self) -> Option<String> {
        let error = self.last_error.as_ref()?;
        Some(match &self.exit_reason {
            Some(line) => format!("{error}; it wrote: {line}"),
            None => error.clone(),
        })
    }

    /// A server's state is that of its primary instance.
    pub(super) fn of(primary: &Instance) -> Self {
        let status = primary.status.borrow();
        let state = match status.phase {
            Phase::Ready(_) => ServerState::Ready,
            // It has fetched the catalog, and the callers' own instances do the rest.
            Phase::Asleep if primary.is_catalog_only() && status.revision.is_some() => {
                ServerState::Ready
            }
            Phase::Asleep => ServerState::Idle,
            Phase::Starting if !status.last_start_failed => ServerState::Starting,
            Phase::Starting | Phase::Failed { .. } => ServerState::Failed,
            Phase::NeedsLogin => ServerState::NeedsLogin,
            Phase::Stopped => ServerState::Stopped,
        };
        let own_error = status.last_error.as_ref().map(|error| error.message.clone());
        let tenant_error = primary.shared.last_tenant_error.lock().clone();
        // While the primary is well, its own error is older than any tenant's.
        let own_error = own_error.map(|error| (error, status.exit_reason.clone()));
        let last_error = match state {
            ServerState::Ready => tenant_error.or(own_error),
            _ => own_error.or(tenant_error),
        };
        let (last_error, exit_reason) = last_error.unzip();
        Self {
            state,
            is_prepared: status.is_prepared,
            revision: status.revision,
            listed_version: status.listed_version,
            restarts: primary.shared.restarts.load(Relaxed),
            last_error,
            exit_reason: exit_reason.flatten(),
            progress: status.progress.clone(),
        }
    }
}
