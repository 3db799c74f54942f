//! Keeping the catalog of a running instance up to date.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::handle::{Instance, Tenancy};
use super::status::Phase;
use crate::protocol::CallError;
use crate::upstream::catalog::{Catalog, fetch_catalog};
use crate::upstream::session::Connection;

/// How often the catalog is fetched unasked, since some servers announce no changes.
const POLL_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// However often a server announces changes, fetches are at least this far apart.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(20);

/// No running primary keeps watch for a user's own process, and what it lists may depend on that
/// user's volumes.
fn fetches_unasked(instance: &Instance) -> bool {
    instance.is_primary() || instance.shared.has_process_per_user
}

pub async fn fetch_catalog_at_start(
    instance: &Instance,
    connection: &Connection,
) -> Result<(), CallError> {
    if !fetches_unasked(instance) {
        return Ok(());
    }
    let catalog = fetch_catalog(connection).await?;
    let is_unlike_shared = !instance.shared.catalogs.is_shared(&catalog);
    finish_fetch(instance, catalog);
    // The server's program or files may have changed for everybody since the primary last ran.
    if let Some(tenancy) = &instance.tenancy
        && is_unlike_shared
        && !instance.is_primary()
    {
        tenancy.primary.wake();
    }
    Ok(())
}

pub async fn keep_catalog_fresh(instance: &Instance, connection: &Connection) -> Infallible {
    let shared = &instance.shared;
    loop {
        let stale = instance.events.catalog_stale.notified();
        let was_announced = timeout(POLL_INTERVAL, stale).await.is_ok();
        if !was_announced && !fetches_unasked(instance) {
            continue;
        }
        tracing::debug!(server = shared.name(), %instance, was_announced, "refreshing the catalog");
        match fetch_catalog(connection).await {
            Ok(catalog) => finish_fetch(instance, catalog),
            Err(error) => {
                shared.log(&format!("kept its old lists, because {error}"));
                release_waiting_callers(instance);
                shared.wake_reconciler();
            }
        }
        sleep(MIN_REFRESH_INTERVAL).await;
    }
}

fn finish_fetch(instance: &Instance, catalog: Catalog) {
    record_catalog(instance, catalog);
    let stale = &instance.events.catalog_stale;
    let changed_during_fetch = stale.notified().now_or_never().is_some();
    if changed_during_fetch {
        // Looking has used the notification up, so it is put back for the next fetch.
        stale.notify_one();
    } else {
        release_waiting_callers(instance);
    }
    instance.shared.wake_reconciler();
}

/// While the primary starts, the other users are waiting for its catalog and not for a tenant's.
fn release_waiting_callers(instance: &Instance) {
    let primary = instance.tenancy.as_ref().map(|tenancy| &tenancy.primary);
    if !primary.is_some_and(|primary| matches!(primary.status.borrow().phase, Phase::Starting)) {
        instance.shared.catalogs.fetch_ended();
    }
}

fn record_catalog(instance: &Instance, catalog: Catalog) {
    let shared = &instance.shared;
    // While this is locked, a stand-in stays one.
    let _audience = shared.audience.borrow();
    match &instance.tenancy {
        Some(Tenancy { owner, primary }) if !instance.is_primary() => {
            if owner.user.is_none() && shared.has_one_user() {
                shared.catalogs.set_shared(catalog);
            } else {
                shared.catalogs.set_for_user(&owner.catalog_name(), owner.account, catalog);
            }
            // On HTTP all sessions reach the same server, so the change may be everybody's.
            if !shared.speaks_stdio() {
                primary.events.catalog_stale.notify_one();
            }
        }
        _ => shared.catalogs.set_shared(catalog),
    }
}
