//! Lets all the clients of one sign-in share an account, and so one renewal.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use url::Url;

use super::account::Account;
use super::profile::{Profile, ResourceKind};
use crate::config::{Auth, HttpOptions, Tls};
use crate::outbound::pools::Pools;
use crate::secret::Secret;
use crate::store::StateFolder;

/// Every account that is in use. An account is dropped with its last user.
pub struct Accounts {
    pools: Pools,
    state: StateFolder,
    open: Mutex<HashMap<AccountKey, Weak<Account>>>,
}

/// A profile's id, and the settings that can change without a new sign-in. Such a change makes a
/// new account, which reads the same file.
#[derive(PartialEq, Eq, Hash)]
struct AccountKey {
    profile_id: String,
    auth_url: Option<String>,
    client_secret: Option<Secret>,
    tls: Tls,
}

impl Accounts {
    pub fn new(pools: &Pools, state: &StateFolder) -> Self {
        Self { pools: pools.clone(), state: state.clone(), open: Mutex::default() }
    }

    /// The account for requests to `url`. `None` unless `options` asks for OAuth.
    pub fn get_or_create(
        &self,
        url: &Url,
        options: &Arc<HttpOptions>,
        kind: ResourceKind,
    ) -> Option<Arc<Account>> {
        let Auth::OAuth(settings) = &options.auth else { return None };
        let profile = Profile::new(url, settings, options, kind);
        let key = AccountKey {
            profile_id: profile.id(),
            auth_url: settings.auth_url.clone(),
            client_secret: settings.client_secret.clone(),
            tls: options.tls.clone(),
        };
        let mut open = self.open.lock();
        if let Some(account) = open.get(&key).and_then(Weak::upgrade) {
            return Some(account);
        }
        let account = Arc::new(Account::new(self.pools.clone(), profile, &self.state));
        open.retain(|_, account| account.strong_count() > 0);
        open.insert(key, Arc::downgrade(&account));
        Some(account)
    }
}
