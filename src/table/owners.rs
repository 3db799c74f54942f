//! Which users share the entries of their own catalogs.
//!
//! A server that runs with each user's credential mostly lists the same for all of them. Users whose
//! own lists are equal there get one set of entries, which has one owner. So the table grows with
//! the different catalogs, and not with the users.

use std::sync::Arc;

use foldhash::HashMap;
use rpds::HashTrieMapSync;

use crate::protocol::Json;
use crate::upstream::Catalog;

/// Stands for the users who share a set of entries. No two sets in a table have the same.
pub type OwnerId = usize;

/// Of one server. It is cheap to clone.
#[derive(Clone, Default)]
pub struct CatalogOwners {
    /// Callers with no name are under the empty one.
    by_user: HashTrieMapSync<Arc<str>, OwnerId>,
    by_lists: Arc<HashMap<[Vec<Json>; 4], OwnerId>>,
}

impl CatalogOwners {
    /// Returns the user's owner, which is `unused` if they are the first with these lists.
    pub fn add(&mut self, user: &Arc<str>, catalog: &Catalog, unused: OwnerId) -> OwnerId {
        let owner =
            *Arc::make_mut(&mut self.by_lists).entry(catalog.lists.clone()).or_insert(unused);
        self.by_user.insert_mut(user.clone(), owner);
        owner
    }

    /// `None` if the user has no catalog of their own.
    pub fn of(&self, user: Option<&str>) -> Option<OwnerId> {
        self.by_user.get(user.unwrap_or_default()).copied()
    }

    /// Those that have a user, each once for every user.
    pub fn in_use(&self) -> impl Iterator<Item = OwnerId> {
        self.by_user.values().copied()
    }

    /// With `catalog` as the user's own. `None` if the table has no entries for its lists.
    pub fn with_user(&self, user: &Arc<str>, catalog: Option<&Catalog>) -> Option<Self> {
        let by_user = match catalog {
            Some(catalog) => self.by_user.insert(user.clone(), *self.by_lists.get(&catalog.lists)?),
            None => self.by_user.remove(user),
        };
        Some(Self { by_user, by_lists: self.by_lists.clone() })
    }
}
