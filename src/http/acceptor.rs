//! Accepting connections, also when the process has run out of descriptors.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use tokio::time::{Instant, sleep};

use super::slot::{Slot, Slots};

const SPARE_DESCRIPTORS: usize = 4;
/// `accept` fails at once for as long as descriptors are short, so the loop would spin.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Acceptor {
    slots: Arc<Slots>,
    /// Closed one by one when there are no others, so that a health check is still answered.
    spares: Vec<File>,
    warned_at: Option<Instant>,
}

impl Acceptor {
    pub fn new(slots: Arc<Slots>) -> Self {
        let mut acceptor = Self { slots, spares: Vec::new(), warned_at: None };
        acceptor.open_spares();
        acceptor
    }

    /// The next connection that `accept` yields, once there is room for it.
    pub async fn next<C, F>(&mut self, accept: impl Fn() -> F) -> (C, Arc<Slot>)
    where
        F: Future<Output = io::Result<C>>,
    {
        loop {
            match accept().await {
                Ok(connection) => {
                    self.open_spares();
                    return (connection, self.slots.admit().await);
                }
                Err(error) => self.recover_from(error).await,
            }
        }
    }

    fn open_spares(&mut self) {
        while self.spares.len() < SPARE_DESCRIPTORS
            && let Ok(spare) = File::open("/dev/null")
        {
            self.spares.push(spare);
        }
        self.slots.set_out_of_descriptors(self.spares.len() < SPARE_DESCRIPTORS / 2);
    }

    async fn recover_from(&mut self, error: io::Error) {
        if self.warned_at.is_none_or(|warned_at| warned_at.elapsed() >= WARNING_INTERVAL) {
            tracing::warn!("cannot accept a connection: {error}");
            self.warned_at = Some(Instant::now());
        }
        if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
            self.slots.evict_strangers();
            if self.spares.pop().is_some() {
                return;
            }
        }
        sleep(RETRY_INTERVAL).await;
    }
}
