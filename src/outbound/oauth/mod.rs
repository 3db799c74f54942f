//! Remora as an OAuth client. rmcp speaks the protocol; this keeps the sign-ins and guards the
//! addresses that discovery turns up.

mod account;
mod discovery;
mod guard;
mod login;
mod lookup;
mod provider;
mod transport;
mod vault;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use url::Url;

pub use account::Account;
pub use discovery::issuer_metadata;
pub use login::{
    CALLBACK_PATH, Logins, Progress, Started, callback_page, local_redirect_uri, redirect_uri,
};
pub use transport::Transport;

use super::{Outbound, Peer};
use crate::config::{Auth, HttpOptions, OAuth, Tls};
use crate::secret::Secret;
use crate::store::StateFolder;
use crate::util::hex;

/// What one sign-in is for.
struct Profile {
    settings: OAuth,
    is_mcp: bool,
    /// The MCP endpoint, or the origin of a backend.
    url: Url,
    options: Arc<HttpOptions>,
}

impl Profile {
    fn new(url: &Url, settings: &OAuth, options: &Arc<HttpOptions>, peer: Peer) -> Self {
        let is_mcp = peer == Peer::Mcp;
        let mut url = url.clone();
        url.set_username("").and(url.set_password(None)).ok();
        url.set_query(None);
        url.set_fragment(None);
        if !is_mcp {
            url.set_path("/");
        }
        Self { settings: settings.clone(), is_mcp, url, options: options.clone() }
    }

    /// Changes with anything that a token is bound to, so that none is ever sent elsewhere.
    fn id(&self) -> String {
        let OAuth { server, user, client_credentials, token_url, client_id, scopes, .. } =
            &self.settings;
        // The backends of one group share a sign-in at the provider that the file names.
        let url = (self.is_mcp || token_url.is_none()).then_some(self.url.as_str());
        let all = serde_json::json!([user, url, client_credentials, token_url, client_id, scopes]);
        let hash =
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, all.to_string().as_bytes());
        format!("{server}-{}", hex(&hash.as_ref()[..16]))
    }

    /// The command that signs in.
    fn command(&self) -> String {
        match &self.settings {
            OAuth { server, user: Some(user), .. } => {
                format!("`remora login {server} --user {user}`")
            }
            OAuth { server, .. } => format!("`remora login {server}`"),
        }
    }
}

/// A profile's id, and those of its settings that can change without a new sign-in.
type AccountKey = (String, Option<String>, Option<Secret>, Tls);

/// Lets all the clients of one sign-in share it, and so one refresh.
pub struct Accounts {
    state: StateFolder,
    open: Mutex<HashMap<AccountKey, Weak<Account>>>,
}

impl Accounts {
    pub fn new(state: &StateFolder) -> Self {
        Self { state: state.clone(), open: Mutex::default() }
    }
}

impl Outbound {
    /// `None` unless `options` asks for OAuth.
    pub(super) fn account(
        &self,
        url: &Url,
        options: &Arc<HttpOptions>,
        peer: Peer,
    ) -> Option<Arc<Account>> {
        let Auth::OAuth(settings) = &options.auth else { return None };
        let profile = Profile::new(url, settings, options, peer);
        let OAuth { auth_url, client_secret, .. } = settings.clone();
        let key = (profile.id(), auth_url, client_secret, options.tls.clone());
        let mut open = self.accounts.open.lock();
        if let Some(account) = open.get(&key).and_then(Weak::upgrade) {
            return Some(account);
        }
        let account = Arc::new(Account::new(self.clone(), profile, &self.accounts.state));
        open.retain(|_, account| account.strong_count() > 0);
        open.insert(key, Arc::downgrade(&account));
        Some(account)
    }
}
