//! The servers that a user may use, once they have given a secret or signed in.

use std::sync::Arc;

use super::group::Group;
use super::principal::Principal;
use super::scope::Scope;
use super::snapshot::Table;
use crate::config::{Auth, PersonalCredentials, UserValues};
use crate::upstream::ServerState;

impl Table {
    /// The distinct credentials of their own that the principal needs in a group. There are none
    /// for what the rules keep from them, or if no file lists them.
    pub fn own_credentials<'a>(
        &'a self,
        who: &Principal,
        group: &'a Group,
    ) -> Vec<&'a Arc<PersonalCredentials>> {
        let Some(all) = self.desired.personal_groups().get(&*group.name) else { return Vec::new() };
        if self.values_of(who).is_none() || !who.rights.reaches(&group.name) {
            return Vec::new();
        }
        if group.server.is_some() {
            return all.iter().collect();
        }
        let mut needed: Vec<&Arc<_>> = Vec::new();
        for index in group.entries.clone().filter(|&at| who.permissions.listed().contains(at)) {
            let tool = self.entries[index].declaration.as_ref();
            let Some(backend) = tool.and_then(|tool| tool.backend.per_user()) else { continue };
            if !needed.iter().any(|known| Arc::ptr_eq(known, backend.credentials())) {
                needed.push(backend.credentials());
            }
            if needed.len() == all.len() {
                break;
            }
        }
        needed
    }

    /// Whether they lack a secret for the group, and can give all that they lack.
    pub fn awaits_secret(&self, who: &Principal, group: &Group) -> bool {
        let awaits = |credentials: &Arc<_>| self.can_complete(who, credentials);
        // The first test is cheaper, and usually says no.
        self.desired.personal_groups().get(&*group.name).is_some_and(|all| all.iter().any(awaits))
            && !self.desired.stopped.contains(&*group.name)
            && self.own_credentials(who, group).into_iter().any(awaits)
    }

    /// The same for one declared tool, which the rules must allow.
    pub fn tool_awaits_secret(&self, who: &Principal, index: usize) -> bool {
        let tool = self.entries[index].declaration.as_ref();
        let backend = tool.and_then(|tool| tool.backend.per_user());
        who.permissions.listed().contains(index)
            && backend.is_some_and(|backend| self.can_complete(who, backend.credentials()))
    }

    /// The groups in `scope` whose tools are missing from their lists until they connect.
    pub fn unconnected_groups(&self, who: &Principal, scope: &Scope) -> Vec<&Arc<Group>> {
        let user = who.user.as_deref();
        let lacks_list = |group: &Group| {
            group.awaits_own_login(user)
                && group.catalog(user).is_none()
                && group.is_reached_by(who)
        };
        let groups = self.personal_groups_in(scope);
        groups.filter(|group| self.awaits_secret(who, group) || lacks_list(group)).collect()
    }

    /// The groups in `scope` that need a credential of each user's own, whoever may use them.
    pub fn personal_groups_in(&self, scope: &Scope) -> impl Iterator<Item = &Arc<Group>> {
        let names = self.desired.personal_groups().keys();
        let in_scope = names.filter(move |name| match scope {
            Scope::Server(only) => ***name == **only,
            Scope::All | Scope::Search => true,
        });
        in_scope.filter_map(|name| self.groups.get(name.as_str()))
    }

    fn can_complete(&self, who: &Principal, credentials: &PersonalCredentials) -> bool {
        // Nothing can be stored for a temporary account.
        !who.account.is_temporary()
            && self.values_of(who).is_some_and(|user| credentials.can_be_completed_by(user))
    }

    fn values_of(&self, who: &Principal) -> Option<&Arc<UserValues>> {
        self.desired.user_values.get(who.user.as_deref()?)
    }
}

impl Group {
    /// Whether the user's upstream has stopped for a sign-in that is theirs to make.
    pub fn awaits_own_login(&self, user: Option<&str>) -> bool {
        self.upstream(user).is_some_and(|upstream| {
            matches!(&upstream.launch().http.auth, Auth::OAuth(oauth) if oauth.user.is_some())
                && upstream.health().state == ServerState::NeedsLogin
        })
    }
}
