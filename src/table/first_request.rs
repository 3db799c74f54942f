//! Making a caller's [`Principal`], at their first request to a table.

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::owners::OwnerId;
use super::principal::Principal;
use super::snapshot::Table;
use super::view::View;
use crate::config::{User, UserAccount};
use crate::policy::Rights;

/// How many principals are cached for bearers of a token whom no file lists.
const MAX_UNLISTED_USERS: usize = 1024;

impl Table {
    pub(super) fn key_holder(&self, sha256: &[u8; 32]) -> Option<&Arc<Principal>> {
        let slot = self.principals.keys.get(sha256)?;
        Some(self.user_principals[slot.user].keys[slot.key].get_or_init(|| {
            let user = &self.desired.users[slot.user];
            let key = &user.keys[slot.key];
            Arc::new(Principal {
                key: Some(key.name.as_str().into()),
                scopes: key.scopes,
                expires: key.expires,
                ..self.for_user(user, &key.rights)
            })
        }))
    }

    pub(super) fn listed_user(&self, name: &str) -> Option<&Arc<Principal>> {
        let position = self.desired.user_position(name)?;
        let user = &self.desired.users[position];
        let new = || Arc::new(self.for_user(user, &user.rights));
        Some(self.user_principals[position].without_key.get_or_init(new))
    }

    pub(super) fn unlisted_user(&self, user: &str, roles: &[String]) -> Arc<Principal> {
        let mut cache = self.principals.unlisted_users.lock();
        if cache.len() >= MAX_UNLISTED_USERS {
            cache.clear();
        }
        let cached = cache.entry((user.into(), roles.into()));
        let resolve = || {
            // Somebody who was removed, or whose entry is left out, is no stranger: the files may
            // have held them to less.
            let mut faults = self.desired.managed_faults.iter();
            let is_left_out = faults.any(|fault| fault.kind == "user" && fault.name == user);
            let is_suspended = self.desired.accounts.is_taken(user);
            // A role that the token names may have had denies there.
            let lacks_managed_file =
                self.desired.managed_file_fault().is_some_and(|fault| fault.is_ignored);
            let roles =
                if is_left_out || is_suspended || lacks_managed_file { &[][..] } else { roles };
            self.principal_with_roles(Some(user), roles)
        };
        cached.or_insert_with(resolve).clone()
    }

    pub(super) fn operator(&self) -> &Arc<Principal> {
        let new = || Arc::new(self.for_rights(None, &Arc::new(Rights::everything())));
        self.principals.operator.get_or_init(new)
    }

    /// `None` unless `anonymous` names a role.
    pub(super) fn anonymous(&self) -> Option<&Arc<Principal>> {
        let role = self.desired.settings.anonymous.as_ref()?;
        let new = || self.principal_with_roles(None, std::slice::from_ref(role));
        Some(self.principals.anonymous.get_or_init(new))
    }

    /// A principal who has these roles and no rules of their own.
    pub fn principal_with_roles(&self, user: Option<&str>, names: &[String]) -> Arc<Principal> {
        let roles = self.desired.roles_named(names);
        let rights = Rights::union(roles.iter().map(|role| &*role.rights));
        let rates = roles.iter().filter_map(|role| role.rate_limit);
        Arc::new(Principal {
            roles: roles.iter().map(|role| role.name.clone()).collect(),
            rate_limit: rates.max_by(|a, b| a.per_second().total_cmp(&b.per_second())),
            ..self.for_rights(user, &Arc::new(rights))
        })
    }

    /// `rights` are the user's, or those of one of their keys.
    fn for_user(&self, user: &User, rights: &Arc<Rights>) -> Principal {
        Principal {
            roles: user.roles.clone(),
            admin: user.admin,
            rate_limit: user.rate_limit,
            awaits_upstreams: self.ask_for_upstreams(&user.name),
            ..self.for_rights(Some(&user.name), rights)
        }
    }

    /// Returns whether the user lacks any.
    fn ask_for_upstreams(&self, user: &str) -> bool {
        let Some(active_users) = &self.active_users else { return false };
        let mut groups = self.principals.per_user_servers.iter().map(|name| &self.groups[name]);
        let lacks_any = groups.any(|group| {
            group.server.as_ref().is_some_and(|server| !server.lacks_credential(Some(user)))
                && group.source(Some(user)).is_none()
        });
        if lacks_any {
            active_users.add(user);
        }
        lacks_any
    }

    /// The view of the entries in `listed` that exist for `user`, who has `owners`.
    pub(super) fn view_of(
        &self,
        listed: &Arc<FixedBitSet>,
        rights: &Rights,
        user: Option<&str>,
        owners: &[OwnerId],
    ) -> Arc<View> {
        let shadowed = self.merged_names.shadowed(owners);
        self.principals.views.get((listed, rights), shadowed, user, &self.entries, &self.groups)
    }

    fn for_rights(&self, user: Option<&str>, rights: &Arc<Rights>) -> Principal {
        let permissions = self.principals.resolver.resolve(rights);
        let owners = self.principals.views.owners_of(user, &self.groups);
        let view = self.view_of(permissions.listed(), rights, user, &owners);
        let principal = Principal {
            user: user.map(Arc::from),
            account: UserAccount::default(),
            account_id: None,
            key: None,
            roles: Vec::new(),
            admin: false,
            scopes: Principal::ONLY_MCP,
            expires: None,
            rate_limit: None,
            rights: rights.clone(),
            awaits_upstreams: false,
            permissions: Arc::new(permissions),
            view,
            owners,
        };
        principal.with_account(&self.desired.accounts)
    }
}
