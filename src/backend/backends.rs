//! The reconciler's view of this folder: desired state in, tools out.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;

use super::declared::ConfiguredTools;
use super::openapi::{OpenApiServers, OpenApiTools};
use super::tool::DeclaredTool;
use crate::config::Desired;
use crate::outbound::Outbound;
use crate::store::StateFolder;

/// Every tool that Remora serves by itself.
#[derive(Clone, Default)]
pub struct DeclaredTools {
    /// The files' own `tools:`, in order, without the disabled ones.
    pub tools: Vec<Arc<DeclaredTool>>,
    /// The `type: openapi` servers that are not disabled, by name.
    pub apis: BTreeMap<String, OpenApiTools>,
    /// The first fetch of an OpenAPI document or of gRPC descriptors is still under way.
    pub pending: bool,
}

/// Turns the desired state into tools. A tool whose inputs have not changed stays the same `Arc`.
pub struct Backends {
    tools: ConfiguredTools,
    apis: OpenApiServers,
}

impl Backends {
    /// `wake` is notified when a background fetch changes what [`Backends::observe`] would return.
    pub fn new(outbound: Outbound, wake: Arc<Notify>) -> Self {
        Self {
            tools: ConfiguredTools::new(outbound.clone(), wake.clone()),
            apis: OpenApiServers::new(outbound, wake),
        }
    }

    /// With a folder, the OpenAPI documents that are fetched outlive the process.
    pub fn saving_documents_in(mut self, state: Option<&StateFolder>) -> Self {
        if let Some(state) = state {
            self.apis.save_documents_in(state);
        }
        self
    }

    /// Has the next [`Self::observe`] read the document of `server` anew, if it has one.
    pub fn forget_document(&mut self, server: &str) {
        self.apis.forget(server);
    }

    /// The tools of `desired`, as far as they are known. It never waits for the network, but may
    /// compute for a while.
    pub fn observe(&mut self, desired: &Desired) -> DeclaredTools {
        let configured = self.tools.observe(desired);
        let apis = self.apis.observe(desired);
        let pending = configured.pending || apis.values().any(|api| api.pending);
        DeclaredTools { tools: configured.tools, apis, pending }
    }
}
