//! Who sent a request, and the table that it is served from.

use std::sync::Arc;

use crate::backend::CallerIdentity;
use crate::protocol::{Listing, RpcError, code};
use crate::table::{Credential, Group, Principal, Scope, Table, TableHandle};
use crate::upstream::Owner;

#[derive(Clone)]
pub struct Caller {
    pub table: Arc<Table>,
    /// What `credential` stands for in `table`.
    pub principal: Arc<Principal>,
    pub credential: Credential,
    pub scope: Scope,
    /// A legacy session, or a stdio client.
    pub session: Option<u64>,
}

impl Caller {
    pub fn new(
        table_handle: &TableHandle,
        credential: Credential,
        scope: Scope,
    ) -> Result<Self, RpcError> {
        let table = table_handle.load();
        let principal = mcp_principal(&table, &credential)?;
        Ok(Self { table, principal, credential, scope, session: None })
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

    pub(super) fn owner(&self) -> Owner {
        let Principal { user, account, .. } = &*self.principal;
        Owner { user: user.clone(), account: *account, session: self.session }
    }

    /// The index of the entry with this name, whether or not the caller may use it.
    pub(super) fn find(&self, listing: Listing, name: &str) -> Option<usize> {
        self.table.find(&self.principal, &self.scope, listing, name)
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
