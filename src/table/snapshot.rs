//! The table itself, and looking up names and URIs in it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use rpds::VectorSync;

use super::active_users::ActiveUsers;
use super::entry::Entry;
use super::group::{Group, Groups};
use super::name_index::NameIndex;
use super::principal::Principal;
use super::principals::{Principals, UserPrincipals};
use super::scope::Scope;
use crate::config::Desired;
use crate::protocol::{Listing, apps};

/// Routes, keys, rights and lists as of one moment. A change makes a new table.
///
/// A clone costs a pointer for each group, and shares everything else.
#[derive(Clone)]
pub struct Table {
    pub desired: Arc<Desired>,
    /// Counts the configurations applied since the start.
    pub generation: u64,
    /// Everything on offer, to anybody. Elsewhere an entry is known by its index here.
    pub entries: Arc<Vec<Entry>>,
    pub groups: Groups,
    /// The names at `/mcp`.
    pub(super) merged_names: Arc<NameIndex>,
    pub(super) principals: Arc<Principals>,
    /// In the order of the configuration's users.
    pub(super) user_principals: VectorSync<UserPrincipals>,
    /// Whom to tell of a user who lacks an upstream. `None` if no later table will have it.
    pub(super) active_users: Option<Arc<ActiveUsers>>,
    /// The size of the rendered lists that its principals' views hold.
    pub(super) cached_list_bytes: Arc<AtomicUsize>,
}

impl Table {
    /// The index of the entry that a name stands for, whether or not the principal may use it.
    pub fn find(
        &self,
        who: &Principal,
        scope: &Scope,
        listing: Listing,
        name: &str,
    ) -> Option<usize> {
        let index = match scope {
            Scope::All | Scope::Search => &self.merged_names,
            Scope::Server(server) => &self.groups.get(server)?.names,
        };
        index.find(&who.owners, listing, name)
    }

    /// The groups in `scope` that the principal may know of.
    pub fn reachable_groups<'a>(
        &'a self,
        who: &'a Principal,
        scope: &Scope,
    ) -> impl Iterator<Item = &'a Arc<Group>> + use<'a> {
        let groups = match scope {
            Scope::All | Scope::Search => self.groups.range::<Arc<str>, _>(..),
            Scope::Server(name) => self.groups.range::<Arc<str>, _>(name..=name),
        };
        groups.map(|(_, group)| group).filter(|group| group.is_reached_by(who))
    }

    /// The server that a URI belongs to: the one that it names or that lists it, has the closest
    /// template for it, or is alone in using its scheme.
    pub fn group_for_uri<'a>(
        &'a self,
        who: &'a Principal,
        scope: &Scope,
        uri: &str,
    ) -> Option<&'a Arc<Group>> {
        if matches!(scope, Scope::Server(_)) {
            return self.reachable_groups(who, scope).next();
        }
        if let Some((server, _)) = apps::unqualify(uri) {
            return self.groups.get(server).filter(|group| group.is_reached_by(who));
        }
        let listed = self.find(who, scope, Listing::Resources, uri);
        if let Some(index) = listed.or_else(|| self.closest_template(who, uri)) {
            let entry = &self.entries[index];
            let first = self.groups.get(&entry.server)?;
            // To somebody who has nothing to do with the first server's page, the URI means their own.
            let has_page =
                |it: &&Arc<Group>| it.tool_with_page(who, entry.subject().name).is_some();
            if who.lists(index) || has_page(&first) {
                return Some(first);
            }
            return self.reachable_groups(who, scope).find(has_page).or(Some(first));
        }
        // A URI that is listed with a credential hidden has other spellings, which no index holds.
        let mut groups = self.reachable_groups(who, scope);
        let user = who.user.as_deref();
        if let Some(group) =
            groups.find(|group| group.catalog(user).is_some_and(|all| all.knows_hidden_uri(uri)))
        {
            return Some(group);
        }
        let (scheme, _) = uri.split_once(':')?;
        let mut with_scheme =
            self.reachable_groups(who, scope).filter(|group| group.schemes.contains(scheme));
        match (with_scheme.next(), with_scheme.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }

    /// Of the templates that match `uri`, the most specific. The earliest wins a tie.
    fn closest_template(&self, who: &Principal, uri: &str) -> Option<usize> {
        let names = self.merged_names.seen_by(&who.owners);
        let templates = names.flat_map(|names| names.indices(Listing::Templates));
        let matches = templates
            .filter_map(|index| Some((self.entries[index].template_match(uri)?, Reverse(index))));
        let (_, Reverse(index)) = matches.max()?;
        Some(index)
    }
}
