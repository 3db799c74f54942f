//! When an instance has gone unused for long enough to be stopped.

use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::audience::Audience;
use super::handle::Instance;
use super::status::Phase;

/// For a tenant instance whose server has no `idle_timeout`.
const TENANT_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// While an instance is leased, it is checked for idleness no more often than this.
const MIN_IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Waits until the instance has gone unused for its idle timeout, and marks it as asleep.
pub async fn until_idle(instance: &Instance) {
    let mut audience = instance.shared.audience.subscribe();
    let mut timeout = idle_timeout(instance, &audience.borrow_and_update());
    let mut counting_since = Instant::now();
    loop {
        tokio::select! {
            () = until_unused_for(instance, timeout, counting_since) => return,
            Ok(()) = audience.changed() => {}
        }
        let new_timeout = idle_timeout(instance, &audience.borrow_and_update());
        // A second user's arrival must not stop the first one's process on the spot.
        if new_timeout != timeout {
            (timeout, counting_since) = (new_timeout, Instant::now());
        }
    }
}

async fn until_unused_for(instance: &Instance, timeout: Option<Duration>, counting_since: Instant) {
    let Some(timeout) = timeout else { return pending().await };
    // `None` while the instance is leased.
    let idle_at = || Some(instance.unused_since()?.max(counting_since) + timeout);
    loop {
        let next_check = Instant::now() + timeout.max(MIN_IDLE_CHECK_INTERVAL);
        sleep_until(idle_at().unwrap_or(next_check)).await;
        // Checked under the status's lock, so that no call gets the connection in between.
        let fell_asleep = instance.status.send_if_modified(|status| {
            let is_idle = idle_at().is_some_and(|idle_at| idle_at <= Instant::now());
            if is_idle {
                status.phase = Phase::Asleep;
            }
            is_idle
        });
        if fell_asleep {
            return;
        }
    }
}

fn idle_timeout(instance: &Instance, audience: &Audience) -> Option<Duration> {
    let shared = &instance.shared;
    let configured = shared.job.launch.idle_timeout;
    let is_sole_users_process = match (audience, &instance.tenancy) {
        (Audience::One(owner), Some(tenancy)) => {
            shared.has_process_per_user && *owner == tenancy.owner
        }
        _ => false,
    };
    if instance.is_catalog_only() {
        Some(Duration::ZERO)
    } else if instance.is_primary() || is_sole_users_process {
        configured
    } else {
        Some(configured.unwrap_or(TENANT_IDLE_TIMEOUT))
    }
}
