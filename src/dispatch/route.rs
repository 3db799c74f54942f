//! From the name that a caller gave to where the request goes, if they may send it.

use std::sync::Arc;
use std::time::Duration;

use super::{Caller, Failure, Gateway, REFRESH_TIMEOUT};
use crate::policy::{Kind, Subject, normalize_uri};
use crate::protocol::{CallError, Listing, Object, RpcError, clip, code};
use crate::table::{Group, Scope};
use crate::telemetry;
use crate::upstream::State;

/// How long after a server's first start a call waits to learn whether its name exists.
const NAME_TIMEOUT: Duration = Duration::from_secs(60);

pub fn unknown(listing: Listing, name: &str) -> RpcError {
    match listing {
        Listing::Tools => RpcError::invalid_params(format!("Unknown tool: {}", clip(name))),
        Listing::Prompts => RpcError::invalid_params(format!("Unknown prompt: {}", clip(name))),
        Listing::Resources | Listing::Templates => {
            RpcError::new(code::RESOURCE_NOT_FOUND, "Resource not found")
                .with_data(Object::new().with("uri", name))
        }
    }
}

impl Caller {
    /// The index of an entry that the caller is shown.
    pub(super) fn find(&self, listing: Listing, name: &str) -> Option<usize> {
        let index = self.table.find(&self.principal, &self.scope, listing, name)?;
        self.principal.lists(index).then_some(index)
    }

    /// The server of a resource that the caller may read, and the URI to give it.
    pub(super) fn resource(&self, uri: &str) -> Option<(Arc<Group>, String)> {
        let (table, who) = (&self.table, &self.principal);
        let normal = normalize_uri(uri);
        let group = table
            .home_of(who, &self.scope, uri)
            .or_else(|| table.home_of(who, &self.scope, &normal))?;
        let is_listed = self.table.find(who, &self.scope, Listing::Resources, uri).is_some();
        // A server may read an odd spelling in its own way, so it only gets one that is allowed too.
        let sent = if is_listed || self.may_read(group, uri) { uri } else { &normal };
        self.may_read(group, &normal).then(|| (group.clone(), sent.to_owned()))
    }

    pub(super) fn may_read(&self, group: &Group, uri: &str) -> bool {
        let subject =
            Subject { server: &group.name, kind: Kind::Resource, name: uri, read_only: false };
        !group.hides_resource(uri) && self.principal.allows_subject(subject)
    }

    /// Why there is no such name: the caller may not know of it, or its server has never been up.
    pub(super) fn explain_miss(
        &self,
        listing: Listing,
        name: &str,
        record: &mut telemetry::Call,
    ) -> Failure {
        let mut groups = self.table.reached(&self.principal, &self.scope);
        let blank = groups.find(|group| {
            could_offer(group, &self.scope, name) && group.catalog(self.user()).is_none()
        });
        let hidden = self.table.find(&self.principal, &self.scope, listing, name);
        if let (None, Some(group)) = (hidden, blank)
            && let Some(error) = self.why_unavailable(group)
        {
            record.routed(&group.name, None);
            return error.into();
        }
        let home = (listing == Listing::Resources)
            .then(|| self.table.home_of(&self.principal, &self.scope, name));
        match (hidden.map(|index| &self.table.entries[index]), home.flatten()) {
            (Some(entry), _) => record.routed(&entry.server, Some(&entry.original)),
            (None, Some(group)) => record.routed(&group.name, None),
            (None, None) => return unknown(listing, name).into(),
        }
        Failure::Denied(unknown(listing, name))
    }

    fn why_unavailable(&self, group: &Group) -> Option<CallError> {
        let health = group.upstream(self.user())?.health();
        let why = match health.state {
            State::Starting => health.progress.unwrap_or_else(|| "it is still starting".into()),
            _ => health.last_error?,
        };
        Some(CallError::unsent(format!("server `{}`: {why}", group.name)))
    }
}

fn could_offer(group: &Group, scope: &Scope, name: &str) -> bool {
    let server = group.server.as_ref().filter(|server| server.disabled_reason().is_none());
    server.is_some_and(|server| {
        matches!(scope, Scope::Server(_))
            || !server.prefix.is_empty() && name.starts_with(&server.prefix)
    })
}

impl Gateway {
    /// Until a locked server has listed its tools, nobody knows whether one has changed.
    pub(super) async fn await_review(
        &self,
        caller: &mut Caller,
        server: &str,
    ) -> Result<(), Failure> {
        self.settle(
            caller,
            |group, _| if *group.name == *server { NAME_TIMEOUT } else { Duration::ZERO },
        )
        .await?;
        let Some(group) =
            caller.table.groups.get(server).filter(|group| group.is_from_lock(caller.user()))
        else {
            return Ok(());
        };
        let silent =
            || CallError::unsent(format!("server `{server}`: it has not listed its tools yet"));
        Err(caller.why_unavailable(group).unwrap_or_else(silent).into())
    }

    /// Gives a name that was not found the time to be discovered.
    pub(super) async fn await_name(
        &self,
        caller: &mut Caller,
        listing: Listing,
        name: &str,
    ) -> Result<(), RpcError> {
        let scope = caller.scope.clone();
        let is_named_by_server = matches!(listing, Listing::Tools | Listing::Prompts);
        self.settle(caller, |group, awaited| {
            let has_prefix = group.server.as_ref().is_some_and(|server| !server.prefix.is_empty());
            match (could_offer(group, &scope, name), awaited.is_first) {
                (true, true) => NAME_TIMEOUT,
                (false, _) if is_named_by_server && has_prefix => Duration::ZERO,
                (false, true) => super::LIST_TIMEOUT,
                (_, false) => REFRESH_TIMEOUT,
            }
        })
        .await
    }
}
