//! A call that waits for a person's answer may wait long, so its right is checked at each swap.

use std::sync::Arc;

use super::Caller;
use super::seal::Subject;
use crate::protocol::{Json, Listing};
use crate::table::{Scope, TableHandle};

pub struct Claim {
    caller: Caller,
    server: Arc<str>,
    /// A tool or a prompt by its name at the server's own route, or a resource by its URI.
    target: (Listing, Arc<str>),
    arguments: Json,
}

#[derive(PartialEq)]
pub enum Standing {
    Held,
    Denied,
    /// The server, or the name, is no longer on offer to anybody.
    Gone,
}

impl Claim {
    pub fn new(caller: &Caller, entry: Option<usize>, subject: &Subject) -> Self {
        let uri = || subject.name.as_ref().and_then(Json::as_str).unwrap_or_default().into();
        let entry = entry.map(|index| &caller.table.entries[index]);
        Self {
            caller: Caller { scope: Scope::Server(subject.server.clone()), ..caller.clone() },
            server: subject.server.clone(),
            target: entry
                .map_or_else(|| (Listing::Resources, uri()), |it| (it.listing, it.name.clone())),
            arguments: subject.arguments.clone().unwrap_or(Json::EMPTY_OBJECT),
        }
    }

    fn standing(&mut self, current: &TableHandle) -> Standing {
        if self.caller.refresh(current).is_err() {
            return Standing::Denied;
        }
        let (Caller { table, principal, scope, .. }, (listing, name)) =
            (&self.caller, &self.target);
        let is_allowed = match listing {
            _ if !table.groups.contains_key(&self.server) => return Standing::Gone,
            _ if table.reached(principal, scope).next().is_none() => false,
            Listing::Resources => self.caller.resource(name).is_some(),
            _ => match table.find(principal, scope, *listing, name) {
                Some(index) => principal.allows(index, &self.arguments),
                None => return Standing::Gone,
            },
        };
        if is_allowed { Standing::Held } else { Standing::Denied }
    }

    pub async fn until(mut self, current: &TableHandle, ends: fn(Standing) -> bool) {
        let mut news = current.subscribe();
        while !ends(self.standing(current)) {
            news.changed().await.ok();
        }
    }
}
