//! From the names at one route to the table's entries.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::owners::OwnerId;
use crate::protocol::Listing;

#[derive(Default)]
pub struct NameIndex {
    shared: Names,
    /// By owner, what was discovered with a user's own credential or process.
    personal: HashMap<OwnerId, Names>,
    /// By owner, those of its names that an owner on an earlier server has too.
    contested: HashMap<OwnerId, Vec<Contested>>,
}

struct Contested {
    listing: Listing,
    name: Arc<str>,
    index: usize,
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
    /// An owner's names, or the shared ones for `None`. From then on the owner has names here.
    pub fn owned_by(&mut self, owner: Option<OwnerId>) -> &mut Names {
        match owner {
            Some(owner) => self.personal.entry(owner).or_default(),
            None => &mut self.shared,
        }
    }

    /// The names of `owners`, and then the shared ones.
    pub fn seen_by(&self, owners: &[OwnerId]) -> impl Iterator<Item = &Names> {
        owners.iter().filter_map(|owner| self.personal.get(owner)).chain([&self.shared])
    }

    pub fn has_personal_names(&self) -> bool {
        !self.personal.is_empty()
    }

    pub fn find(&self, owners: &[OwnerId], listing: Listing, name: &str) -> Option<usize> {
        self.seen_by(owners).find_map(|names| names.get(listing, name))
    }

    pub fn add_contested(
        &mut self,
        owner: OwnerId,
        listing: Listing,
        name: Arc<str>,
        index: usize,
    ) {
        self.contested.entry(owner).or_default().push(Contested { listing, name, index });
    }

    /// The entries of `owners` whose names lead to those of an earlier one.
    pub fn shadowed(&self, owners: &[OwnerId]) -> BTreeSet<usize> {
        let contested = owners.iter().filter_map(|owner| self.contested.get(owner)).flatten();
        let lost = contested.filter(|it| self.find(owners, it.listing, &it.name) != Some(it.index));
        lost.map(|it| it.index).collect()
    }
}
