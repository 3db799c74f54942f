//! From the files' `type: openapi` servers to tools that can be called.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::ApiCatalog;
use super::download::{Downloader, MAX_UNREAD_BYTES};
use super::fault_log::FaultLog;
use super::fetch::DocumentFetcher;
use super::saved::SavedDocument;
use crate::backend::arguments::InputSchema;
use crate::backend::clients::{ClientFactory, ClientKind};
use crate::backend::latest::Latest;
use crate::backend::output::OutputFormat;
use crate::backend::reachability::Reachability;
use crate::backend::tool::DeclaredTool;
use crate::capacity::{Holder, Ledger, Resource};
use crate::config::{Desired, OpenApi, Output, Server, ServerKind, Spec};
use crate::outbound::Outbound;
use crate::store::{DocumentFolder, StateFolder};

/// What an OpenAPI document yields, before `expose`, `hide` and `overrides` other than `select`.
#[derive(Clone, Default)]
pub struct OpenApiTools {
    pub tools: Vec<Arc<DeclaredTool>>,
    /// The first fetch of the document is still under way, and no copy of it was saved.
    pub pending: bool,
    /// Why the document could not be read. The tools of an earlier fetch may still be there.
    pub error: Option<String>,
    /// Operations that cannot be tools, as `name: reason`.
    pub skipped: Vec<String>,
}

impl OpenApiTools {
    /// Why the last call did not get through to the API, if it did not.
    pub fn outage(&self) -> Option<String> {
        self.tools.first()?.outage()
    }
}

/// Keeps each server's document and tools for as long as their inputs stay the same.
pub struct OpenApiServers {
    outbound: Outbound,
    wake: Arc<Notify>,
    /// Of documents that wait to be read. It is not the callers', whom a document must not crowd out.
    unread: Ledger,
    saved: Option<DocumentFolder>,
    /// By server name.
    servers: HashMap<String, TrackedServer>,
}

struct TrackedServer {
    /// What `source` was made from.
    settings: Arc<OpenApi>,
    source: DocumentSource,
    built: Option<BuiltTools>,
    log: FaultLog,
}

/// Where a document comes from, with what has been read of it.
enum DocumentSource {
    File(Result<Arc<ApiCatalog>, String>),
    Url { latest: Arc<Latest<ApiCatalog>>, _refresh_task: AbortOnDropHandle<()> },
}

/// A server's tools, and the inputs that they were built from.
struct BuiltTools {
    server: Arc<Server>,
    catalog: Arc<ApiCatalog>,
    tools: Vec<Arc<DeclaredTool>>,
}

impl OpenApiServers {
    pub fn new(outbound: Outbound, wake: Arc<Notify>) -> Self {
        let unread = Ledger::new(Resource::Memory, MAX_UNREAD_BYTES);
        Self { outbound, wake, unread, saved: None, servers: HashMap::new() }
    }

    pub fn save_documents_in(&mut self, state: &StateFolder) {
        self.saved = Some(DocumentFolder::new(state));
    }

    pub fn forget(&mut self, server: &str) {
        self.servers.remove(server);
    }

    /// The servers that are not disabled, by name.
    pub fn observe(&mut self, desired: &Desired) -> BTreeMap<String, OpenApiTools> {
        self.remove_unused_documents(desired);
        let mut previous = std::mem::take(&mut self.servers);
        let mut apis = BTreeMap::new();
        for server in &desired.servers {
            let ServerKind::OpenApi(resolved) = &server.kind else { continue };
            let Some(settings) = resolved.any_copy() else { continue };
            let mut tracked = self.track(server, settings, previous.remove(&server.name));
            let timeout = server.timeout.unwrap_or(desired.settings.limits.declared_timeout);
            let api = tracked.observe(server, timeout, &self.outbound);
            tracked.log.add_news(&server.name, api.error.as_deref(), &api.skipped);
            apis.insert(server.name.clone(), api);
            self.servers.insert(server.name.clone(), tracked);
        }
        apis
    }

    fn remove_unused_documents(&self, desired: &Desired) {
        let Some(saved) = &self.saved else { return };
        let may_fetch = |server: &&Arc<Server>| match &server.kind {
            // A disabled server has no settings, and keeps its document.
            ServerKind::OpenApi(resolved) => {
                resolved.any_copy().is_none_or(|settings| matches!(settings.spec, Spec::Url(_)))
            }
            ServerKind::Mcp(_) => false,
        };
        let names = desired.servers.iter().filter(may_fetch).map(|server| server.name.clone());
        if let Err(error) = saved.keep_only(names.collect()) {
            tracing::warn!("cannot remove the saved document of a server that is gone: {error}");
        }
    }

    /// Keeps the document of `previous`, unless the settings have changed.
    fn track(
        &self,
        server: &Server,
        settings: &Arc<OpenApi>,
        previous: Option<TrackedServer>,
    ) -> TrackedServer {
        match previous {
            Some(previous) if previous.has_settings(settings) => {
                TrackedServer { settings: settings.clone(), ..previous }
            }
            outdated => TrackedServer {
                settings: settings.clone(),
                source: self.open_source(server, settings),
                // The old tools keep their connections open until the new ones take them over.
                built: outdated.and_then(|outdated| outdated.built),
                log: FaultLog::default(),
            },
        }
    }

