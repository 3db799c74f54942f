//! Tools' input schemas and operations, for commands that start no server and fetch nothing.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::arguments::{DerivedSchema, InputSchema};
use super::declared::offline_input_schema;
use super::openapi::ApiCatalog;
use crate::config::{Desired, Server, ServerKind, Spec};
use crate::policy::HttpOperation;
use crate::protocol::Json;

/// What has been read of an OpenAPI file, by the name of the tool.
type Document = HashMap<Arc<str>, (Arc<DerivedSchema>, Arc<HttpOperation>)>;

pub struct OfflineSchemas<'a> {
    desired: &'a Desired,
    /// By server name, the OpenAPI files that have been read.
    documents: HashMap<String, Option<Document>>,
}

impl<'a> OfflineSchemas<'a> {
    pub fn new(desired: &'a Desired) -> Self {
        Self { desired, documents: HashMap::new() }
    }

    /// `None` if neither the files nor the lockfile have the tool's schema.
    pub fn of_tool(&mut self, server: &str, tool: &str) -> Option<InputSchema> {
        let desired = self.desired;
        let Some(server) = desired.server(server) else {
            let declared = desired.tool_in(server, tool)?;
            return Some(offline_input_schema(declared));
        };
        let locked = || Some(Json::of(locked_schema(server, tool)?));
        if matches!(server.kind, ServerKind::Mcp(_)) {
            return locked().map(InputSchema::proxied);
        }
        let derived = match self.document(server) {
            Some(document) => document.get(tool).map(|(input, _)| input.clone())?,
            None => Arc::new(DerivedSchema::new(locked()?)),
        };
        Some(InputSchema::Derived(derived, server.unknown_arguments))
    }

    /// What `tag:`, `path:` and `method:` would be matched against. `None` if the server has none of
    /// those, or neither the lockfile nor a file tells.
    pub fn operation(&mut self, server: &Server, tool: &str) -> Option<HttpOperation> {
        if !server.selects_operations() {
            return None;
        }
        if let Some(locked) = server.locked_operation(tool) {
            return Some(locked.clone());
        }
        // A tool that the document lacks has no tag, path or method.
        let known = self.document(server)?.get(tool);
        Some(known.map(|(_, operation)| (**operation).clone()).unwrap_or_default())
    }

    /// Each tool's name and operation, if the server's document is a file.
    pub fn operations(&mut self, server: &Server) -> Option<Vec<(Arc<str>, Arc<HttpOperation>)>> {
        let tools = self.document(server)?.iter();
        Some(tools.map(|(name, (_, operation))| (name.clone(), operation.clone())).collect())
    }

    fn document(&mut self, server: &Server) -> Option<&Document> {
        self.documents.entry(server.name.clone()).or_insert_with(|| read(server)).as_ref()
    }
}

fn locked_schema<'a>(server: &'a Server, tool: &str) -> Option<&'a Value> {
    server.pin.as_ref()?.tools.get(tool)?.get("inputSchema")
}

/// The server's OpenAPI document, if that is a file.
fn read(server: &Server) -> Option<Document> {
    let ServerKind::OpenApi(resolved) = &server.kind else { return None };
    let settings = resolved.any_copy()?;
    let Spec::Files(files) = &settings.spec else { return None };
    let catalog = ApiCatalog::read_offline(files, settings).ok()?;
    let tools = catalog.operations.iter().map(|known| {
        let operation = catalog.http_operations.get(&*known.name)?.clone();
        Some((known.name.clone(), (known.input.clone(), operation)))
    });
    tools.collect()
}
