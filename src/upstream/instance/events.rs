//! Where an instance's channels report what is not addressed to any one caller.

use std::sync::Arc;

use tokio::sync::Notify;

use super::shared::ServerShared;
use crate::protocol::Object;
use crate::upstream::session::Subscribers;
use crate::upstream::transport::EventSink;

pub struct InstanceEvents {
    shared: Arc<ServerShared>,
    /// Notified when the catalog needs fetching again.
    pub catalog_stale: Notify,
    pub subscribers: Subscribers,
}

impl InstanceEvents {
    pub fn new(shared: Arc<ServerShared>) -> Self {
        Self { shared, catalog_stale: Notify::new(), subscribers: Subscribers::default() }
    }
}

impl EventSink for InstanceEvents {
    fn lists_changed(&self) {
        self.shared.catalogs.fetch_requested();
        self.catalog_stale.notify_one();
    }

    fn resource_updated(&self, params: Object) {
        self.subscribers.deliver(params);
    }

    fn log(&self, line: &str) {
        self.shared.log(line);
    }

    fn warn(&self, line: &str) {
        tracing::warn!(server = self.shared.name(), "{}", self.shared.mask_line(line));
    }
}
