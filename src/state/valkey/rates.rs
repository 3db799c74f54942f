//! Counting calls in Valkey. All that arrive during one round trip share the next.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::Script;
use tokio::sync::{mpsc, oneshot};

use super::link::TIMEOUT;
use super::mirror::Mirror;
use crate::policy::RateLimiter;

static COUNT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("rates.lua")));

/// Any more are counted locally.
const MAX_QUEUED: usize = 65_536;
const MAX_BATCH: usize = 1024;

/// `None` is a key too.
pub type RateKey = Option<Arc<str>>;
type Verdict = oneshot::Sender<Result<(), Duration>>;

pub struct SharedRates {
    mirror: Arc<Mirror>,
    queue: mpsc::Sender<(Limit, Verdict)>,
}

#[derive(PartialEq, Eq, Hash)]
struct Limit {
    key: RateKey,
    calls: NonZeroU32,
    period: Duration,
}

struct Counter {
    mirror: Arc<Mirror>,
    name: &'static str,
    /// Follows the fleet's count, so that it can go on from there by itself.
    local: Arc<RateLimiter<RateKey>>,
}

impl SharedRates {
    pub fn start(
        mirror: &Arc<Mirror>,
        name: &'static str,
        local: Arc<RateLimiter<RateKey>>,
    ) -> Self {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        mirror.runtime.spawn(Counter { mirror: mirror.clone(), name, local }.run(queued));
        Self { mirror: mirror.clone(), queue }
    }

    /// `None` if Valkey has not said.
    pub async fn take(
        &self,
        key: RateKey,
        calls: NonZeroU32,
        period: Duration,
    ) -> Option<Result<(), Duration>> {
        if !self.mirror.link.is_well() {
            return None;
        }
        let (verdict, decided) = oneshot::channel();
        self.queue.try_send((Limit { key, calls, period }, verdict)).ok()?;
        self.mirror.link.wait_for(decided).await.ok()?.ok()
    }
}

impl Counter {
    async fn run(self, mut queued: mpsc::Receiver<(Limit, Verdict)>) {
        let mut batch = Vec::new();
        while queued.recv_many(&mut batch, MAX_BATCH).await > 0 {
            let mut by_limit = HashMap::<_, Vec<_>>::new();
            for (limit, verdict) in batch.drain(..) {
                by_limit.entry(limit).or_default().push(verdict);
            }
            // On an error the verdicts are dropped.
            self.count(by_limit.into_iter().collect()).await.ok();
        }
    }

    async fn count(&self, limits: Vec<(Limit, Vec<Verdict>)>) -> io::Result<()> {
        let link = &self.mirror.link;
        let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let mut script = COUNT.prepare_invoke();
        for (Limit { key, calls, period }, verdicts) in &limits {
            // Less the time on the way, which would otherwise be added with each round trip.
            let known = self.local.time_to_refill(key).saturating_sub(2 * TIMEOUT);
            script.key(link.key(&format!("{}:{}", self.name, key.as_deref().unwrap_or_default())));
            script.arg((
                verdicts.len(),
                micros(*period / calls.get()),
                micros(*period),
                micros(known),
            ));
        }
        let counted: Vec<(usize, u64)> = link.run(&*link.connections()?, &script).await?;
        for ((limit, verdicts), (allowed, to_refill)) in limits.into_iter().zip(counted) {
            let to_refill = Duration::from_micros(to_refill);
            let wait = (to_refill + limit.period / limit.calls.get()).saturating_sub(limit.period);
            self.local.set_time_to_refill(limit.key, to_refill);
            for (index, verdict) in verdicts.into_iter().enumerate() {
                verdict.send(if index < allowed { Ok(()) } else { Err(wait) }).ok();
            }
        }
        Ok(())
    }
}
