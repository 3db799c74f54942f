//! Tools' input schemas, for commands that start no server and fetch nothing.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::arguments::{DerivedSchema, InputSchema};
use super::declared::offline_input_schema;
use super::openapi::ApiCatalog;
use crate::config::{Desired, Server, ServerKind, Spec};
use crate::protocol::Json;

/// By the name of the operation.
type Inputs = HashMap<Arc<str>, Arc<DerivedSchema>>;

pub struct OfflineSchemas<'a> {
    desired: &'a Desired,
    /// By server name, the OpenAPI files that have been read.
    documents: HashMap<&'a str, Option<Inputs>>,
}

impl<'a> OfflineSchemas<'a> {
    pub fn new(desired: &'a Desired) -> Self {
        Self { desired, documents: HashMap::new() }
    }

    /// `None` if neither the files nor the lockfile have the tool's schema.
    pub fn of_tool(&mut self, server: &str, tool: &str) -> Option<InputSchema> {
        let desired = self.desired;
        let Some(server) = desired.server(server) else {
            let declared = desired.tool(tool)?;
            return Some(offline_input_schema(declared));
        };
        let locked = || Some(Json::of(locked_schema(server, tool)?));
        if matches!(server.kind, ServerKind::Mcp(_)) {
            return locked().map(InputSchema::proxied);
        }
        let derived = match self.documents.entry(&server.name).or_insert_with(|| read(server)) {
            Some(inputs) => inputs.get(tool)?.clone(),
            None => Arc::new(DerivedSchema::new(locked()?)),
        };
        Some(InputSchema::Derived(derived, server.unknown_arguments))
    }
}

fn locked_schema<'a>(server: &'a Server, tool: &str) -> Option<&'a Value> {
    server.pin.as_ref()?.tools.get(tool)?.get("inputSchema")
}

/// The server's OpenAPI document, if that is a file.
fn read(server: &Server) -> Option<Inputs> {
    let ServerKind::OpenApi(resolved) = &server.kind else { return None };
    let settings = resolved.any_copy()?;
    let Spec::Text(text) = &settings.spec else { return None };
    let catalog = ApiCatalog::read_offline(text, settings).ok()?;
    Some(catalog.operations.iter().map(|known| (known.name.clone(), known.input.clone())).collect())
}
