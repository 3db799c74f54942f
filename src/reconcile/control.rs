//! The handle through which the admin API and the commands talk to the control loop.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::loop_state::LoopState;
use super::status::GatewayStatus;
use crate::backend::OpenApiTools;
use crate::config::{AccountChange, AccountError, Bundle, Inputs, Loader};
use crate::review::Plan;
use crate::search::Search;
use crate::state::State;
use crate::table::TableHandle;
use crate::upstream::UpstreamContext;

/// What the rest of the program may ask of the loop.
pub struct Control {
    /// The live table.
    pub table: Arc<TableHandle>,
    pub context: Arc<UpstreamContext>,
    pub loader: Loader,
    pub state: State,
    pub search: Arc<Search>,
    /// The loop holds this lock while it swaps the table, so a reader that takes the lock before
    /// loading the table sees both from the same pass.
    pub(super) loop_state: Mutex<LoopState>,
    pub(super) reload_requests: mpsc::Sender<ReloadRequest>,
    pub(super) restart_requests: mpsc::Sender<RestartRequest>,
}

/// Asks the loop to replace a server's upstreams, as if its settings had changed.
pub struct RestartRequest {
    pub server: String,
    /// Only the upstream that runs with this user's own credential.
    pub user: Option<String>,
    /// Completed once the replacements exist. They may still be starting.
    pub done: oneshot::Sender<()>,
}

/// Asks the loop to read the files now.
pub struct ReloadRequest {
    /// A user's name, and what to do to its accounts first.
    pub account_change: Option<(String, AccountChange)>,
    /// Completed once the loop has dealt with whatever it found. Only the change can fail.
    pub done: oneshot::Sender<Result<(), AccountError>>,
}

impl Control {
    /// Has the files read now, and returns once they are live or have been rejected.
    pub async fn reload(&self) {
        // It fails only if the loop has stopped, which leaves nothing to wait for.
        self.request_reload(None).await.ok();
    }

    /// Changes the accounts of a name, has the files read, and returns once both are live.
    pub async fn change_account(
        &self,
        user: &str,
        change: AccountChange,
    ) -> Result<(), AccountError> {
        self.request_reload(Some((user.into(), change))).await
    }

    async fn request_reload(
        &self,
        account_change: Option<(String, AccountChange)>,
    ) -> Result<(), AccountError> {
        let (done, wait_until_done) = oneshot::channel();
        // If the loop has stopped, the request is dropped here, and `done` with it.
        self.reload_requests.send(ReloadRequest { account_change, done }).await.ok();
        let stopped = || AccountError::Unavailable("the gateway is stopping".into());
        wait_until_done.await.unwrap_or_else(|_| Err(stopped()))
    }

    /// Starts a server anew, or reads an OpenAPI server's document again. Calls in flight finish.
    pub async fn restart(&self, server: &str, user: Option<&str>) {
        let (done, wait_until_done) = oneshot::channel();
        let request = RestartRequest { server: server.into(), user: user.map(Into::into), done };
        // Either fails only if the loop has stopped, and every server with it.
        self.restart_requests.send(request).await.ok();
        wait_until_done.await.ok();
    }

    /// What an OpenAPI server's document has yielded so far.
    pub(super) fn api(&self, server: &str) -> Option<OpenApiTools> {
        self.loop_state.lock().apis.get(server).cloned()
    }

    /// Whether the server's old upstream still serves while its replacement starts.
    pub(super) fn is_replacing(&self, server: &str) -> bool {
        self.loop_state.lock().successors.contains_key(server)
    }

    /// What `files` would change, compared with the live configuration. Blocks.
    ///
    /// The files come from a caller, so they are loaded without this machine's environment and
    /// secrets. The live files are loaded again in the same way, or they would seem to differ.
    pub fn plan(&self, files: Bundle) -> anyhow::Result<Plan> {
        let loader = self.loader.clone().without_environment();
        let live = loader.bundle(&self.last_good(), false);
        let before = loader.for_bundle(live).load().result;
        let after = loader.for_bundle(files).load().result;
        Plan::between(before?, after?)
    }

    /// What the live configuration was loaded from.
    pub fn last_good(&self) -> Arc<Inputs> {
        self.loop_state.lock().last_good.clone()
    }

    pub fn status(&self) -> GatewayStatus {
        let loop_state = self.loop_state.lock();
        let table = self.table.load();
        GatewayStatus::new(
            &table,
            &loop_state,
            &self.context,
            self.search.status(&table),
            self.state.status(),
        )
    }
}
