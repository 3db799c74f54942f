//! Keeping the catalog of a running instance up to date.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use super::handle::{Instance, Tenancy};
use crate::protocol::CallError;
use crate::upstream::catalog::{Catalog, fetch_catalog};
use crate::upstream::session::Connection;

/// How often the primary fetches the catalog unasked, since some servers announce no changes.
const POLL_INTERVAL: Duration = Duration::from_secs(5 * 60);
/// However often a server announces changes, fetches are at least this far apart.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(20);

pub async fn keep_catalog_fresh(instance: &Instance, connection: &Connection) -> Infallible {
    let shared = &instance.shared;
    loop {
        let stale = instance.events.catalog_stale.notified();
        let was_announced = timeout(POLL_INTERVAL, stale).await.is_ok();
        if !was_announced && !instance.is_primary() {
            continue;
        }
        tracing::debug!(server = shared.name(), %instance, was_announced, "refreshing the catalog");
        if let Err(error) = refresh_catalog(instance, connection).await {
            shared.log(&format!("kept its old lists, because {error}"));
            shared.catalogs.fetch_ended();
            shared.wake_reconciler();
        }
        sleep(MIN_REFRESH_INTERVAL).await;
    }
}

pub async fn refresh_catalog(
    instance: &Instance,
    connection: &Connection,
) -> Result<(), CallError> {
    let shared = &instance.shared;
    record_catalog(instance, fetch_catalog(connection).await?);
    let stale = &instance.events.catalog_stale;
    let changed_during_fetch = stale.notified().now_or_never().is_some();
    if changed_during_fetch {
        // Looking has used the notification up, so it is put back for the next fetch.
        stale.notify_one();
    } else {
        shared.catalogs.fetch_ended();
    }
    shared.wake_reconciler();
    Ok(())
}

fn record_catalog(instance: &Instance, catalog: Catalog) {
    let shared = &instance.shared;
    // While this is locked, a stand-in stays one.
    let _audience = shared.audience.borrow();
    match &instance.tenancy {
        Some(Tenancy { owner, primary }) if !instance.is_primary() => {
            if let Some(user) = &owner.user {
                shared.catalogs.set_for_user(user, owner.account, catalog);
            } else if shared.has_one_user() {
                shared.catalogs.set_shared(catalog);
            }
            // On HTTP all sessions reach the same server, so the change may be everybody's.
            primary.events.catalog_stale.notify_one();
        }
        _ => shared.catalogs.set_shared(catalog),
    }
}
