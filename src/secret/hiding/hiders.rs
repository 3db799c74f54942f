//! The hiders of all owners. They outlive a reload, and so remember a credential that it replaces.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::hider::{Hider, Owner};
use crate::secret::value::Secret;
use crate::store::StateFolder;

/// The credentials that the files give one server or backend, and whose they are.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct OwnedCredentials {
    /// The server, or the group of declared tools.
    pub server: Arc<str>,
    /// `None` unless each user has settings of their own.
    pub user: Option<Arc<str>>,
    pub values: Vec<Secret>,
}

/// Hashes nothing, so that stored fingerprints stay good. They cover the settings that the values
/// come from.
impl Hash for OwnedCredentials {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

pub struct Hiders {
    /// Where the gateway's key is kept.
    state: StateFolder,
    servers: Mutex<HashMap<Arc<str>, ServerOwners>>,
}

#[derive(Default)]
struct ServerOwners {
    count: Arc<AtomicU64>,
    by_user: HashMap<Option<Arc<str>>, Arc<Owner>>,
}

impl Hiders {
    pub fn new(state: &StateFolder) -> Self {
        Self { state: state.clone(), servers: Mutex::default() }
    }

    /// The hider of their owner, which from now on knows them.
    pub fn get(&self, credentials: &OwnedCredentials) -> Hider {
        let mut servers = self.servers.lock();
        let ServerOwners { count, by_user } =
            servers.entry(credentials.server.clone()).or_default();
        let new_owner = || Arc::new(Owner::new(count.clone(), self.state.clone()));
        by_user.entry(credentials.user.clone()).or_insert_with(new_owner).hider(&credentials.values)
    }

    /// How often a credential has been hidden in what `server` sent, for all of its users.
    pub fn count(&self, server: &str) -> u64 {
        self.servers.lock().get(server).map_or(0, |owners| owners.count.load(Relaxed))
    }

    /// Forgets the owners that nothing has a hider of.
    pub fn forget_unused(&self) {
        self.servers.lock().retain(|_, owners| {
            owners.by_user.retain(|_, owner| Arc::strong_count(owner) > 1);
            !owners.by_user.is_empty()
        });
    }
}
