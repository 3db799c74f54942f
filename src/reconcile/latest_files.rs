//! Which files are the fleet's latest. A replica that starts on a fault may fall back on no others,
//! since older ones could bring back what has been revoked.

use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::state::{Change, Record, Records, State};

const ID: &str = "latest";
const MAX_HASHES: usize = 100;

pub struct LatestFiles {
    state: State,
    records: Records<History>,
    /// The hash of what this replica applied last.
    own: Option<String>,
}

/// The hashes of the files that replicas have applied, the latest first.
#[derive(Serialize, Deserialize)]
struct History {
    hashes: Vec<String>,
}

impl Record for History {
    const KIND: &str = "files";

    fn id(&self) -> String {
        ID.into()
    }

    fn expires(&self) -> Option<Timestamp> {
        None
    }
}

impl LatestFiles {
    pub fn new(state: &State) -> Self {
        Self { state: state.clone(), records: state.records(), own: None }
    }

    /// False also if Valkey has not said.
    pub fn is_latest(&self, hash: &str) -> bool {
        self.records.get(ID).is_some_and(|it| it.hashes.first().is_some_and(|first| first == hash))
    }

    /// Blocks.
    pub fn note(&mut self, hash: &str) -> io::Result<()> {
        let (own, new) = (self.own.clone(), hash.to_owned());
        let decide = move |history: Option<Arc<History>>| {
            let mut hashes = history.map(|it| it.hashes.clone()).unwrap_or_default();
            // Known files are a revert if this replica comes from the latest. Otherwise it lags.
            let is_revert = own.as_ref() == hashes.first() && own.as_ref() != Some(&new);
            if hashes.contains(&new) && !is_revert {
                return (Change::Keep, ());
            }
            hashes.insert(0, new.clone());
            hashes.truncate(MAX_HASHES);
            (Change::put(History { hashes }), ())
        };
        if self.state.wait_for(self.records.update(ID, decide)).is_err() {
            // A Valkey that is full still deletes, and then no replica falls back.
            return self.state.wait_for(self.records.remove(ID));
        }
        self.own = Some(hash.into());
        Ok(())
    }
}
