//! Who sent a request, and the table that it is served from.

use std::borrow::Cow;
use std::sync::Arc;

use tokio::sync::watch;

use crate::backend::CallerIdentity;
use crate::protocol::{Listing, RpcError, code};
use crate::secret::Hider;
use crate::table::{Credential, Entry, Group, Principal, Scope, Table, TableHandle, Target};
use crate::upstream::{Owner, SessionLists};

#[derive(Clone)]
pub struct Caller {
    pub table: Arc<Table>,
    /// What `credential` stands for in `table`.
    pub principal: Arc<Principal>,
    pub credential: Credential,
    pub scope: Scope,
    /// A legacy session, or a stdio client.
    pub session: Option<u64>,
    /// Their client has MCP Apps.
    pub has_apps: bool,
    /// Where they reach the console. Only set over HTTP, if a server needs users' own credentials.
    pub console_url: Option<Arc<str>>,
}

impl Caller {
    pub fn new(
        table_handle: &TableHandle,
        credential: Credential,
        scope: Scope,
    ) -> Result<Self, RpcError> {
        let table = table_handle.load();
        let principal = mcp_principal(&table, &credential)?;
        Ok(Self {
            table,
            principal,
            credential,
            scope,
            session: None,
            has_apps: false,
            console_url: None,
        })
    }

    /// Whether nothing has happened that could have changed their rights.
    pub(super) fn is_current(&self, table_handle: &TableHandle) -> bool {
        table_handle.is_current(&self.table) && !self.credential.has_ended()
    }

    /// A receiver that changes whenever something is published that may concern them.
    pub(super) fn subscribe(&self, table_handle: &TableHandle) -> watch::Receiver<()> {
        table_handle.subscribe_as(&self.credential, &self.principal, &self.table)
    }

    /// Moves on to the newest table. Fails if the credential is no longer good there.
    pub(super) fn refresh(&mut self, table_handle: &TableHandle) -> Result<(), RpcError> {
        let table = table_handle.load();
        self.principal = mcp_principal(&table, &self.credential)?;
        self.table = table;
        Ok(())
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.principal.user.as_deref()
    }

    pub(super) fn identity(&self) -> CallerIdentity<'_> {
        CallerIdentity { user: self.user(), roles: &self.principal.roles }
    }

    pub fn owner(&self) -> Owner {
        let Principal { user, account, .. } = &*self.principal;
        Owner { user: user.clone(), account: *account, session: self.session }
    }

    /// The index of the entry with this name, whether or not the caller may use it.
    pub(super) fn find(&self, listing: Listing, name: &str) -> Option<usize> {
        let index = self.table.find(&self.principal, &self.scope, listing, name)?;
        let entry = &self.table.entries[index];
        let is_for_client = listing != Listing::Tools || entry.is_listed_to(self.has_apps);
        (is_for_client && self.is_in_session(entry)).then_some(index)
    }

    /// False for an entry that only the instances of the user's other sessions list.
    pub(super) fn is_in_session(&self, entry: &Entry) -> bool {
        if entry.owner.is_none() {
            return true;
        }
        let group = self.table.groups.get(&entry.server);
        let lists = group.and_then(|group| self.session_lists(group));
        lists.is_none_or(|lists| lists.has(self.session, entry.listing, &entry.upstream_name))
    }

    /// `None` unless the user's sessions differ in what this server lists.
    pub(super) fn session_lists<'a>(&self, group: &'a Group) -> Option<&'a Arc<SessionLists>> {
        group.source(self.user())?.catalogs.session_lists.get(self.user().unwrap_or_default())
    }

    /// Hides the credentials with which their calls reach `entry`, or the server of `group`. `None`
    /// only if such a call has nowhere to go.
    pub(super) fn hider<'a>(
        &self,
        group: &'a Group,
        entry: Option<&'a Entry>,
    ) -> Option<Cow<'a, Hider>> {
        match entry.and_then(|entry| entry.declared.as_ref()) {
            Some(tool) => tool.hider(self.user()),
            None => group.upstream(self.user()).map(|upstream| Cow::Borrowed(upstream.hider())),
        }
    }

    /// The server's own name for `target`, for people to read. A URI may hold a credential.
    pub(super) fn shown_name<'a>(&'a self, target: Target<'a>) -> Cow<'a, str> {
        match target {
            Target::Entry(index) => Cow::Borrowed(&self.table.entries[index].upstream_name),
            Target::Resource { group, uri } => match self.hider(group, None) {
                Some(hider) => hider.hide_text(uri),
                None => uri.into(),
            },
        }
    }

    pub(super) fn reachable_groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.table.reachable_groups(&self.principal, &self.scope)
    }

    /// The server of a resource that the caller may read, and the URI to send to it.
    pub(super) fn readable_resource(&self, uri: &str) -> Option<(Arc<Group>, String)> {
        self.table.readable_resource(&self.principal, &self.scope, uri)
    }
}

fn mcp_principal(table: &Table, credential: &Credential) -> Result<Arc<Principal>, RpcError> {
    match table.resolve(credential) {
        Ok(principal) if principal.scopes.mcp => Ok(principal),
        _ => Err(RpcError::new(code::UNAUTHORIZED, "The caller's access has ended")),
    }
}
