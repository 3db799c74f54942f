//! Checking in each new table that a call which has been sent may go on.

use std::sync::{Arc, Weak};

use jiff::Timestamp;
use tokio::sync::watch;

use super::call::{CONDITION_SLOWDOWN, Call};
use super::listen::sleep_until;
use crate::capacity::{LARGE_WORK, Share};
use crate::protocol::{Json, Method};
use crate::table::{Access, Credential, GrantedCall, TableHandle};

/// Every call has one, so it asks nothing until a table is published. It keeps no table alive.
pub struct AccessWatch {
    credential: Credential,
    granted: GrantedCall,
    /// When the caller's key expires, as far as the newest table says.
    key_expiry: Option<Timestamp>,
    published: watch::Receiver<()>,
    memory: Share,
    /// What it may cost to ask conditions about the arguments, in bytes of parsing.
    work: usize,
    /// A new table has been seen, and its check waits for a thread.
    is_checking: bool,
}

impl AccessWatch {
    pub fn new(call: &Call) -> Self {
        let caller = &call.caller;
        let published = caller.subscribe(&call.gateway.table);
        let granted = match call.entry() {
            // The rules' conditions are not asked about a completion.
            Some(entry) if call.request.method == Method::Complete => {
                GrantedCall::to_entry(&caller.principal, entry, None)
            }
            Some(entry) => {
                let arguments = call.arguments.clone().unwrap_or(Json::EMPTY_OBJECT);
                GrantedCall::to_entry(&caller.principal, entry, Some(arguments))
            }
            None => {
                let uri = call.route.upstream_name.as_str().unwrap_or_default();
                GrantedCall::to_resource(&caller.principal, &call.route.group, &uri)
            }
        };
        let size = call.arguments.as_ref().map_or(0, |arguments| arguments.as_bytes().len());
        let is_conditional =
            call.route.entry.is_some_and(|index| caller.principal.is_conditional(index));
        let key_expiry = key_expiry(&caller.credential, caller.principal.expires);
        Self {
            credential: caller.credential.clone(),
            granted,
            key_expiry,
            published,
            memory: call.request.peer.memory.clone(),
            // A new table may bring a condition that this one lacks.
            work: if is_conditional { LARGE_WORK } else { size * CONDITION_SLOWDOWN },
            is_checking: false,
        }
    }

    /// Returns once a table gives an access for which `ends_call` holds, or the key expires.
    pub async fn until(&mut self, table_handle: &TableHandle, ends_call: fn(Access) -> bool) {
        let mut checked = Weak::new();
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.published.changed() => {}
                () = sleep_until(self.key_expiry) => return,
            }
            // A change of a server's state is published too, with the same table.
            let newest = Arc::downgrade(&table_handle.load());
            if !checked.ptr_eq(&newest) || self.credential.has_ended() {
                self.is_checking = true;
                if ends_call(self.finish_check(table_handle).await) {
                    return;
                }
                checked = newest;
            }
        }
    }

    /// Finishes the check that `until` was waiting to make, if there is one.
    pub async fn finish_check(&mut self, table_handle: &TableHandle) -> Access {
        if !self.is_checking {
            return Access::Allowed;
        }
        self.memory.before_work(self.work).await;
        self.is_checking = false;
        self.check(table_handle)
    }

    fn check(&mut self, table_handle: &TableHandle) -> Access {
        let table = table_handle.load();
        match table.principal(&self.credential) {
            Ok(who) if who.scopes.mcp => {
                self.published = table_handle.subscribe_as(&self.credential, &who, &table);
                self.key_expiry = key_expiry(&self.credential, who.expires);
                let has_expired = self.key_expiry.is_some_and(|expiry| expiry <= Timestamp::now());
                if has_expired { Access::Denied } else { table.recheck(&who, &self.granted) }
            }
            _ => Access::Denied,
        }
    }
}

/// A provider's token lasts minutes and is renewed, so its expiry takes nothing away.
fn key_expiry(credential: &Credential, expires: Option<Timestamp>) -> Option<Timestamp> {
    if matches!(credential, Credential::ProviderToken(_)) { None } else { expires }
}
