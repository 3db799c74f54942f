//! Which entries exist for whom, whatever the rules say, and the views that come of that.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::entry::Entry;
use super::group::Groups;
use super::owners::OwnerId;
use super::view::View;
use crate::policy::Rights;

/// Of one set of entries.
pub struct Views {
    /// The entries that are on offer and belong to no one user.
    unowned: FixedBitSet,
    /// Those of `unowned` that some users lack.
    restricted: Vec<Restricted>,
    /// By owner, the entries of users' own catalogs.
    owned: HashMap<OwnerId, Vec<usize>>,
    /// The names of the servers that have such entries, in the files' order.
    servers_with_owners: Vec<Arc<str>>,
    /// The names of the servers that have an MCP App.
    servers_with_apps: Vec<Arc<str>>,
    by_entries: Mutex<HashMap<VisibleAndShadowed, Arc<View>>>,
}

type VisibleAndShadowed = (Arc<FixedBitSet>, BTreeSet<usize>);

/// Entries that exist for the same users, so that asking about the first answers for all.
struct Restricted {
    first: usize,
    ranges: Vec<Range<usize>>,
}

impl Views {
    pub fn new(entries: &[Entry], groups: &Groups) -> Self {
        let mut unowned = FixedBitSet::with_capacity(entries.len());
        let mut restricted = HashMap::default();
        let mut owned = HashMap::<_, Vec<_>>::default();
        for group in groups.values() {
            for index in group.entries.clone().filter(|&index| entries[index].is_offered) {
                let entry = &entries[index];
                if let Some(owner) = entry.owner {
                    owned.entry(owner).or_default().push(index);
                    continue;
                }
                unowned.insert(index);
                let holders = group.credential_holders(entry).map(Arc::as_ptr);
                let replaced_in = group.names.has_personal_names().then_some(&group.name);
                if holders.is_some() || replaced_in.is_some() {
                    let new = || Restricted { first: index, ranges: vec![] };
                    restricted.entry((holders, replaced_in)).or_insert_with(new).add(index);
                }
            }
        }
        let restricted = restricted.into_values().collect();
        let mut with_owners: Vec<_> =
            groups.values().filter(|group| group.names.has_personal_names()).collect();
        with_owners.sort_by_key(|group| group.entries.start);
        let servers_with_owners = with_owners.iter().map(|group| group.name.clone()).collect();
        let with_apps = groups.values().filter(|group| group.app.is_some());
        let servers_with_apps = with_apps.map(|group| group.name.clone()).collect();
        Self {
            unowned,
            restricted,
            owned,
            servers_with_owners,
            servers_with_apps,
            by_entries: Mutex::default(),
        }
    }

    /// The owners of the entries of the user's own catalogs, in the files' order.
    pub fn owners_of(&self, user: Option<&str>, groups: &Groups) -> Vec<OwnerId> {
        let servers = self.servers_with_owners.iter();
        servers.filter_map(|name| groups[name].owners.of(user)).collect()
    }

    /// The view of the entries in `listed` that exist for `user`, and of those tools' pages that
    /// `rights` do not deny.
    pub fn get(
        &self,
        (listed, rights): (&Arc<FixedBitSet>, &Rights),
        shadowed: BTreeSet<usize>,
        user: Option<&str>,
        entries: &[Entry],
        groups: &Groups,
    ) -> Arc<View> {
        let exists =
            |index: usize| groups[&entries[index].server].exists_for(&entries[index], user);
        let mut visible = self.unowned.clone();
        for Restricted { first, ranges } in &self.restricted {
            if !exists(*first) {
                for range in ranges {
                    visible.remove_range(range.clone());
                }
            }
        }
        for owner in self.owners_of(user, groups) {
            for &index in self.owned.get(&owner).into_iter().flatten() {
                visible.set(index, exists(index));
            }
        }
        visible.intersect_with(listed);
        let is_denied = |index: usize| {
            rights.denies_covering(entries[index].subject()).any(|rule| !rule.is_conditional())
        };
        let apps = self.servers_with_apps.iter().filter_map(|name| groups[name].app.as_ref());
        for page in apps.flat_map(|app| app.pages.values()) {
            if page.tools.iter().any(|&tool| visible.contains(tool)) {
                let resources = page.resources.iter().copied();
                visible.extend(resources.filter(|&index| exists(index) && !is_denied(index)));
            }
        }
        let visible = if visible == **listed { listed.clone() } else { Arc::new(visible) };
        let new_view = |key: &VisibleAndShadowed| {
            let (visible, shadowed) = key.clone();
            Arc::new(View {
                visible,
                shadowed,
                lists: Mutex::default(),
                fingerprints: Mutex::default(),
            })
        };
        self.by_entries.lock().entry((visible, shadowed)).or_insert_with_key(new_view).clone()
    }

    pub fn forget_lists(&self) {
        for view in self.by_entries.lock().values() {
            view.lists.lock().clear();
        }
    }
}

impl Restricted {
    fn add(&mut self, index: usize) {
        match self.ranges.last_mut() {
            Some(last) if last.end == index => last.end += 1,
            _ => self.ranges.push(index..index + 1),
        }
    }
}
