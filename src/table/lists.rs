//! The lists that a principal gets, rendered when they are first asked for.

use std::sync::atomic::Ordering::Relaxed;

use super::entry::Entry;
use super::principal::Principal;
use super::result_reader::make_way_for_reader;
use super::scope::Scope;
use super::snapshot::Table;
use super::view::{ClientKind, ListFingerprints, ListKey};
use crate::protocol::{Feature, Json, Listing};

/// A table caches at most `limits.memory` divided by this. Further lists are rendered for each
/// request.
const CACHE_DIVISOR: usize = 8;

impl Table {
    /// The entries of one list, as a JSON array.
    pub fn list(
        &self,
        who: &Principal,
        scope: &Scope,
        listing: Listing,
        mut client: ClientKind,
    ) -> Json {
        // So that both kinds of client share one copy, where they get the same.
        client.has_apps &= self.groups.values().any(|group| group.app.is_some());
        let key = ListKey { scope: scope.clone(), listing, client };
        if let Some(list) = who.view.lists.lock().get(&key) {
            return list.clone();
        }
        // With no lock, so that others who have this view do not wait.
        let entries = self.listed(who, scope).filter(|entry| entry.listing == listing);
        let list = render_list(entries, scope, client);
        let mut cache = who.view.lists.lock();
        if !cache.contains_key(&key) && self.make_room(list.as_bytes().len()) {
            cache.insert(key, list.clone());
        }
        list
    }

    fn make_room(&self, list_size: usize) -> bool {
        let limit = self.desired.settings.limits.memory / CACHE_DIVISOR;
        let size = list_size + size_of::<(ListKey, Json)>();
        let add_if_it_fits = |used: usize| used.checked_add(size).filter(|&sum| sum <= limit);
        self.cached_list_bytes.try_update(Relaxed, Relaxed, add_if_it_fits).is_ok()
    }

    /// For a table that has been replaced. Calls may keep many of those, and only one may cache.
    pub(super) fn stop_caching_lists(&self) {
        self.cached_list_bytes.store(usize::MAX, Relaxed);
        self.principals.views.forget_lists();
    }

    /// Compared between two tables, these tell whether to send `list_changed`.
    pub fn list_fingerprints(
        &self,
        who: &Principal,
        scope: &Scope,
        has_apps: bool,
    ) -> ListFingerprints {
        let mut cache = who.view.fingerprints.lock();
        *cache
            .entry((scope.clone(), has_apps))
            .or_insert_with(|| fingerprints_of(self.listed(who, scope), scope, has_apps))
    }

    pub fn listed<'a>(
        &'a self,
        who: &'a Principal,
        scope: &Scope,
    ) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let is_merged = *scope == Scope::All;
        let of_all =
            is_merged.then(|| who.listed().ones().filter(|&index| !who.is_shadowed(index)));
        let of_server = match scope {
            Scope::Server(name) => self.groups.get(name).map(|group| group.entries.clone()),
            Scope::All | Scope::Search => None,
        };
        let of_server = of_server.into_iter().flatten().filter(|&index| who.lists(index));
        let entries =
            of_all.into_iter().flatten().chain(of_server).map(|index| &self.entries[index]);
        entries.filter(move |entry| !is_merged || entry.merged_name.is_some())
    }
}

/// A JSON array of `entries`, followed by the reader of cut results if one of them has a cap.
pub fn render_list<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    scope: &Scope,
    client: ClientKind,
) -> Json {
    let mut entries: Vec<_> = entries.filter(|entry| entry.is_listed_to(client.has_apps)).collect();
    let reader = make_way_for_reader(&mut entries, scope, client.has_apps);
    Json::array(entries.iter().map(|entry| entry.render(scope, client)).chain(reader))
}

pub fn fingerprints_of<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    scope: &Scope,
    has_apps: bool,
) -> ListFingerprints {
    let mut sums = ListFingerprints::default();
    let mut has_reader = false;
    for entry in entries.filter(|entry| entry.is_listed_to(has_apps)) {
        has_reader |= entry.needs_reader(has_apps);
        // A sum, so that the same entries in another order do not count as a change.
        let sum = &mut sums[entry.listing.feature() as usize];
        *sum = sum.wrapping_add(entry.digest(scope, has_apps));
    }
    sums[Feature::Tools as usize] ^= u64::from(has_reader);
    sums
}
