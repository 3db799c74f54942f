//! A call that waits for a person's answer may wait long, so its access is checked in each new table.

use std::sync::Arc;

use crate::dispatch::call::Call;
use crate::dispatch::caller::Caller;
use crate::protocol::{Json, Listing};
use crate::table::{Scope, TableHandle};

pub struct AccessWatch {
    /// At the server's own route, where a name does not depend on other servers.
    caller: Caller,
    server: Arc<str>,
    listing: Listing,
    /// The name at that route, or a resource's URI.
    name: Arc<str>,
    arguments: Json,
}

#[derive(PartialEq)]
pub enum Access {
    Allowed,
    Denied,
    /// The server, or the name, is no longer on offer to anybody.
    Gone,
}

impl AccessWatch {
    pub fn new(call: &Call) -> Self {
        let server = &call.route.group.name;
        let (listing, name) = match call.entry() {
            Some(entry) => (entry.listing, entry.name.clone()),
            None => {
                (Listing::Resources, call.route.upstream_name.as_str().unwrap_or_default().into())
            }
        };
        Self {
            caller: Caller { scope: Scope::Server(server.clone()), ..call.caller.clone() },
            server: server.clone(),
            listing,
            name,
            arguments: call.arguments.clone().unwrap_or(Json::EMPTY_OBJECT),
        }
    }

    /// Returns once a table gives an access for which `ends_call` holds.
    pub async fn until(mut self, table_handle: &TableHandle, ends_call: fn(Access) -> bool) {
        let mut published = table_handle.subscribe();
        while !ends_call(self.check(table_handle)) {
            published.changed().await.ok();
        }
    }

    fn check(&mut self, table_handle: &TableHandle) -> Access {
        if self.caller.refresh(table_handle).is_err() {
            return Access::Denied;
        }
        let caller = &self.caller;
        if !caller.table.groups.contains_key(&self.server) {
            return Access::Gone;
        }
        if caller.reachable_groups().next().is_none() {
            return Access::Denied;
        }
        let is_allowed = if self.listing == Listing::Resources {
            caller.readable_resource(&self.name).is_some()
        } else {
            let Some(index) = caller.find(self.listing, &self.name) else { return Access::Gone };
            caller.principal.allows(index, &self.arguments)
        };
        if is_allowed { Access::Allowed } else { Access::Denied }
    }
}
