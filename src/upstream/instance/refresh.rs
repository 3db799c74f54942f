//! Keeping the catalog of a running instance up to date.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::handle::{Instance, Purpose};
use super::lease::Lease;
use crate::capacity::{Charge, Holder, Share};
use crate::config::Isolation;
use crate::outbound::Client;
use crate::protocol::{CallError, Culprit, ErrorKind};
use crate::upstream::catalog::{Catalog, CatalogFetcher, FetchEvent};
use crate::upstream::session::Connection;
use crate::util::Backoff;

/// However often a server announces changes, fetches are at least this far apart.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(20);
/// The backoff for a server that floods.
const FIRST_FLOOD_DELAY: Duration = Duration::from_secs(1);
const MAX_FLOOD_DELAY: Duration = Duration::from_secs(10);
/// The files give each user their copy of a server that runs with their credential. So this much
/// of what it lists counts as part of the table, and not against their share.
const UNCHARGED_BYTES: usize = 1 << 20;

/// No running primary keeps watch for a user's own process, and what it lists may depend on that
/// user's volumes.
fn fetches_unasked(instance: &Instance) -> bool {
    instance.is_primary() || instance.shared.has_process_per_user
}

/// Fetches the catalog for as long as one connection lasts.
pub struct CatalogRefresh {
    instance: Arc<Instance>,
    fetcher: CatalogFetcher,
    /// Keeps a primary from falling asleep while the shared catalog lacks the tools or an answer.
    lease: Option<Lease>,
}

impl CatalogRefresh {
    /// Waits for the tools, and only briefly for the other lists.
    pub async fn start(
        instance: &Arc<Instance>,
        connection: &Arc<Connection>,
    ) -> Result<Self, CallError> {
        let shared = &instance.shared;
        let holder = instance.holder().unwrap_or_else(|| Holder::Server(shared.job.server.clone()));
        let share = shared.context.capacity.memory.share(holder);
        let fetcher = CatalogFetcher::new(connection.clone(), share, fetches_unasked(instance));
        let mut refresh = Self { instance: instance.clone(), fetcher, lease: None };

        let lister = instance.events.lister.as_ref();
        // What it listed before a restart may be gone.
        let may_be_outdated = instance.has_been_ready()
            && lister.is_some_and(|lister| shared.catalogs.has_own_catalog(&lister.user));
        if fetches_unasked(instance) || may_be_outdated {
            refresh.fetch_first(connection).await?;
        }
        Ok(refresh)
    }

    async fn fetch_first(&mut self, connection: &Connection) -> Result<(), CallError> {
        let instance = &self.instance.clone();
        instance.record_fetch(FetchEvent::Requested);
        instance.record_fetch(FetchEvent::Began);
        if let Err(error) = connection.gateways.refuse_own("it is this gateway itself") {
            return self.forget_catalog(error).await;
        }
        self.fetcher.begin_round(true);
        self.fetcher.finish_round().await;
        if let Some(mut error) = self.fetcher.tools_failure()
            && !connection.is_closed()
            && !self.can_serve_without_tools(connection)
        {
            // The gateway gives up on the process, whose exit must then not be taken for the cause.
            if instance.shared.speaks_stdio() {
                error.culprit = Culprit::Gateway;
            }
            return Err(error);
        }
        let is_own = self.publish().await?;
        instance.record_fetch(FetchEvent::Ended);
        if instance.is_primary() && self.lacks_a_list() {
            self.lease = Some(Lease::new(instance, Purpose::Subscription));
        }
        // The server's program or files may have changed for everybody since the primary last ran.
        if let Some(tenancy) = &instance.tenancy
            && is_own
            && instance.shared.has_process_per_user
        {
            tenancy.primary.wake();
        }
        Ok(())
    }

    /// New settings that lose the tools do not count as working, so the old tools stay listed.
    fn can_serve_without_tools(&self, connection: &Connection) -> bool {
        self.fetcher.has_new_entries()
            && !self.instance.shared.catalogs.has_inherited_tools()
            && !connection.client.as_ref().is_some_and(Client::needs_login)
    }

    fn lacks_a_list(&self) -> bool {
        self.fetcher.has_unanswered_list() || self.fetcher.tools_failure().is_some()
    }

