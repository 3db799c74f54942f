//! Lets all the clients of one sign-in share an account, and so one renewal.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;
use url::Url;

use super::account::Account;
use super::profile::{Profile, ResourceKind};
use super::vault::Vault;
use super::vault_storage::Storage;
use crate::config::{Auth, HttpOptions, Tls};
use crate::outbound::pools::Pools;
use crate::secret::Secret;
use crate::state::State;
use crate::store::StateFolder;

/// How long an exit waits for renewals to end, and then for sign-ins to be written.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Every account that is in use. An account is dropped with its last user.
pub struct Accounts {
    pools: Pools,
    state: StateFolder,
    records: State,
    open: WeakMap<AccountKey, Account>,
    /// By profile id. Accounts with one file share its vault, which may hold newer tokens.
    vaults: WeakMap<String, Vault>,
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
    pub fn new(pools: &Pools, state: &StateFolder, records: &State) -> Self {
        Self {
            pools: pools.clone(),
            state: state.clone(),
            records: records.clone(),
            open: WeakMap::new(),
            vaults: WeakMap::new(),
        }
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
        Some(self.open.get_or_create(key, || {
            // Client credentials need no person, so each process can get a token of its own.
            let vault = if settings.client_credentials {
                Arc::new(Vault::in_memory())
            } else {
                let id = profile.id();
                let owner = settings.user.clone().map(|user| (user, settings.account));
                let storage = || Storage::new(&self.state, &self.records, &id, owner);
                self.vaults.get_or_create(id.clone(), || Vault::in_storage(storage()))
            };
            Account::new(self.pools.clone(), profile, vault)
        }))
    }

    /// Saves the tokens that are only in memory, and those that a provider is about to send.
    pub async fn save_all(&self) {
        let accounts = self.open.values();
        let renewals = accounts.iter().map(|account| account.until_not_renewing());
        timeout(EXIT_TIMEOUT, join_all(renewals)).await.ok();

        let vaults = self.vaults.values();
        let saves = vaults.iter().filter(|vault| vault.is_unsaved()).map(|vault| async {
            match timeout(EXIT_TIMEOUT, vault.save_if_unsaved()).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::error!("a renewed sign-in is lost: {error:#}"),
                Err(_) => tracing::error!("a renewed sign-in is lost: its file is busy"),
            }
        });
        join_all(saves).await;
    }
}

/// Finds values for as long as somebody else keeps them.
struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Eq + Hash, V> WeakMap<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get_or_create(&self, key: K, create: impl FnOnce() -> V) -> Arc<V> {
        let mut map = self.0.lock();
        if let Some(value) = map.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        // Only when it is full, so that each new value pays a constant part of the pruning.
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
            let kept = map.len();
            map.reserve(kept);
        }
        let value = Arc::new(create());
        map.insert(key, Arc::downgrade(&value));
        value
    }

    fn values(&self) -> Vec<Arc<V>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}
