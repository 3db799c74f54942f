//! The state that the API and the console share.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;

use super::console::{SignInLink, SignedOutSessions};
use super::error::{HttpResult, state_error};
use crate::config::Desired;
use crate::dispatch::Gateway;
use crate::identity::{Identity, Passwords};
use crate::issuer::Issuer;
use crate::outbound::oauth::Logins;
use crate::policy::RateLimiter;
use crate::reconcile::Control;
use crate::state::GivenSecret;
use crate::store::StateFolder;
use crate::table::Table;

pub struct Admin {
    pub(super) control: Arc<Control>,
    pub(super) gateway: Arc<Gateway>,
    pub(super) identity: Arc<Identity>,
    pub(super) issuer: Arc<Issuer>,
    pub(super) listen_address: SocketAddr,
    /// The pending sign-ins of the gateway to OAuth servers.
    pub(super) oauth_logins: Logins,
    pub(super) passwords: Passwords,
    /// By account, how often its user changes the secrets that they give.
    pub(super) secret_changes: RateLimiter<String>,
    /// Changes when a user gives or removes a secret on any replica.
    shared_secrets: tokio::sync::Mutex<watch::Receiver<()>>,
    pub(super) sign_in_link: SignInLink,
    pub(super) signed_out: SignedOutSessions,
    /// Held while a file of the state folder is written.
    pub(super) write_lock: Arc<tokio::sync::Mutex<()>>,
}

impl Admin {
    pub fn new(
        control: Arc<Control>,
        gateway: Arc<Gateway>,
        identity: Arc<Identity>,
        issuer: Arc<Issuer>,
        state: StateFolder,
        listen_address: SocketAddr,
    ) -> Arc<Self> {
        let live = control.clone();
        let oauth_logins = Logins::new(&gateway.state, move |server, user| {
            live.context.outbound.find_account(&live.table.load().desired, server, user)
        });
        Arc::new(Self {
            signed_out: SignedOutSessions::load(state, &gateway.state),
            shared_secrets: gateway.state.records::<GivenSecret>().subscribe().into(),
            control,
            gateway,
            identity,
            issuer,
            listen_address,
            oauth_logins,
            passwords: Passwords::default(),
            secret_changes: RateLimiter::default(),
            sign_in_link: SignInLink::default(),
            write_lock: Arc::default(),
        })
    }

    /// Call it before showing or changing what another replica may only just have changed.
    pub(super) async fn catch_up(&self) -> HttpResult<()> {
        self.gateway.state.catch_up().await.map_err(|error| state_error("a request", &error))?;
        // A form's redirect may lead to another replica, whose table must then show the change.
        let mut secrets = self.shared_secrets.lock().await;
        if secrets.has_changed().unwrap_or(false) {
            secrets.mark_unchanged();
            self.control.reload().await;
        }
        Ok(())
    }

    pub async fn keep_sharing_sign_outs(self: Arc<Self>) {
        self.signed_out.keep_sharing().await;
    }

    /// The table that is live at this moment.
    pub(super) fn table(&self) -> Arc<Table> {
        self.control.table.load()
    }

    /// The configuration that is live at this moment.
    pub(super) fn desired(&self) -> Arc<Desired> {
        self.table().desired.clone()
    }
}
