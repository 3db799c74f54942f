//! The connections to Valkey, and whether it is well.
//!
//! A script is sent once. After a timeout nobody knows whether it ran, so it is never repeated. The
//! first failure drops the connections, and everything then fails at once until they are made anew.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use redis::{FromRedisValue, ScriptInvocation};
use tokio::time::{Instant, timeout};

use super::endpoint::{Connection, Endpoint};
use crate::util::{hex, random_bytes};

/// So that whatever needs Valkey fails within a second.
pub const TIMEOUT: Duration = Duration::from_millis(800);
/// One call may need several round trips, so a run of longer ones shares one `TIMEOUT`.
const SLOW: Duration = Duration::from_millis(200);
const TOO_SLOW: &str = "it is too slow";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Link {
    /// Every key starts with it.
    pub prefix: String,
    endpoint: ArcSwap<Endpoint>,
    connections: ArcSwapOption<Connections>,
    /// The last failure, until the mirror is in step again.
    error: ArcSwapOption<String>,
    failures: AtomicU64,
    /// The time that round trips have taken since the last one that was not `SLOW`.
    slow_time: Mutex<Duration>,
}

pub struct Connections {
    /// Random, so it differs after each restart of Valkey.
    pub id: String,
    main: Connection,
    /// For results, which may be large and must hold up nothing else.
    bulk: Connection,
}

#[derive(Debug, thiserror::Error)]
#[error("the shared state (Valkey) is unavailable: {0}")]
struct Unavailable(String);

pub fn unavailable(cause: impl Display) -> io::Error {
    io::Error::new(ErrorKind::NotConnected, Unavailable(cause.to_string()))
}

/// Whether an error is Valkey's, and not the state folder's.
pub fn is_unavailable(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Unavailable>())
}

impl Link {
    pub fn new(endpoint: Endpoint, prefix: &str) -> Self {
        Self {
            prefix: format!("{prefix}:"),
            endpoint: ArcSwap::from_pointee(endpoint),
            connections: ArcSwapOption::empty(),
            error: ArcSwapOption::empty(),
            failures: AtomicU64::new(0),
            slow_time: Mutex::default(),
        }
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn address(&self) -> String {
        self.endpoint.load().address()
    }

    pub fn error(&self) -> Option<String> {
        self.error.load().as_deref().cloned().or_else(|| self.is_slow().then(|| TOO_SLOW.into()))
    }

    pub fn is_well(&self) -> bool {
        self.error.load().is_none() && !self.is_slow()
    }

    fn is_slow(&self) -> bool {
        *self.slow_time.lock() >= TIMEOUT
    }

    /// Bounds a request's wait for what needs Valkey, by what is left of `TIMEOUT`.
    pub async fn wait_for<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        let left = TIMEOUT.saturating_sub(*self.slow_time.lock());
        timeout(left.max(SLOW), work).await.map_err(|_| unavailable(TOO_SLOW))
    }

    fn note_round_trip(&self, time: Duration) {
        let mut slow_time = self.slow_time.lock();
        *slow_time = if time < SLOW { Duration::ZERO } else { *slow_time + time };
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// Goes on over the old connections until the new ones stand, or have failed.
    pub async fn move_to(&self, endpoint: Endpoint) {
        self.endpoint.store(Arc::new(endpoint));
        self.connect().await.ok();
    }

    pub async fn connect_if_needed(&self) -> io::Result<()> {
        if self.connections.load().is_some() { Ok(()) } else { self.connect().await }
    }

    async fn connect(&self) -> io::Result<()> {
        let endpoint = self.endpoint.load_full();
        let both = async { tokio::try_join!(endpoint.connect(), endpoint.connect()) };
        let (main, bulk) = match timeout(CONNECT_TIMEOUT, both).await {
            Ok(connected) => connected.map_err(|error| self.fail(error))?,
            Err(_) => return Err(self.fail("connecting timed out")),
        };
        let id = hex(&random_bytes::<8>());
        self.connections.store(Some(Arc::new(Connections { id, main, bulk })));
        Ok(())
    }

    pub fn connections(&self) -> io::Result<Arc<Connections>> {
        let cause = || self.error().unwrap_or_else(|| "it is not connected".into());
        self.connections.load_full().ok_or_else(|| unavailable(cause()))
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        connections: &Connections,
        script: &ScriptInvocation<'_>,
    ) -> io::Result<T> {
        let sent_at = Instant::now();
        match timeout(TIMEOUT, script.invoke_async(&mut connections.main.commands.clone())).await {
            Ok(Ok(answer)) => {
                self.note_round_trip(sent_at.elapsed());
                Ok(answer)
            }
            // The script's own refusal.
            Ok(Err(error)) if error.code() == Some("REMORA") => {
                Err(self.fail(error.detail().unwrap_or_default()))
            }
            // It still reads and deletes, so revocations go on.
            Ok(Err(error)) if error.code() == Some("OOM") => {
                self.failures.fetch_add(1, Relaxed);
                Err(unavailable("it is out of memory"))
            }
            Ok(Err(error)) => Err(self.fail(error)),
            Err(_) => Err(self.fail(format!("it did not answer in {} ms", TIMEOUT.as_millis()))),
        }
    }

    /// A timeout here may be the size's fault, and so leaves the link as it is.
    pub async fn run_bulk<T: FromRedisValue>(
        &self,
        script: &ScriptInvocation<'_>,
    ) -> io::Result<T> {
        let mut commands = self.connections()?.bulk.commands.clone();
        let answer = match timeout(TIMEOUT, script.invoke_async(&mut commands)).await {
            Ok(Err(error)) if error.is_unrecoverable_error() => return Err(self.fail(error)),
            Ok(answer) => answer.map_err(unavailable),
            Err(_) => Err(unavailable("it did not answer in time")),
        };
        answer.inspect_err(|_| {
            self.failures.fetch_add(1, Relaxed);
        })
    }

    /// Keeps the connection for results from being closed as idle, and finds out if it has been.
    pub async fn ping_bulk(&self) {
        let Ok(connections) = self.connections() else { return };
        let mut commands = connections.bulk.commands.clone();
        let pinged = timeout(CONNECT_TIMEOUT, redis::cmd("PING").exec_async(&mut commands)).await;
        if self.is_well() && !matches!(pinged, Ok(Ok(()))) {
            self.connect().await.ok();
        }
    }

    /// Drops the connections, and returns the error.
    pub fn fail(&self, cause: impl Display) -> io::Error {
        let cause = format!("{cause:#}");
        self.connections.store(None);
        self.failures.fetch_add(1, Relaxed);
        let error = unavailable(&cause);
        if self.error.swap(Some(Arc::new(cause))).is_none() {
            tracing::warn!(address = self.address(), "{error}");
        }
        error
    }

    pub fn note_success(&self) {
        if !self.is_well() && self.error.swap(None).is_some() {
            tracing::info!("the shared state is available again");
        }
    }
}