    /// Returns only if the server turns out to lead back to this gateway.
    pub async fn keep_fresh(&mut self) -> CallError {
        let instance = &self.instance.clone();
        let shared = &instance.shared;
        let staleness = &instance.events.staleness;
        let mut backoff = Backoff::new(FIRST_FLOOD_DELAY, MAX_FLOOD_DELAY);
        loop {
            let mut was_announced = tokio::select! {
                () = staleness.until_stale() => true,
                () = self.fetcher.until_next_round() => false,
            };
            if staleness.is_flooding() {
                tracing::debug!(server = shared.name(), %instance, "its lists change too often");
                instance.record_fetch(FetchEvent::GivenUp);
                let deadline = Instant::now() + backoff.next_delay();
                self.fetcher.receive_during(staleness.wait_out_flood(deadline)).await;
            } else {
                backoff.reset();
            }
            was_announced |= staleness.take_stale();
            tracing::debug!(server = shared.name(), %instance, was_announced, "refreshing the catalog");
            // Only a round that fetches every list may end a caller's wait for an announced change.
            if was_announced {
                instance.record_fetch(FetchEvent::Began);
            }
            let outcome = staleness.count_fetch(self.refresh(was_announced)).await;
            instance.record_fetch(FetchEvent::Ended);
            match outcome {
                Ok(is_own) => {
                    // On HTTP all sessions reach the same server, so the change may be everybody's.
                    if let Some(tenancy) = &instance.tenancy
                        && was_announced
                        && !shared.speaks_stdio()
                        && (is_own || lists_for_all(instance))
                    {
                        tenancy.primary.events.staleness.suspect();
                    }
                }
                Err(error) if error.kind == ErrorKind::Loop => return error,
                Err(error) => shared.log(&format!("kept its old lists, because {error}")),
            }
            if !self.lacks_a_list() {
                self.lease = None;
            }
            sleep(MIN_REFRESH_INTERVAL).await;
        }
    }

    async fn refresh(&mut self, fetches_all: bool) -> Result<bool, CallError> {
        self.fetcher.begin_round(fetches_all);
        if self.fetcher.are_tools_holding_up_others().await {
            self.publish().await?;
            self.instance.wake_reconciler();
        }
        self.fetcher.finish_round().await;
        self.publish().await
    }

    /// Records what has come. Returns whether the catalog is the instance's own, unlike the shared.
    async fn publish(&mut self) -> Result<bool, CallError> {
        let instance = &self.instance;
        let shared = &instance.shared;
        // The cache may be locked for as long as another instance's large catalog takes.
        shared.before_catalog_change(0).await;
        let previous = shared.catalogs.last_listed(instance.events.lister.as_ref());
        match self.fetcher.catalog(previous).await {
            Ok((mut catalog, charge)) => {
                shared.before_catalog_change(charge.amount()).await;
                shared.has_app.fetch_or(self.fetcher.has_seen_app(), Relaxed);
                if self.fetcher.lacks_apps()
                    && let Some(whole) = shared.catalogs.last_listed(None)
                {
                    catalog.add_tools_with_apps(&whole);
                }
                Ok(record_catalog(instance, catalog, charge))
            }
            Err(error) if error.kind == ErrorKind::Loop => self.forget_catalog(error).await,
            Err(error) => Err(error),
        }
    }

    /// For a server that leads back to this gateway, from which its earlier lists may have come too.
    async fn forget_catalog<T>(&self, error: CallError) -> Result<T, CallError> {
        self.instance.shared.before_catalog_change(0).await;
        record_catalog(&self.instance, Catalog::default(), Share::unlimited().empty_charge());
        self.instance.record_fetch(FetchEvent::Ended);
        Err(error)
    }
}

fn record_catalog(instance: &Instance, catalog: Catalog, mut charge: Charge) -> bool {
    let shared = &instance.shared;
    // While this is locked, a stand-in stays one.
    let _audience = shared.audience.borrow();
    match &instance.events.lister {
        // Its user may have another instance by now.
        Some(_) if instance.is_retired() => false,
        Some(lister) if !lists_for_all(instance) => {
            shared.catalogs.set_own(lister, catalog, charge)
        }
        _ => {
            charge.resize(charge.amount().saturating_sub(UNCHARGED_BYTES)).ok();
            shared.catalogs.set_shared(catalog, shared.user.is_some().then_some(charge));
            false
        }
    }
}

/// Whether what it lists is the shared catalog.
fn lists_for_all(instance: &Instance) -> bool {
    let shared = &instance.shared;
    let is_nameless = instance.tenancy.as_ref().is_some_and(|tenancy| tenancy.owner.user.is_none());
    let isolates_sessions = shared.job.launch.isolation == Isolation::Session;
    instance.is_primary() || (is_nameless && shared.has_one_user() && !isolates_sessions)
}
