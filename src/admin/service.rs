//! The state that the API and the console share.

use std::net::SocketAddr;
use std::sync::Arc;

use super::console::{SignInLink, SignedOutSessions};
use crate::config::Desired;
use crate::dispatch::Gateway;
use crate::identity::{Identity, Passwords};
use crate::issuer::Issuer;
use crate::outbound::oauth::Logins;
use crate::policy::RateLimiter;
use crate::reconcile::Control;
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
        Arc::new(Self {
            control,
            gateway,
            identity,
            issuer,
            listen_address,
            oauth_logins: Logins::default(),
            passwords: Passwords::default(),
            secret_changes: RateLimiter::default(),
            sign_in_link: SignInLink::default(),
            signed_out: SignedOutSessions::load(state),
            write_lock: Arc::default(),
        })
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
