//! A lock that one process of the fleet holds at a time, and that ends by itself if that dies.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::Script;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::mirror::Mirror;
use crate::util::{hex, random_bytes};

/// Takes or prolongs the lock, or with a lifetime of 0 gives it up. Returns whether it could.
///
/// A Valkey that is full refuses the `SET`, as it would the holder's work.
static HOLD: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local holder = redis.call('GET', KEYS[1])
        if holder == ARGV[1] then return redis.call('EXPIRE', KEYS[1], ARGV[2]) end
        if holder or ARGV[2] == '0' then return 0 end
        redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
        return 1",
    )
});

const LIFETIME: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Lease {
    mirror: Arc<Mirror>,
    key: String,
    /// The same each time. A holder that was cut off, and so could neither save its work nor give the
    /// lock up, gets it back before anybody else.
    holder: String,
    /// Held from taking the lock until it has been given up.
    local: Arc<Mutex<()>>,
    has_unsaved_work: Arc<AtomicBool>,
}

impl Lease {
    pub fn new(mirror: &Arc<Mirror>, name: &str) -> Self {
        Self {
            mirror: mirror.clone(),
            key: mirror.link.key(&format!("lock:{name}")),
            holder: hex(&random_bytes::<16>()),
            local: Arc::default(),
            has_unsaved_work: Arc::default(),
        }
    }

    /// Waits for the lock, which is held until the result is dropped.
    pub async fn take(&self) -> io::Result<DropGuard> {
        let local = self.local.clone().lock_owned().await;
        while !self.hold_for(LIFETIME).await? {
            sleep(POLL_INTERVAL).await;
        }
        let dropped = CancellationToken::new();
        self.mirror.runtime.spawn(self.clone().keep_until(dropped.clone(), local));
        Ok(dropped.drop_guard())
    }

    /// While there is some, the lock is not given up. It lasts as long as the holder keeps taking it
    /// again, to try to save.
    pub fn set_unsaved_work(&self, has_some: bool) {
        self.has_unsaved_work.store(has_some, SeqCst);
    }

    async fn keep_until(self, dropped: CancellationToken, _local: OwnedMutexGuard<()>) {
        while timeout(RENEWAL_INTERVAL, dropped.cancelled()).await.is_err() {
            self.hold_for(LIFETIME).await.ok();
        }
        if !self.has_unsaved_work.load(SeqCst) {
            self.hold_for(Duration::ZERO).await.ok();
        }
    }

    async fn hold_for(&self, lifetime: Duration) -> io::Result<bool> {
        let link = &self.mirror.link;
        let mut script = HOLD.key(&self.key);
        script.arg((&self.holder, lifetime.as_secs()));
        link.run(&*link.connections()?, &script).await
    }
}
