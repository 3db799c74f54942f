//! From the names at one route to the table's entries.

use std::sync::Arc;

use foldhash::HashMap;

use crate::protocol::Listing;

#[derive(Default)]
pub struct NameIndex {
    shared: Names,
    /// By user, what was discovered with their own credential or process. Callers with no name are
    /// under the empty one.
    personal: HashMap<Arc<str>, Names>,
}

/// For each [`Listing`], the index of the entry that has each name.
#[derive(Default)]
pub struct Names([HashMap<Arc<str>, usize>; Listing::ALL.len()]);

impl Names {
    pub fn get(&self, listing: Listing, name: &str) -> Option<usize> {
        self.0[listing as usize].get(name).copied()
    }

    pub fn insert(&mut self, listing: Listing, name: Arc<str>, index: usize) {
        self.0[listing as usize].insert(name, index);
    }

    pub fn indices(&self, listing: Listing) -> impl Iterator<Item = usize> {
        self.0[listing as usize].values().copied()
    }
}

impl NameIndex {
    /// A user's own names, or the shared ones for `None`. From then on the user has names of their own.
    pub fn owned_by(&mut self, owner: Option<&Arc<str>>) -> &mut Names {
        match owner {
            Some(user) => self.personal.entry(user.clone()).or_default(),
            None => &mut self.shared,
        }
    }

    /// The user's own names, if they have any, and then the shared ones.
    pub fn seen_by(&self, user: Option<&str>) -> impl Iterator<Item = &Names> {
        let own = self.personal.get(user.unwrap_or_default());
        own.into_iter().chain([&self.shared])
    }

    pub fn has_personal_names(&self) -> bool {
        !self.personal.is_empty()
    }

    pub fn has_names_of(&self, user: Option<&str>) -> bool {
        self.personal.contains_key(user.unwrap_or_default())
    }
}
