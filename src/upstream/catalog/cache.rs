//! A server's latest catalogs, in memory and on disk, and whether a newer one is being fetched.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::lists::Catalog;
use crate::config::{Accounts, UserAccount};
use crate::secret::Hider;
use crate::store::CatalogFile;

/// All that is known of what one server offers.
#[derive(Clone, Default)]
pub struct Catalogs {
    /// Rises with every change. It is 0 until a catalog has been fetched.
    pub version: u64,
    /// `None` if none has been fetched, stored by an earlier run, or inherited.
    pub shared: Option<Arc<Catalog>>,
    /// `shared` was listed under other settings, and only stands in until the first fetch.
    pub is_inherited: bool,
    /// By user, for those whose own instance lists something other than `shared`. Callers with no
    /// name are under the empty one.
    pub by_user: BTreeMap<Arc<str>, Arc<Catalog>>,
}

/// A catalog that is being fetched, or has not reached the caller's table yet.
#[derive(Clone, Copy)]
pub struct PendingCatalog {
    pub since: Instant,
    /// There is no older catalog to fall back on.
    pub is_first: bool,
}

pub struct CatalogCache {
    state: Mutex<CacheState>,
}

struct CacheState {
    catalogs: Catalogs,
    /// By user, the account whose instance was last asked for its catalog.
    listed_by: BTreeMap<Arc<str>, UserAccount>,
    /// Set while a fetch is running or due, which includes the start of the server before it.
    fetching_since: Option<Instant>,
    /// Where the shared catalog is saved between runs.
    file: Option<CatalogFile>,
}

impl CatalogCache {
    /// Until the first fetch it holds the catalog in `file`, or else `inherited`: that of the
    /// upstream which this one replaces.
    pub fn new(file: Option<CatalogFile>, inherited: Option<Arc<Catalog>>, hider: &Hider) -> Self {
        let stored = file
            .as_ref()
            .and_then(|file| file.read(|stored| hider.hide_json(stored))?.object().ok());
        let is_inherited = stored.is_none() && inherited.is_some();
        let shared = stored.map(|stored| Arc::new(Catalog::from_json(&stored))).or(inherited);
        let catalogs = Catalogs { shared, is_inherited, ..Catalogs::default() };
        let state = CacheState { catalogs, listed_by: BTreeMap::new(), fetching_since: None, file };
        Self { state: Mutex::new(state) }
    }

    pub fn catalogs(&self) -> Catalogs {
        self.state.lock().catalogs.clone()
    }

    pub fn version(&self) -> u64 {
        self.state.lock().catalogs.version
    }

    pub fn has_shared_catalog(&self) -> bool {
        self.state.lock().catalogs.shared.is_some()
    }

    pub fn is_shared(&self, catalog: &Catalog) -> bool {
        self.state.lock().catalogs.shared.as_deref() == Some(catalog)
    }

    pub fn fetch_requested(&self) {
        self.state.lock().fetching_since.get_or_insert_with(Instant::now);
    }

    pub fn fetch_ended(&self) {
        self.state.lock().fetching_since = None;
    }

    /// The catalog that a caller who has `seen_version` could wait for.
    pub fn pending(&self, seen_version: u64) -> Option<PendingCatalog> {
        let state = self.state.lock();
        let since = if state.catalogs.version == seen_version {
            state.fetching_since?
        } else {
            // It has been fetched, and the next table will have it.
            Instant::now()
        };
        Some(PendingCatalog { since, is_first: state.catalogs.shared.is_none() })
    }

    pub fn set_shared(&self, catalog: Catalog) {
        let CacheState { catalogs, file, .. } = &mut *self.state.lock();
        let is_unchanged = catalogs.shared.as_deref() == Some(&catalog);
        // The first fetch always counts: an inherited catalog is not on disk under these settings.
        if is_unchanged && catalogs.version > 0 {
            return;
        }
        let catalog = Arc::new(catalog);
        if let Some(file) = file {
            save_in_background(file.clone(), catalog.clone());
        }
        catalogs.by_user.retain(|_, own| *own != catalog);
        catalogs.shared = Some(catalog);
        catalogs.is_inherited = false;
        catalogs.version += 1;
    }

    /// Leaves the shared catalog to the user whose process listed it. Everybody else has none until
    /// the next fetch.
    pub fn unshare(&self, user: &Arc<str>, account: UserAccount) {
        let CacheState { catalogs, listed_by, file, .. } = &mut *self.state.lock();
        if let Some(catalog) = catalogs.shared.take() {
            listed_by.insert(user.clone(), account);
            catalogs.by_user.insert(user.clone(), catalog);
        }
        catalogs.version += 1;
        if let Some(file) = file {
            file.account_id = None;
        }
    }

    /// Stores the shared catalog as this account's alone from now on, since its process lists it.
    pub fn store_for_account(&self, account_id: String) {
        if let Some(file) = &mut self.state.lock().file {
            file.account_id = Some(account_id);
        }
    }

    /// Records what a user's own instance lists. It is only kept if it differs from the shared.
    pub fn set_for_user(&self, user: &Arc<str>, account: UserAccount, catalog: Catalog) {
        let CacheState { catalogs, listed_by, .. } = &mut *self.state.lock();
        listed_by.insert(user.clone(), account);
        if catalogs.shared.as_deref() == Some(&catalog) {
            catalogs.remove_user(user);
        } else if catalogs.by_user.get(user).map(Arc::as_ref) != Some(&catalog) {
            catalogs.by_user.insert(user.clone(), Arc::new(catalog));
            catalogs.version += 1;
        }
    }

    /// Returns the user to the shared catalog, unless their own is another account's by now.
    pub fn remove_user(&self, user: &str, account: UserAccount) {
        let CacheState { catalogs, listed_by, .. } = &mut *self.state.lock();
        if listed_by.get(user) == Some(&account) {
            listed_by.remove(user);
            catalogs.remove_user(user);
        }
    }

    /// Forgets the catalogs of the accounts that are no longer in use.
    pub fn retain_accounts(&self, accounts: &Accounts) {
        let CacheState { catalogs, listed_by, .. } = &mut *self.state.lock();
        for (user, _) in
            listed_by.extract_if(.., |user, account| !accounts.is_in_use(user, *account))
        {
            catalogs.remove_user(&user);
        }
    }
}

impl Catalogs {
    fn remove_user(&mut self, user: &str) {
        if self.by_user.remove(user).is_some() {
            self.version += 1;
        }
    }
}

fn save_in_background(file: CatalogFile, catalog: Arc<Catalog>) {
    tokio::task::spawn_blocking(move || {
        if let Err(error) = file.write(catalog.to_json()) {
            tracing::warn!("a server's list will not outlive a restart: {error}");
        }
    });
}
