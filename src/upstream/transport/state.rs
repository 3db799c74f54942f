//! The state that a channel shares with its transport and its inbox.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::known_tasks::KnownTasks;
use super::mux::{CloseReason, Mux};
use super::settings::ChannelSettings;
use crate::capacity::offloadable;
use crate::protocol::{Object, Revision};

/// A channel shuts down in two steps: once *closed* it takes no new requests, and once *ended*
/// the pending ones have failed too.
pub struct ChannelState {
    pub settings: ChannelSettings,
    pub mux: Mux,
    /// Notified when something suggests that the server is gone, to have it checked early.
    pub check_health: Notify,
    /// Notified when the server acknowledges a `subscriptions/listen`.
    pub listen_acknowledged: Notify,
    /// What the last acknowledgement says that the server will send, if it says.
    pub honoured_filter: Mutex<Option<Object>>,
    /// Cancelled once all that a server on stdio has written has been handled.
    pub output_read: CancellationToken,
    /// The server has declared the extension Tasks.
    pub has_tasks: AtomicBool,
    pub tasks: KnownTasks,
    revision: OnceLock<Revision>,
    closed: CancellationToken,
    ended: CancellationToken,
}

impl ChannelState {
    pub(super) fn new(settings: ChannelSettings) -> Self {
        Self {
            settings,
            mux: Mux::default(),
            check_health: Notify::new(),
            listen_acknowledged: Notify::new(),
            honoured_filter: Mutex::default(),
            output_read: CancellationToken::new(),
            has_tasks: AtomicBool::new(false),
            tasks: KnownTasks::default(),
            revision: OnceLock::new(),
            closed: CancellationToken::new(),
            ended: CancellationToken::new(),
        }
    }

    /// `None` until the handshake has negotiated it.
    pub fn revision(&self) -> Option<Revision> {
        self.revision.get().copied()
    }

    pub fn set_revision(&self, revision: Revision) {
        self.revision.set(revision).ok();
    }

    /// Runs `task` in the background until the channel ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(offloadable(self.ended.clone().run_until_cancelled_owned(task)));
    }

    /// Refuses new requests. Pending ones may still be answered.
    pub fn close(&self, reason: &CloseReason) {
        self.mux.close(reason);
        self.closed.cancel();
    }

    /// Closes the channel, fails its pending requests and stops its tasks.
    pub fn end(&self, reason: &CloseReason) {
        self.close(reason);
        self.mux.fail_all(reason);
        self.ended.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// A token that is cancelled when the channel closes.
    pub fn closed_token(&self) -> CancellationToken {
        self.closed.clone()
    }

    /// Waits until the channel is closed.
    pub async fn closed(&self) -> CloseReason {
        self.closed.cancelled().await;
        self.close_reason()
    }

    /// Has an empty message while the channel is open.
    pub(super) fn close_reason(&self) -> CloseReason {
        self.mux.close_reason().unwrap_or_else(|| CloseReason::new(""))
    }
}
