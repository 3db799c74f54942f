//! From the files' `tools:` to tools that can be called.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::arguments::Input;
use super::connect::Connect;
use super::graphql::GraphQl;
use super::grpc::{Descriptors, Grpc, Reflected, derived_input, reflect};
use super::latest::{Latest, same};
use super::mapping::Mapping;
use super::output::Shape;
use super::rest::{Field, Rest, Style};
use super::route::{Clients, Protocol, Route};
use super::tool::{DeclaredTool, definition, implied_by};
use crate::config::{Annotations, Backend, BackendCall, Resolved, Rpc, RpcProtocol, Tool};
use crate::outbound::Outbound;

pub struct Tools {
    outbound: Outbound,
    wake: Arc<Notify>,
    built: HashMap<String, Built>,
    /// By a hash of the address, the settings and the service.
    reflections: HashMap<u64, Reflection>,
    hasher: RandomState,
}

struct Built {
    source: Arc<Tool>,
    /// The descriptors that its schema came from.
    reflected: Option<Arc<Reflected>>,
    tool: Arc<DeclaredTool>,
}

struct Reflection {
    latest: Arc<Latest<Reflected>>,
    /// Only where a tool's schema depends on it. Otherwise calls fetch it as they need it.
    task: Option<AbortOnDropHandle<()>>,
}

impl Tools {
    pub fn new(outbound: Outbound, wake: Arc<Notify>) -> Self {
        let (built, reflections, hasher) = Default::default();
        Self { outbound, wake, built, reflections, hasher }
    }

    /// The tools, and whether any still waits for its schema.
    pub fn observe(&mut self, desired: &[Arc<Tool>]) -> (Vec<Arc<DeclaredTool>>, bool) {
        // The old tools live until the new ones are built, so that connections are handed on.
        let old = std::mem::take(&mut self.built);
        let mut old_reflections = std::mem::take(&mut self.reflections);
        let (mut tools, mut pending) = (Vec::with_capacity(desired.len()), false);
        for source in desired {
            let Some(backend) = source.backend.any() else { continue };
            let latest = self.reflection(source, backend, &mut old_reflections);
            let awaited = latest.as_ref().filter(|_| reflects_schema(source));
            pending |= awaited.is_some_and(|latest| latest.is_pending());
            let reflected = awaited.and_then(|latest| latest.value());
            let tool = match old.get(&source.name) {
                Some(old)
                    if Arc::ptr_eq(&old.source, source) && same(&old.reflected, &reflected) =>
                {
                    old.tool.clone()
                }
                _ => Arc::new(self.build(source, backend, latest, reflected.as_deref())),
            };
            tools.push(tool.clone());
            self.built
                .insert(source.name.clone(), Built { source: source.clone(), reflected, tool });
        }
        (tools, pending)
    }

    /// Where the descriptors of a gRPC tool without `proto` are kept.
    fn reflection(
        &mut self,
        tool: &Tool,
        backend: &Backend,
        old: &mut HashMap<u64, Reflection>,
    ) -> Option<Arc<Latest<Reflected>>> {
        let BackendCall::Rpc(Rpc { service, protocol: RpcProtocol::Grpc(None), .. }) =
            &backend.call
        else {
            return None;
        };
        let key = self.hasher.hash_one((&backend.url, &backend.http, service));
        let new = || Reflection { latest: Latest::new(self.wake.clone()), task: None };
        let reflection =
            self.reflections.entry(key).or_insert_with(|| old.remove(&key).unwrap_or_else(new));
        if reflection.task.is_none() && reflects_schema(tool) {
            let (client, service) =
                (self.outbound.http2_client(&backend.url, &backend.http), service.clone());
            reflection.task = Some(reflection.latest.follow(move || {
                let (client, service) = (client.clone(), service.clone());
                async move { reflect(&client?, &service).await }
            }));
        }
        Some(reflection.latest.clone())
    }

    fn build(
        &self,
        tool: &Arc<Tool>,
        backend: &Backend,
        latest: Option<Arc<Latest<Reflected>>>,
        reflected: Option<&Reflected>,
    ) -> DeclaredTool {
        let (mut implied, mut input) = (Annotations::default(), Input::Declared(tool.clone()));
        let protocol = match &backend.call {
            BackendCall::Rest(rest) => {
                implied = implied_by(&rest.method);
                Protocol::Rest(Rest::declared(backend, rest))
            }
            BackendCall::GraphQl { query, variables } => {
                Protocol::GraphQl(GraphQl::new(query, variables.as_ref()))
            }
            BackendCall::Rpc(rpc) => {
                let compiled =
                    if let RpcProtocol::Grpc(pool) = &rpc.protocol { pool.as_ref() } else { None };
                match compiled
                    .cloned()
                    .map(Descriptors::Compiled)
                    .or(latest.map(Descriptors::Reflected))
                {
                    None => Protocol::Connect(Connect::new(rpc, tool.timeout)),
                    Some(descriptors) => {
                        let grpc = Grpc::new(rpc, tool.timeout, descriptors);
                        let pool = compiled
                            .or(reflected.map(|it| &it.pool))
                            .filter(|_| lacks_schema(tool, rpc));
                        // A method that cannot be called says why at each call.
                        if let Some(method) = pool.and_then(|pool| grpc.method(pool).ok()) {
                            input = Input::Derived(Arc::new(derived_input(&method.input())));
                        }
                        Protocol::Grpc(grpc)
                    }
                }
            }
        };
        let clients = Clients::new(&tool.backend, |own| match protocol {
            Protocol::Grpc(_) => self.outbound.http2_client(&own.url, &own.http),
            _ => self.outbound.client(&own.url, &own.http),
        });
        let headers = backend.mapped_headers.iter().map(|(name, path)| Field {
            name: name.clone(),
            source: Mapping::path(path),
            style: Style::Plain { comma: true, int_bools: false },
        });
        let (about, annotations) = (tool.description.as_deref(), [implied, tool.annotations]);
        DeclaredTool {
            name: tool.name.as_str().into(),
            server: tool.server.as_str().into(),
            definition: definition(&tool.name, about, input.schema(), &annotations),
            timeout: tool.timeout,
            input,
            route: Arc::new(Route { protocol, headers: headers.collect() }),
            clients,
            shape: Shape { output: tool.output, select: tool.select.clone() },
        }
    }
}

/// Whether the arguments are the request message itself, and nothing else describes them.
fn lacks_schema(tool: &Tool, rpc: &Rpc) -> bool {
    tool.input.is_none() && rpc.request.is_none()
}

/// What one user's credential fetched is not shown to the others.
fn reflects_schema(tool: &Tool) -> bool {
    let Resolved::Shared(backend) = &tool.backend else { return false };
    matches!(&backend.call, BackendCall::Rpc(rpc) if lacks_schema(tool, rpc))
}
