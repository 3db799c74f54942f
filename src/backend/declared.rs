//! From the files' `tools:` to tools that can be called.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Notify;
use url::Url;

use super::arguments::InputSchema;
use super::clients::{ClientFactory, ClientKind, ToolClients};
use super::connect::ConnectBackend;
use super::definition::{method_annotations, tool_definition};
use super::field::RequestField;
use super::graphql::GraphQlBackend;
use super::grpc::{Descriptors, GrpcBackend, ReflectedDescriptors, ReflectionCache};
use super::latest::is_same_value;
use super::output::OutputFormat;
use super::reachability::Reachability;
use super::rest::RestBackend;
use super::route::{BackendProtocol, BackendRoute};
use super::style::ValueStyle;
use super::tool::DeclaredTool;
use crate::config::{Annotations, Backend, BackendCall, Desired, Resolved, Rpc, RpcProtocol, Tool};
use crate::outbound::Outbound;

/// Builds the files' tools, and keeps each for as long as its inputs stay the same.
pub struct ConfiguredTools {
    outbound: Outbound,
    /// By the name at `/mcp`.
    built: HashMap<String, BuiltTool>,
    reflections: ReflectionCache,
    /// By group and origin.
    apis: HashMap<(String, String), Arc<Reachability>>,
}

/// A tool, and the inputs that it was built from.
struct BuiltTool {
    config: Arc<Tool>,
    /// The descriptors that its schema came from, if that came by gRPC reflection.
    reflected: Option<Arc<ReflectedDescriptors>>,
    tool: Arc<DeclaredTool>,
}

pub struct ObservedTools {
    pub tools: Vec<Arc<DeclaredTool>>,
    /// A tool still waits for the first fetch of the descriptors that give it its schema.
    pub pending: bool,
}

impl ConfiguredTools {
    pub fn new(outbound: Outbound, wake: Arc<Notify>) -> Self {
        let reflections = ReflectionCache::new(outbound.clone(), wake);
        Self { outbound, built: HashMap::new(), reflections, apis: HashMap::new() }
    }

    pub fn observe(&mut self, desired: &Desired) -> ObservedTools {
        let mut factory = ClientFactory::new(&self.outbound, desired.personal_credentials());
        let desired = &desired.tools;
        // A connection pool lives as long as a client uses it. The old tools are kept until the new
        // ones are built, so that those take over their connections.
        let previous = std::mem::take(&mut self.built);
        let mut tools = Vec::with_capacity(desired.len());
        let mut pending = false;
        // The tools of a group share a hider. It gets all their credentials before its first use,
        // so that its matcher is built once.
        let backends = desired.iter().filter_map(|config| config.backend.any_copy());
        let _hiders: Vec<_> =
            backends.map(|backend| self.outbound.hiders().get(&backend.http.credentials)).collect();
        for config in desired {
            // A disabled tool has no backend.
            let Some(backend) = config.backend.any_copy() else { continue };
            let mut reflected = None;
            if let Some(service) = reflected_service(backend) {
                if needs_reflected_schema(config) {
                    let latest = self.reflections.prefetched(backend, service);
                    pending |= latest.is_pending();
                    reflected = latest.value();
                } else {
                    self.reflections.keep(backend, service);
                }
            }
            let tool = match previous.get(&config.merged_name()) {
                Some(old) if old.is_built_from(config, &reflected) => old.tool.clone(),
                old => {
                    let replaced = old.map(|old| &old.tool.clients);
                    let kind = client_kind(backend);
                    let clients = factory.clients(&config.backend, kind, &backend.url, replaced);
                    Arc::new(self.build(config, backend, clients, reflected.as_deref()))
                }
            };
            tools.push(tool.clone());
            let built = BuiltTool { config: config.clone(), reflected, tool };
            self.built.insert(config.merged_name(), built);
        }
        self.reflections.evict_unused();
        self.apis.retain(|_, api| Arc::strong_count(api) > 1);
        ObservedTools { tools, pending }
    }

    /// `backend` is any one user's: it gives the route, which is the same for all of them.
    fn build(
        &mut self,
        config: &Arc<Tool>,
        backend: &Backend,
        clients: ToolClients,
        reflected: Option<&ReflectedDescriptors>,
    ) -> DeclaredTool {
        let protocol = self.protocol(config, backend);
        let input = input_schema(config, backend, &protocol, reflected);
        let definition = tool_definition(
            &config.name,
            config.description.as_deref(),
            input.to_json(),
            &[implied_annotations(backend), config.annotations],
        );
        let origin = Url::parse(backend.url.expose()).map(|url| url.origin().ascii_serialization());
        let api = (config.server.clone(), origin.unwrap_or_default());
        DeclaredTool {
            reachability: self.apis.entry(api).or_default().clone(),
            name: config.name.as_str().into(),
            server: config.server.as_str().into(),
            definition: self
                .outbound
                .hiders()
                .get(&backend.http.credentials)
                .hide_message(definition),
            operation: None,
            timeout: config.timeout,
            input,
            route: Arc::new(BackendRoute { protocol, headers: mapped_headers(backend) }),
            clients,
            output: OutputFormat { output: config.output, select: config.select.clone() },
        }
    }

