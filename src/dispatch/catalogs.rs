//! Waiting for servers that have not listed their tools yet.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::caller::Caller;
use super::gateway::Gateway;
use crate::protocol::{Listing, RpcError};
use crate::table::{Group, Scope};
use crate::upstream::PendingCatalog;

// Each timeout counts from when the catalog was first asked for, so a slow server delays only the
// requests of its first seconds.

/// For a list of all servers. Some clients give up after 10 s.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// For a list of that one server.
const SINGLE_SERVER_TIMEOUT: Duration = Duration::from_secs(8);
/// For a call that needs to know whether the server has its name.
const NAME_TIMEOUT: Duration = Duration::from_secs(60);
/// For the handshake, so that it has the instructions of a server that is quick. Codex gives the
/// handshake and the list one second together.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_millis(400);
/// Where an older catalog can stand in.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(1500);

impl Gateway {
    /// Leaves `caller` on the newest table, once that has the upstreams that are their own.
    pub(super) async fn wait_for_upstreams(&self, caller: &mut Caller) -> Result<(), RpcError> {
        caller.refresh(&self.table)?;
        if caller.principal.awaits_upstreams {
            Box::pin(self.table.load_for(&caller.credential)).await;
            caller.refresh(&self.table)?;
        }
        Ok(())
    }

    /// Waits for the catalogs that are on their way, each for as long as `timeout` says, and leaves
    /// `caller` on the newest table.
    pub async fn wait_for_catalogs(
        &self,
        caller: &mut Caller,
        timeout: impl Fn(&Group, PendingCatalog) -> Duration,
    ) -> Result<(), RpcError> {
        self.wait_for_catalogs_of(caller, |_| true, timeout).await
    }

    /// The same for some servers. The others are not woken.
    async fn wait_for_catalogs_of(
        &self,
        caller: &mut Caller,
        is_wanted: impl Fn(&Group) -> bool,
        timeout: impl Fn(&Group, PendingCatalog) -> Duration,
    ) -> Result<(), RpcError> {
        self.wait_for_upstreams(caller).await?;
        let mut published = self.table.subscribe();
        let began = Instant::now();
        loop {
            caller.refresh(&self.table)?;
            let deadlines =
                caller.reachable_groups().filter(|group| is_wanted(group)).filter_map(|group| {
                    let pending = group.pending_catalog(caller.user(), began)?;
                    Some((pending.since.min(began) + timeout(group, pending), &group.name))
                });
            match deadlines.max() {
                Some((deadline, server)) if deadline > Instant::now() => {
                    tracing::debug!(
                        user = caller.user(),
                        server = &**server,
                        "waiting for a catalog"
                    );
                    timeout_at(deadline, published.changed()).await.ok();
                }
                _ => return Ok(()),
            }
        }
    }

    /// Waits only a moment, and only for a server of which nothing is known yet.
    pub(super) async fn wait_for_handshake(&self, caller: &mut Caller) -> Result<(), RpcError> {
        let timeout = |group: &Group, pending: PendingCatalog| {
            let is_unknown = pending.is_first && !has_lists_from_lock(group);
            if is_unknown { HANDSHAKE_TIMEOUT } else { Duration::ZERO }
        };
        self.wait_for_catalogs(caller, timeout).await
    }

    /// Waits as long as a client will wait for a list.
    pub async fn wait_for_lists(&self, caller: &mut Caller) -> Result<(), RpcError> {
        let first_timeout = match caller.scope {
            Scope::Server(_) => SINGLE_SERVER_TIMEOUT,
            Scope::All | Scope::Search => LIST_TIMEOUT,
        };
        let user = caller.user().map(String::from);
        let timeout = |group: &Group, pending: PendingCatalog| {
            if !pending.is_first {
                let is_remembered = group.starts_with_remembered_lists(user.as_deref());
                if is_remembered { Duration::ZERO } else { REFRESH_TIMEOUT }
            } else if has_lists_from_lock(group) {
                Duration::ZERO
            } else {
                first_timeout
            }
        };
        self.wait_for_catalogs(caller, timeout).await
    }

    /// Gives a name that was not found the time to be discovered.
    pub(super) async fn wait_for_name(
        &self,
        caller: &mut Caller,
        listing: Listing,
        name: &str,
    ) -> Result<(), RpcError> {
        let scope = caller.scope.clone();
        let names_have_prefixes = matches!(listing, Listing::Tools | Listing::Prompts);
        // A page calls its server's tools without their prefix.
        let may_be_bare = caller.has_apps
            && listing == Listing::Tools
            && !caller.reachable_groups().any(|group| is_named_by(group, &scope, name));
        let timeout = |group: &Group, pending: PendingCatalog| {
            let is_named = is_named_by(group, &scope, name);
            let has_prefix = group.server.as_ref().is_some_and(|server| !server.prefix.is_empty());
            if !is_named && names_have_prefixes && has_prefix && !(may_be_bare && pending.is_first)
            {
                // The name lacks this server's prefix, so it cannot turn up there.
                Duration::ZERO
            } else if !pending.is_first {
                REFRESH_TIMEOUT
            } else if is_named {
                NAME_TIMEOUT
            } else {
                LIST_TIMEOUT
            }
        };
        let is_named = |group: &Group| is_named_by(group, &scope, name);
        self.wait_for_catalogs_of(caller, is_named, &timeout).await?;
        if names_have_prefixes && caller.find(listing, name).is_some() {
            return Ok(());
        }
        let may_have_it = |group: &Group| {
            let has_prefix = group.server.as_ref().is_some_and(|server| !server.prefix.is_empty());
            !is_named(group) && (!names_have_prefixes || !has_prefix || may_be_bare)
        };
        self.wait_for_catalogs_of(caller, may_have_it, &timeout).await
    }

    /// Waits for one server's catalog, as a call to it must.
    pub(super) async fn wait_for_server(
        &self,
        caller: &mut Caller,
        server: &str,
    ) -> Result<(), RpcError> {
        self.wait_for_catalogs_of(caller, |group| *group.name == *server, |_, _| NAME_TIMEOUT).await
    }
}

/// Whether the route, or the prefix of `name`, points to this server.
pub fn is_named_by(group: &Group, scope: &Scope, name: &str) -> bool {
    let Some(server) = &group.server else { return false };
    let has_its_prefix = !server.prefix.is_empty() && name.starts_with(&server.prefix);
    server.disabled_reason().is_none() && (matches!(scope, Scope::Server(_)) || has_its_prefix)
}

/// The lockfile stands in for an MCP server's lists, but not for an OpenAPI document.
fn has_lists_from_lock(group: &Group) -> bool {
    let is_locked = group.server.as_ref().is_some_and(|server| server.pin.is_some());
    is_locked && group.upstreams().next().is_some()
}
