//! Reading the files again, and deciding what of them to believe.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::watch::Trigger;
use crate::config::{Desired, Faults, Inputs, Loader, MANAGED_FILE};
use crate::store::StateFolder;

/// The gap between the two reads that must agree.
const SETTLE: Duration = Duration::from_millis(15);
const MAX_READS: usize = 20;

pub struct Files {
    /// What the last load read, good or bad.
    seen: Arc<Inputs>,
    was_faulty: bool,
    state: StateFolder,
    managed: Option<Vec<u8>>,
}

pub struct News {
    /// With its warnings.
    pub apply: Option<(Desired, Arc<Inputs>, Faults)>,
    pub faults: Option<Faults>,
}

impl Files {
    pub fn new(seen: Arc<Inputs>, state: &StateFolder) -> Self {
        Self {
            seen,
            was_faulty: false,
            managed: state.read(MANAGED_FILE).ok().flatten(),
            state: state.clone(),
        }
    }

    pub fn seen(&self) -> &Inputs {
        &self.seen
    }

    /// `None` if nothing has changed, or if it has not stopped changing.
    pub async fn read(
        &mut self,
        trigger: Trigger,
        loader: &Loader,
        last_good: &Arc<Inputs>,
        is_being_written: impl Fn() -> bool,
    ) -> Option<News> {
        if self.seen.unchanged() {
            return None;
        }
        tracing::debug!(trigger = trigger.as_str(), "reading the files");
        if self.was_faulty && last_good.unchanged() {
            (self.seen, self.was_faulty) = (last_good.clone(), false);
            return Some(News { apply: None, faults: None });
        }
        let managed = self.state.read(MANAGED_FILE).ok().flatten();
        let has_new_managed = managed != self.managed;
        let over_last_good = || {
            let loaded = has_new_managed.then(|| loader.load_over(last_good))?;
            Some((loaded.result.ok()?, Arc::new(loaded.inputs), loaded.warnings))
        };
        self.managed = managed;
        for _ in 0..MAX_READS {
            let settled = sleep(SETTLE);
            let loaded = loader.load();
            settled.await;
            if is_being_written() {
                break;
            }
            if loaded.inputs.unchanged() {
                (self.seen, self.was_faulty) = (Arc::new(loaded.inputs), loaded.result.is_err());
                return Some(match loaded.result {
                    Ok(desired) => News {
                        apply: Some((desired, self.seen.clone(), loaded.warnings)),
                        faults: None,
                    },
                    // A typo in Git must not hold up a revocation.
                    Err(faults) => News { apply: over_last_good(), faults: Some(faults) },
                });
            }
        }
        over_last_good().map(|apply| News { apply: Some(apply), faults: None })
    }
}