    /// Each backend type has an arm here.
    fn protocol(&mut self, config: &Tool, backend: &Backend) -> BackendProtocol {
        match &backend.call {
            BackendCall::Rest(rest) => {
                BackendProtocol::http(RestBackend::from_config(backend, rest))
            }
            BackendCall::GraphQl { query, variables } => {
                BackendProtocol::http(GraphQlBackend::new(query, variables.as_ref()))
            }
            BackendCall::Rpc(rpc @ Rpc { protocol: RpcProtocol::Connect, .. }) => {
                BackendProtocol::http(ConnectBackend::new(rpc, config.timeout))
            }
            BackendCall::Rpc(rpc @ Rpc { protocol: RpcProtocol::Grpc(compiled), .. }) => {
                let descriptors = match compiled {
                    Some(pool) => Descriptors::Compiled(pool.clone()),
                    None => Descriptors::Reflected(self.reflections.get(backend, &rpc.service)),
                };
                BackendProtocol::Grpc(GrpcBackend::new(rpc, config.timeout, descriptors))
            }
        }
    }
}

impl BuiltTool {
    fn is_built_from(
        &self,
        config: &Arc<Tool>,
        reflected: &Option<Arc<ReflectedDescriptors>>,
    ) -> bool {
        Arc::ptr_eq(&self.config, config) && is_same_value(&self.reflected, reflected)
    }
}

/// The file's own `input`, unless the tool is a gRPC method whose request message can describe it.
fn input_schema(
    config: &Arc<Tool>,
    backend: &Backend,
    protocol: &BackendProtocol,
    reflected: Option<&ReflectedDescriptors>,
) -> InputSchema {
    if let BackendProtocol::Grpc(grpc) = protocol
        && takes_bare_message(config, backend)
        && let Some(schema) = grpc.request_schema(reflected)
    {
        return InputSchema::Derived(Arc::new(schema), config.unknown_arguments);
    }
    InputSchema::declared(config.clone())
}

/// The same as far as the files tell, so without gRPC reflection.
pub fn offline_input_schema(config: &Arc<Tool>) -> InputSchema {
    if let Some(backend) = config.backend.any_copy()
        && let BackendCall::Rpc(rpc @ Rpc { protocol: RpcProtocol::Grpc(Some(pool)), .. }) =
            &backend.call
    {
        let grpc = GrpcBackend::new(rpc, config.timeout, Descriptors::Compiled(pool.clone()));
        return input_schema(config, backend, &BackendProtocol::Grpc(grpc), None);
    }
    InputSchema::declared(config.clone())
}

fn client_kind(backend: &Backend) -> ClientKind {
    match &backend.call {
        BackendCall::Rest(_) => ClientKind::Rest,
        BackendCall::Rpc(Rpc { protocol: RpcProtocol::Grpc(_), .. }) => ClientKind::Grpc,
        BackendCall::Rpc(_) | BackendCall::GraphQl { .. } => ClientKind::WholeUrl,
    }
}

/// The hints that follow from the backend alone. The file's `annotations` override them.
fn implied_annotations(backend: &Backend) -> Annotations {
    match &backend.call {
        BackendCall::Rest(rest) => method_annotations(&rest.method),
        _ => Annotations::default(),
    }
}

fn mapped_headers(backend: &Backend) -> Vec<RequestField> {
    let fields = backend.mapped_headers.iter().map(|(name, mapping)| RequestField {
        name: name.clone(),
        mapping: mapping.into(),
        style: ValueStyle::Plain { comma_arrays: true, int_bools: false },
    });
    fields.collect()
}

/// The service of a gRPC backend that has no `proto`, and so must be asked for its descriptors.
fn reflected_service(backend: &Backend) -> Option<&str> {
    match &backend.call {
        BackendCall::Rpc(Rpc { service, protocol: RpcProtocol::Grpc(None), .. }) => Some(service),
        _ => None,
    }
}

/// Whether the arguments are an RPC's request message itself, and the file does not describe them.
fn takes_bare_message(config: &Tool, backend: &Backend) -> bool {
    config.input.is_none()
        && matches!(&backend.call, BackendCall::Rpc(rpc) if rpc.request.is_none())
}

/// False for a per-user tool: what one user's credential fetched is not shown to the others.
fn needs_reflected_schema(config: &Tool) -> bool {
    match &config.backend {
        Resolved::Shared(backend) => takes_bare_message(config, backend),
        Resolved::PerUser(_) | Resolved::Disabled(_) => false,
    }
}
