//! Whether a user has yet to connect to a server, and the failure that says where they can.

use std::collections::HashSet;
use std::sync::Arc;

use crate::dispatch::caller::Caller;
use crate::dispatch::catalogs::is_named_by;
use crate::dispatch::failure::{Failure, NotConnected};
use crate::protocol::{CallError, ErrorKind, Listing};
use crate::table::{Group, Scope};

impl Caller {
    /// `None` over stdio and in a command, where there is no console.
    pub(in crate::dispatch) fn connect_url(&self, group: &Group) -> Option<String> {
        Some(format!("{}/connect/{}", self.console_url.as_ref()?, group.name))
    }

    /// The server that a name which was not found could belong to, once they give a secret.
    ///
    /// Any name with a server's prefix will do, so that nobody learns what other users are offered.
    pub(in crate::dispatch) fn group_awaiting_secret(
        &self,
        listing: Listing,
        name: &str,
    ) -> Option<&Arc<Group>> {
        let Self { table, principal, scope, .. } = self;
        if let Some(index) = self.find(listing, name)
            && table.tool_awaits_secret(principal, index)
        {
            return table.groups.get(&table.entries[index].server);
        }
        let may_have_name = |group: &Group| match &group.server {
            // With no prefix, any unknown name could be its own.
            Some(server) if server.prefix.is_empty() && *scope == Scope::All => {
                matches!(listing, Listing::Tools | Listing::Prompts)
            }
            _ => is_named_by(group, scope, name),
        };
        let groups = table.personal_groups_in(scope);
        groups
            .filter(|group| may_have_name(group) && table.awaits_secret(principal, group))
            .max_by_key(|group| group.server.as_ref().map(|server| server.prefix.len()))
    }

    pub(in crate::dispatch) fn has_yet_to_connect(&self, group: &Group) -> bool {
        if self.table.awaits_secret(&self.principal, group) || group.awaits_own_login(self.user()) {
            return true;
        }
        let listed = group.entries.clone().filter(|&index| self.principal.lists(index));
        // Asking reads a file's stamp, so one tool answers for all that have its credentials.
        let mut asked = HashSet::new();
        listed.map(|index| &self.table.entries[index]).any(|entry| {
            let backend = entry.declaration.as_ref().and_then(|tool| tool.backend.per_user());
            asked.insert(backend.map(|backend| Arc::as_ptr(backend.credentials())))
                && entry.declared.as_ref().is_some_and(|tool| tool.needs_own_login(self.user()))
        })
    }

    /// `None` where there is no console.
    pub(in crate::dispatch) fn not_connected(&self, group: &Group) -> Option<NotConnected> {
        let url = self.connect_url(group)?;
        let message = format!(
            "{} needs the user's own credential. Ask them to open {url} and to connect it there, \
             then repeat the call. They must not put a secret into the chat",
            group.name
        );
        Some(NotConnected { server: group.name.clone(), url, error: CallError::gateway(message) })
    }

    pub(in crate::dispatch) fn has_given_secret(&self, group: &Group) -> bool {
        let user = self.user().and_then(|user| self.table.desired.user_values.get(user));
        user.is_some_and(|user| user.given.contains_key(&*group.name))
    }

    /// Adds the link to a failure that the user's own sign-in, or another secret, may mend.
    pub(in crate::dispatch) fn with_link(&self, group: &Group, failure: Failure) -> Failure {
        let Failure::Call(mut cause) = failure else { return failure };
        if cause.kind == ErrorKind::NeedsOwnLogin
            && let Some(mut not_connected) = self.not_connected(group)
        {
            not_connected.error.message += &format!(". Details: {}", cause.message);
            return not_connected.into();
        }
        let has_never_started =
            || group.upstream(self.user()).is_some() && group.catalog(self.user()).is_none();
        if self.has_given_secret(group)
            && (cause.status == Some(401) || has_never_started())
            && let Some(url) = self.connect_url(group)
        {
            cause.message += &format!("; if the user's secret is wrong, they replace it at {url}");
        }
        cause.into()
    }
}
