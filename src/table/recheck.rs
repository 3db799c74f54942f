//! Whether a call that an earlier table allowed may go on in this one.
//!
//! A right that is taken away ends the call. A server or a tool that merely leaves does not, even
//! though the rules that name it leave with it. Nor does a guard, which is asked before a call is sent.

use std::sync::Arc;

use super::entry::{Entry, kind_of};
use super::group::Group;
use super::principal::Principal;
use super::scope::Scope;
use super::snapshot::Table;
use crate::policy::{Pattern, Rights, Rule, Subject, normalize_uri};
use crate::protocol::{Json, Listing};

/// What a call was allowed to use. It holds no index, since those differ from table to table.
pub struct GrantedCall {
    /// The caller's, at that time.
    rights: Arc<Rights>,
    server: Arc<str>,
    listing: Listing,
    /// What the upstream calls it, or the URI that is read.
    upstream_name: Arc<str>,
    /// What it was called at `/mcp/{server}`.
    listed_name: Arc<str>,
    read_only: bool,
    /// `None` if no condition is asked about them.
    arguments: Option<Json>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Allowed,
    Denied,
    /// The server, or the name, is not on offer any more.
    Gone,
}

impl GrantedCall {
    pub fn to_entry(who: &Principal, entry: &Entry, arguments: Option<Json>) -> Self {
        Self {
            rights: who.rights.clone(),
            server: entry.server.clone(),
            listing: entry.listing,
            upstream_name: entry.upstream_name.clone(),
            listed_name: entry.name.clone(),
            read_only: entry.read_only,
            arguments,
        }
    }

    pub fn to_resource(who: &Principal, group: &Group, uri: &str) -> Self {
        let uri: Arc<str> = uri.into();
        Self {
            rights: who.rights.clone(),
            server: group.name.clone(),
            listing: Listing::Resources,
            upstream_name: uri.clone(),
            listed_name: uri,
            read_only: false,
            arguments: None,
        }
    }
}

impl Table {
    pub fn recheck(&self, who: &Principal, call: &GrantedCall) -> Access {
        let Some(group) = self.groups.get(&call.server) else {
            return recheck_unoffered(who, call, None);
        };
        let user = who.user.as_deref();
        if group.server.as_ref().is_some_and(|server| server.lacks_credential(user)) {
            return Access::Denied;
        }
        if call.listing == Listing::Resources {
            let uri = normalize_uri(&call.upstream_name);
            if group.hides_resource(&uri) {
                return recheck_unoffered(who, call, Some(group));
            }
            return if group.lets_read(who, &uri) { Access::Allowed } else { Access::Denied };
        }
        let Some(index) = self.find_again(who, group, call.listing, &call.upstream_name) else {
            return recheck_unoffered(who, call, Some(group));
        };
        let is_allowed = match &call.arguments {
            Some(arguments) => self.allows_again(who, index, arguments),
            None => who.lists(index),
        };
        if !is_allowed {
            Access::Denied
        } else if self.entries[index].name == call.listed_name {
            Access::Allowed
        } else {
            Access::Gone
        }
    }

    /// Whether the principal could make a call with arguments that were sent earlier.
    pub fn allows_again(&self, who: &Principal, index: usize, sent: &Json) -> bool {
        if let Some(tool) = &self.entries[index].declared
            && who.permissions.is_conditional(index)
            && tool.input().hides_field_from(&who.permissions.conditions(index), sent)
        {
            return false;
        }
        who.allows(index, &who.facts(&self.prepare_again(who, index, sent))) == Ok(true)
    }

    /// The arguments as a condition would see them in a new call. They were sent unconverted and
    /// without their defaults, if no condition covered the tool at that time.
    fn prepare_again(&self, who: &Principal, index: usize, sent: &Json) -> Json {
        let entry = &self.entries[index];
        if who.is_conditional(index)
            && let Some(input) = entry.input(true)
        {
            let conditions = &who.conditions(index);
            let context = entry.argument_context(conditions);
            // A schema that no longer takes them is not a right that was taken away.
            if let Ok(prepared) = input.prepare(Some(sent), &context) {
                return prepared;
            }
        }
        sent.clone()
    }

    /// The same entry in this table, even if it has been renamed.
    pub fn find_again(
        &self,
        who: &Principal,
        group: &Group,
        listing: Listing,
        upstream_name: &str,
    ) -> Option<usize> {
        let name = match &group.server {
            Some(server) => server.listed_name(kind_of(listing), upstream_name),
            None => upstream_name,
        };
        let index = self.find(who, &Scope::Server(group.name.clone()), listing, name)?;
        let entry = &self.entries[index];
        // A user's own catalog replaces the shared one.
        let is_replaced = entry.owner.is_none() && group.owners.of(who.user.as_deref()).is_some();
        (*entry.upstream_name == *upstream_name && !is_replaced).then_some(index)
    }
}

/// There is no entry, and so no bit to test: the rules are asked directly.
fn recheck_unoffered(who: &Principal, call: &GrantedCall, group: Option<&Group>) -> Access {
    let kind = kind_of(call.listing);
    let name = match call.listing {
        Listing::Tools | Listing::Prompts => call.upstream_name.to_string(),
        Listing::Resources | Listing::Templates => normalize_uri(&call.upstream_name),
    };
    let server = group.and_then(|group| group.server.as_ref());
    let aliases = server.map(|server| server.aliases(kind, &name)).unwrap_or_default();
    let read_only = call.read_only;
    let subject = Subject { server: &call.server, kind, name: &name, aliases: &aliases, read_only };

    // A server that is stopped or disabled has no entries, but its tools have not left.
    let names_what_left = |rule: &Arc<Rule>| {
        rule.targets().any(|(target, _)| {
            let has_left = |group: &Group| {
                let names_it = |(_, pattern): &(_, Pattern)| pattern.matches(&name);
                target.entry.as_ref().is_some_and(names_it) && !group.entries.is_empty()
            };
            *target.server.as_str() == *call.server && group.is_none_or(has_left)
        })
    };
    let is_denied = who.rights.denies_covering(subject).any(|rule| !rule.is_conditional());
    let is_still_allowed =
        who.rights.allow_lists().all(|list| list.covering(subject).next().is_some());
    let allow_left_with_it = call.rights.allows_covering(subject).any(names_what_left);
    if !is_denied && (is_still_allowed || allow_left_with_it) {
        Access::Gone
    } else {
        Access::Denied
    }
}
