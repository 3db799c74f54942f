//! Whether the rules let one user into a server, or several.

use std::collections::HashMap;
use std::sync::Arc;

use super::root::{Desired, RuleHolder};
use crate::policy::{PatternMap, Rules};

#[derive(PartialEq)]
pub enum Callers<'a> {
    /// Also on an open gateway, whose callers need no rule.
    Nobody,
    /// Only those with no key, who count as one user.
    Anonymous,
    User(&'a str),
    Several,
}

impl Desired {
    /// Those whom the rules could allow anything on the server.
    pub fn callers_of(&self, server: &str) -> Callers<'_> {
        let settings = &self.settings;
        let mut found = Callers::Nobody;
        let allowed = self.indexes.allowed.get_or_init(|| self.holders_by_server());
        for &holder in allowed.get(server).flat_map(|holders| holders.iter()) {
            let (caller, rights) = match holder {
                RuleHolder::User(at) => {
                    (Callers::User(&self.users[at].name), &self.users[at].rights)
                }
                RuleHolder::Role(at) if settings.has_roles_claim() => {
                    (Callers::Several, &self.roles[at].rights)
                }
                RuleHolder::Role(at) => (Callers::Anonymous, &self.roles[at].rights),
            };
            if caller == found || !rights.reaches(server) {
                continue;
            }
            if caller == Callers::Several || found != Callers::Nobody {
                return Callers::Several;
            }
            found = caller;
        }
        found
    }

    /// A role counts by itself only if callers whom no file lists can have it.
    fn holders_by_server(&self) -> PatternMap<Arc<[RuleHolder]>> {
        let settings = &self.settings;
        let roles = self.roles.iter().enumerate().filter(|(_, role)| {
            settings.has_roles_claim() || settings.anonymous.as_ref() == Some(&role.name)
        });
        let roles = roles.map(|(at, role)| (RuleHolder::Role(at), &role.rights));
        let users = self.users.iter().enumerate();
        let users = users.map(|(at, user)| (RuleHolder::User(at), &user.rights));
        let mut by_list = HashMap::new();
        for (holder, rights) in roles.chain(users) {
            for list in rights.allow_lists().flat_map(Rules::parts) {
                let (_, holders) = by_list.entry(Arc::as_ptr(list)).or_insert((list, Vec::new()));
                holders.push(holder);
            }
        }
        let pairs = by_list.into_values().flat_map(|(list, holders)| {
            let holders: Arc<[_]> = holders.into();
            list.servers().iter().map(move |server| (server.clone(), holders.clone()))
        });
        pairs.collect()
    }
}
