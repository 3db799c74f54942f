//! The lists that a principal gets, rendered when they are first asked for.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;

use super::entry::Entry;
use super::principal::Principal;
use super::scope::Scope;
use super::snapshot::Table;
use super::view::{ListFingerprints, ListKey};
use crate::protocol::{Json, Listing};

/// Once a table caches this much, further lists are rendered anew for each request.
const MAX_CACHED_BYTES: usize = 64 << 20;

impl Table {
    /// The entries of one list, as a JSON array.
    pub fn list(&self, who: &Principal, scope: &Scope, listing: Listing, is_modern: bool) -> Json {
        let key = ListKey { scope: scope.clone(), listing, is_modern };
        let mut cache = who.view.lists.lock();
        if let Some(list) = cache.get(&key) {
            return list.clone();
        }
        let entries = self.listed(who, scope).filter(|entry| entry.listing == listing);
        let list = Json::array(entries.map(|entry| entry.render(scope, is_modern)));
        if self.cached_list_bytes.load(Relaxed) < MAX_CACHED_BYTES {
            self.cached_list_bytes.fetch_add(list.as_bytes().len(), Relaxed);
            cache.insert(key, list.clone());
        }
        list
    }

    /// Compared between two tables, these tell whether to send `list_changed`.
    pub fn list_fingerprints(&self, who: &Principal, scope: &Scope) -> ListFingerprints {
        let mut cache = who.view.fingerprints.lock();
        *cache
            .entry(scope.clone())
            .or_insert_with(|| fingerprints_of(self.listed(who, scope), scope))
    }

    /// The best matches among the tools that the principal may use.
    pub fn search(&self, who: &Principal, query: &str, limit: usize) -> Vec<&Entry> {
        let found = self.search_index().rank(&self.entries, query, limit, |index| who.lists(index));
        found.into_iter().map(|index| &self.entries[index]).collect()
    }

    pub fn listed<'a>(
        &'a self,
        who: &'a Principal,
        scope: &Scope,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let range = match scope {
            Scope::All => 0..self.entries.len(),
            Scope::Server(name) => {
                self.groups.get(name).map_or(0..0, |group| group.entries.clone())
            }
            Scope::Search => 0..0,
        };
        let needs_merged_name = *scope == Scope::All;
        let entries = range.filter(|&index| who.lists(index)).map(|index| &self.entries[index]);
        entries.filter(move |entry| !needs_merged_name || entry.merged_name.is_some())
    }
}

pub fn fingerprints_of<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    scope: &Scope,
) -> ListFingerprints {
    let mut sums = ListFingerprints::default();
    for entry in entries {
        let mut hasher = DefaultHasher::new();
        entry.digest().hash(&mut hasher);
        if *scope == Scope::All {
            entry.merged_name.hash(&mut hasher);
        }
        // A sum, so that the same entries in another order do not count as a change.
        let sum = &mut sums[entry.listing.feature() as usize];
        *sum = sum.wrapping_add(hasher.finish());
    }
    sums
}
