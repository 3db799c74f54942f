//! Where an instance's channels report what is not addressed to any one caller.

use std::sync::Arc;

use super::shared::ServerShared;
use super::staleness::Staleness;
use crate::protocol::Object;
use crate::upstream::catalog::{FetchEvent, Lister};
use crate::upstream::session::{Subscribers, UpdateRelay};
use crate::upstream::transport::EventSink;

pub struct InstanceEvents {
    shared: Arc<ServerShared>,
    /// `None` for the one instance that belongs to no caller.
    pub lister: Option<Lister>,
    pub staleness: Staleness,
    pub subscribers: Subscribers,
    pub updates: UpdateRelay,
}

impl InstanceEvents {
    pub fn new(shared: Arc<ServerShared>, lister: Option<Lister>, staleness: Staleness) -> Self {
        let updates = UpdateRelay::new(shared.job.server.clone());
        Self { shared, lister, staleness, subscribers: Subscribers::default(), updates }
    }
}

impl EventSink for InstanceEvents {
    fn lists_changed(&self) {
        if !self.staleness.is_flooding() {
            self.shared.catalogs.record_fetch(FetchEvent::Requested, self.lister.as_ref());
        }
        self.staleness.announce();
    }

    fn resource_updated(&self, params: Object) {
        self.updates.relay(&params, &self.subscribers);
    }

    fn log(&self, line: &str) {
        if self.shared.admit_line(line.len()) {
            self.shared.log(line);
        }
    }

    fn warn(&self, line: &str) {
        tracing::warn!(server = self.shared.name(), "{}", self.shared.mask_line(line));
    }
}
