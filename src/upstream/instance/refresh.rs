//! Keeping the catalog of a running instance up to date.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::handle::Instance;
use crate::capacity::{Charge, Holder};
use crate::config::Isolation;
use crate::protocol::{CallError, ErrorKind};
use crate::upstream::catalog::{Catalog, FetchEvent, fetch_catalog};
use crate::upstream::session::Connection;
use crate::util::Backoff;

/// How often the catalog is fetched unasked, since some servers announce no changes.
const POLL_INTERVAL: Duration = Duration::from_secs(5 * 60);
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

pub async fn fetch_catalog_at_start(
    instance: &Instance,
    connection: &Connection,
) -> Result<(), CallError> {
    let lister = instance.events.lister.as_ref();
    // What it listed before a restart may be gone.
    let may_be_outdated = instance.has_been_ready()
        && lister.is_some_and(|lister| instance.shared.catalogs.has_own_catalog(&lister.user));
    if !fetches_unasked(instance) && !may_be_outdated {
        return Ok(());
    }
    instance.record_fetch(FetchEvent::Requested);
    let is_own = refresh(instance, connection).await?;
    // The server's program or files may have changed for everybody since the primary last ran.
    if let Some(tenancy) = &instance.tenancy
        && is_own
        && instance.shared.has_process_per_user
    {
        tenancy.primary.wake();
    }
    Ok(())
}

/// Returns only if the server turns out to lead back to this gateway.
pub async fn keep_catalog_fresh(instance: &Instance, connection: &Connection) -> CallError {
    let shared = &instance.shared;
    let staleness = &instance.events.staleness;
    let mut backoff = Backoff::new(FIRST_FLOOD_DELAY, MAX_FLOOD_DELAY);
    loop {
        let was_announced = timeout(POLL_INTERVAL, staleness.until_stale()).await.is_ok();
        if !was_announced && !fetches_unasked(instance) {
            continue;
        }
        if staleness.is_flooding() {
            tracing::debug!(server = shared.name(), %instance, "its lists change too often");
            instance.record_fetch(FetchEvent::GivenUp);
            staleness.wait_out_flood(Instant::now() + backoff.next_delay()).await;
        } else {
            backoff.reset();
        }
        tracing::debug!(server = shared.name(), %instance, was_announced, "refreshing the catalog");
        match staleness.count_fetch(refresh(instance, connection)).await {
            Ok(is_own) => {
                // On HTTP all sessions reach the same server, so the change may be everybody's.
                if let Some(tenancy) = &instance.tenancy
                    && !shared.speaks_stdio()
                    && (is_own || lists_for_all(instance))
                {
                    tenancy.primary.events.staleness.suspect();
                }
            }
            Err(error) if error.kind == ErrorKind::Loop => return error,
            Err(error) => {
                shared.log(&format!("kept its old lists, because {error}"));
                instance.record_fetch(FetchEvent::Ended);
            }
        }
        sleep(MIN_REFRESH_INTERVAL).await;
    }
}

/// Fetches and records the catalog. Returns whether it is the instance's own, unlike the shared.
async fn refresh(instance: &Instance, connection: &Connection) -> Result<bool, CallError> {
    let shared = &instance.shared;
    let holder = instance.holder().unwrap_or_else(|| Holder::Server(shared.job.server.clone()));
    let share = shared.context.capacity.memory.share(holder);
    instance.record_fetch(FetchEvent::Began);
    let (catalog, charge, outcome) = match fetch_catalog(connection, &share).await {
        Ok((catalog, charge)) => (catalog, charge, Ok(())),
        // What it has listed before may have come from this gateway too.
        Err(error) if error.kind == ErrorKind::Loop => {
            (Catalog::default(), share.empty_charge(), Err(error))
        }
        Err(error) => return Err(error),
    };
    shared.before_catalog_change(charge.amount()).await;
    let is_own = record_catalog(instance, catalog, charge);
    instance.record_fetch(FetchEvent::Ended);
    outcome.map(|()| is_own)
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