    /// Reads a document from a file at once, or starts to fetch it from its URL.
    fn open_source(&self, server: &Server, settings: &Arc<OpenApi>) -> DocumentSource {
        match &settings.spec {
            Spec::Files(files) => {
                let hider = self.outbound.hiders().get(&settings.http.credentials);
                DocumentSource::File(ApiCatalog::read(files, None, settings, &hider).map(Arc::new))
            }
            Spec::Url(url) => {
                let downloader = Downloader {
                    outbound: self.outbound.clone(),
                    url: url.clone(),
                    settings: settings.clone(),
                    is_per_user: server.is_per_user(),
                    memory: self.unread.share(Holder::Server(server.name.as_str().into())),
                };
                let file = self.saved.as_ref().map(|folder| folder.file(&server.name));
                let latest = Latest::new(self.wake.clone());
                let fetcher = Arc::new(DocumentFetcher {
                    downloader,
                    hider: self.outbound.hiders().get(&settings.http.credentials),
                    saved: file.map(|file| SavedDocument::new(file, url, &settings.http)),
                    latest: latest.clone(),
                    last_read: Default::default(),
                });
                let task = AbortOnDropHandle::new(tokio::spawn(fetcher.run()));
                DocumentSource::Url { latest, _refresh_task: task }
            }
        }
    }
}

impl TrackedServer {
    fn has_settings(&self, settings: &Arc<OpenApi>) -> bool {
        // A document may be megabytes, so it is only hashed after a reload has made a new `Arc`.
        Arc::ptr_eq(&self.settings, settings)
            || self.settings.fingerprint() == settings.fingerprint()
    }

    fn observe(
        &mut self,
        server: &Arc<Server>,
        timeout: Duration,
        outbound: &Outbound,
    ) -> OpenApiTools {
        // Before the catalog: see `Latest::is_pending`.
        let pending = self.source.is_pending();
        let catalog = self.source.catalog();
        let error = self.source.error();
        let Some(catalog) = catalog else {
            self.built = None;
            return OpenApiTools { pending, error, ..OpenApiTools::default() };
        };
        let skipped = catalog.describe_skipped(server);
        let tools = match &self.built {
            Some(built) if built.is_built_from(server, &catalog) => built.tools.clone(),
            old => build_tools(&catalog, server, timeout, outbound, old.as_ref()),
        };
        self.built = Some(BuiltTools { server: server.clone(), catalog, tools: tools.clone() });
        OpenApiTools { tools, pending, error, skipped }
    }
}

impl DocumentSource {
    fn is_pending(&self) -> bool {
        match self {
            Self::File(_) => false,
            Self::Url { latest, .. } => latest.is_pending(),
        }
    }

    fn catalog(&self) -> Option<Arc<ApiCatalog>> {
        match self {
            Self::File(read) => read.as_ref().ok().cloned(),
            Self::Url { latest, .. } => latest.value(),
        }
    }

    fn error(&self) -> Option<String> {
        match self {
            Self::File(read) => read.as_ref().err().cloned(),
            Self::Url { latest, .. } => latest.error(),
        }
    }
}

impl BuiltTools {
    fn is_built_from(&self, server: &Arc<Server>, catalog: &Arc<ApiCatalog>) -> bool {
        Arc::ptr_eq(&self.server, server) && Arc::ptr_eq(&self.catalog, catalog)
    }
}

fn build_tools(
    catalog: &ApiCatalog,
    server: &Server,
    timeout: Duration,
    outbound: &Outbound,
    old: Option<&BuiltTools>,
) -> Vec<Arc<DeclaredTool>> {
    let ServerKind::OpenApi(resolved) = &server.kind else { return Vec::new() };
    let replaced = old.and_then(|old| old.tools.first()).map(|tool| &tool.clients);
    let mut factory = ClientFactory::new(outbound, []);
    let clients = factory.clients(resolved, ClientKind::Rest, &catalog.base_url, replaced);
    let server_name: Arc<str> = server.name.as_str().into();
    let reachability = Arc::<Reachability>::default();
    let tools = catalog.operations.iter().map(|operation| {
        let overrides = server.overrides.of(&operation.name, None);
        let select = overrides.and_then(|overrides| overrides.select.clone().flatten());
        Arc::new(DeclaredTool {
            name: operation.name.clone(),
            server: server_name.clone(),
            definition: operation.definition.clone(),
            operation: catalog.http_operations.get(&*operation.name).cloned(),
            timeout,
            input: InputSchema::Derived(operation.input.clone(), server.unknown_arguments),
            route: operation.route.clone(),
            clients: clients.clone(),
            output: OutputFormat { output: Output::Text, select },
            reachability: reachability.clone(),
        })
    });
    tools.collect()
}
