//! `type: openapi`: an API's document becomes REST tools.

mod body;
mod catalog;
mod document;
mod fetch;
mod inputs;
mod operation;
mod parameter;
mod schema;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use catalog::{Catalog, Settings};

use super::arguments::Input;
use super::latest::{Latest, same};
use super::output::Shape;
use super::route::Clients;
use super::{Api, DeclaredTool};
use crate::config::{Desired, OpenApi, Output, Server, ServerKind, Spec};
use crate::outbound::Outbound;

pub struct Apis {
    outbound: Outbound,
    wake: Arc<Notify>,
    known: HashMap<String, Known>,
}

struct Known {
    /// What `source` was made from.
    settings: Arc<OpenApi>,
    source: Source,
    /// What `tools` were built from.
    built_from: Option<(Arc<Server>, Option<Arc<Catalog>>)>,
    tools: Vec<Arc<DeclaredTool>>,
}

enum Source {
    File(Result<Arc<Catalog>, String>),
    Url { latest: Arc<Latest<Catalog>>, _task: AbortOnDropHandle<()> },
}

impl Apis {
    pub fn new(outbound: Outbound, wake: Arc<Notify>) -> Self {
        Self { outbound, wake, known: HashMap::new() }
    }

    pub fn observe(&mut self, desired: &Desired) -> BTreeMap<String, Api> {
        let mut old = std::mem::take(&mut self.known);
        let mut apis = BTreeMap::new();
        for server in &desired.servers {
            let ServerKind::OpenApi(resolved) = &server.kind else { continue };
            let Some(api) = resolved.any() else { continue };
            let mut known = match old.remove(&server.name) {
                Some(known) if known.is_made_from(api) => Known { settings: api.clone(), ..known },
                replaced => {
                    let settings =
                        Settings { base_url: api.base_url.clone(), http: api.http.clone() };
                    let source = self.source(server, &api.spec, settings);
                    // The old tools hold the connections, until the new ones have taken them over.
                    let tools = replaced.map(|known| known.tools).unwrap_or_default();
                    Known { settings: api.clone(), source, built_from: None, tools }
                }
            };
            let timeout = server.timeout.unwrap_or(desired.settings.limits.declared_timeout);
            apis.insert(server.name.clone(), known.api(server, timeout, &self.outbound));
            self.known.insert(server.name.clone(), known);
        }
        apis
    }

    fn source(&self, server: &Server, spec: &Spec, settings: Settings) -> Source {
        match spec {
            Spec::Text(text) => Source::File(Catalog::read(text, None, &settings).map(Arc::new)),
            Spec::Url(url) => {
                let latest = Latest::new(self.wake.clone());
                let fetcher = Arc::new(fetch::Fetcher {
                    outbound: self.outbound.clone(),
                    url: url.clone(),
                    settings,
                    is_shared: !server.is_per_user(),
                });
                Source::Url { _task: latest.follow(move || fetcher.clone().catalog()), latest }
            }
        }
    }
}

impl Known {
    fn is_made_from(&self, api: &Arc<OpenApi>) -> bool {
        // A document may be megabytes, so it is only hashed after a reload.
        Arc::ptr_eq(&self.settings, api) || self.settings.fingerprint() == api.fingerprint()
    }

    fn api(&mut self, server: &Arc<Server>, timeout: Duration, outbound: &Outbound) -> Api {
        let (pending, catalog, error) = match &self.source {
            Source::File(read) => (false, read.clone().ok(), read.clone().err()),
            Source::Url { latest, .. } => (latest.is_pending(), latest.value(), latest.error()),
        };
        let is_current = self.built_from.as_ref().is_some_and(|(old_server, old_catalog)| {
            Arc::ptr_eq(old_server, server) && same(old_catalog, &catalog)
        });
        if !is_current {
            let built = catalog.as_ref().map(|catalog| tools(catalog, server, timeout, outbound));
            self.tools = built.unwrap_or_default();
            self.built_from = Some((server.clone(), catalog.clone()));
        }
        let skipped = catalog.iter().flat_map(|catalog| &catalog.skipped);
        let skipped = skipped.filter(|(name, _)| server.exposes(name));
        let skipped = skipped.map(|(name, why)| format!("{name}: {why}")).collect();
        Api { tools: self.tools.clone(), pending, error, skipped }
    }
}

fn tools(
    catalog: &Catalog,
    server: &Server,
    timeout: Duration,
    outbound: &Outbound,
) -> Vec<Arc<DeclaredTool>> {
    let connect = |own: &OpenApi| outbound.client(&catalog.base_url, &own.http);
    let ServerKind::OpenApi(resolved) = &server.kind else { return Vec::new() };
    let clients = Clients::new(resolved, connect);
    let group: Arc<str> = server.name.as_str().into();
    let tool = |operation: &operation::Operation| {
        let select = server.overrides.get(&*operation.name).and_then(|it| it.select.clone());
        Arc::new(DeclaredTool {
            name: operation.name.clone(),
            server: group.clone(),
            definition: operation.definition.clone(),
            timeout,
            input: Input::Derived(operation.input.clone()),
            route: operation.route.clone(),
            clients: clients.clone(),
            shape: Shape { output: Output::Text, select },
        })
    };
    catalog.operations.iter().map(tool).collect()
}
