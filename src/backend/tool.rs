//! A tool that Remora serves by calling an API.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::arguments::{CallerIdentity, InputSchema, PreparedArguments};
use super::clients::ToolClients;
use super::computed::with_time_to_compute;
use super::output::OutputFormat;
use super::reachability::Reachability;
use super::response::BackendResponse;
use super::route::{BackendRoute, CallContext};
use crate::capacity::Share;
use crate::outbound::Client;
use crate::policy::HttpOperation;
use crate::protocol::{CallError, Json, Object, text_block};
use crate::secret::Hider;

/// How much of an error's message, and of a failed response's body, the caller is shown.
const MAX_ERROR_BYTES: usize = 16 * 1024;

/// One of the files' `tools:`, or one operation of an OpenAPI document. It never changes: new
/// settings make a new tool.
pub struct DeclaredTool {
    pub(super) name: Arc<str>,
    pub(super) server: Arc<str>,
    pub(super) definition: Object,
    pub(super) operation: Option<Arc<HttpOperation>>,
    pub(super) timeout: Duration,
    pub(super) input: InputSchema,
    pub(super) route: Arc<BackendRoute>,
    pub(super) clients: ToolClients,
    pub(super) output: OutputFormat,
    pub(super) reachability: Arc<Reachability>,
}

/// What a call that succeeded gives.
pub struct ToolAnswer {
    /// The MCP tool result.
    pub result: Object,
    /// The bytes of the backend's body, if `select` has picked the result from it.
    pub size_before_select: Option<usize>,
}

impl DeclaredTool {
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// The group or the OpenAPI server that the tool is served and ruled under.
    pub fn server(&self) -> &Arc<str> {
        &self.server
    }

    /// The MCP `Tool`, as the lockfile pins it. `unknown_arguments` does not change it.
    pub fn definition(&self) -> &Object {
        &self.definition
    }

    /// The MCP `Tool`, as `tools/list` shows it.
    pub fn listed_definition(&self) -> Object {
        let mut definition = self.definition.clone();
        if let Some(schema) = definition.object("inputSchema") {
            definition.set("inputSchema", self.input.listed(schema));
        }
        definition
    }

    /// Its tags, path and method, if it comes from an OpenAPI document.
    pub fn operation(&self) -> Option<&HttpOperation> {
        self.operation.as_deref()
    }

    /// For the caller to enforce: [`DeclaredTool::call`] waits without a limit.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Whether the OAuth sign-in that all users share is missing.
    pub fn needs_login(&self) -> bool {
        self.clients.for_user(None).is_ok_and(|client| client.needs_login())
    }

    /// Why the last call to its API did not get through, if it did not.
    pub fn outage(&self) -> Option<String> {
        self.reachability.error()
    }

    /// Whether it needs this user's own sign-in, and that is missing.
    pub fn needs_own_login(&self, user: Option<&str>) -> bool {
        matches!(self.clients, ToolClients::PerUser(_))
            && self.clients.for_user(user).is_ok_and(|client| client.needs_login())
    }

    /// Hides the credentials that this user's calls are made with. `None` if they can make none.
    pub fn hider(&self, user: Option<&str>) -> Option<Cow<'_, Hider>> {
        Some(match self.clients.for_user(user).ok()? {
            Cow::Borrowed(client) => Cow::Borrowed(client.hider()),
            Cow::Owned(client) => Cow::Owned(client.hider().clone()),
        })
    }

    /// It prepares the arguments that [`DeclaredTool::call`] takes.
    pub fn input(&self) -> &InputSchema {
        &self.input
    }

    /// Calls the backend.
    pub async fn call(
        &self,
        prepared: &Json,
        context: CallContext<'_>,
    ) -> Result<ToolAnswer, CallError> {
        let client = &*self.clients.for_user(context.caller.user)?;
        let memory = context.limit.memory.clone();
        let split = || self.input.split(prepared, context.caller);
        let build = |arguments: &PreparedArguments| self.route.request(client, arguments);
        let request = with_time_to_compute(&memory, split, build).await;
        let request = request.map_err(|error| redact_error(client, error))?;
        let _request = memory.charge_piece(request.body().len())?;
        let response = self.route.call(&self.name, client, request, context).await;
        let answer = response.and_then(|response| {
            let size_before_select = self.output.select.is_some().then_some(response.body.len());
            Ok(ToolAnswer { result: self.tool_result(response, &memory)?, size_before_select })
        });
        let answer = answer.map_err(|error| redact_error(client, error));
        self.reachability.record(answer.as_ref().err());
        answer
    }

    /// A block for the body, and perhaps one for the headers.
    fn tool_result(
        &self,
        mut response: BackendResponse,
        memory: &Share,
    ) -> Result<Object, CallError> {
        let result = self.output.tool_result(&self.name, &response, memory)?;
        let Some(headers) = response.headers.take() else { return Ok(result) };
        // Its body makes room for the copy of the result.
        drop(response);
        let body = result.get("content").and_then(Json::items).unwrap_or_default();
        let content = Json::array(body.chain([text_block(&headers)])).held_by(memory);
        Ok(result.with("content", content.map_err(CallError::answer_dropped)?))
    }

    /// The request that a call would send, with secrets masked.
    pub fn preview(&self, prepared: &Json, caller: CallerIdentity) -> Result<String, CallError> {
        let client = &*self.clients.for_user(caller.user)?;
        client.describe(self.route.request(client, &self.input.split(prepared, caller)?)?)
    }
}

/// Backends quote the request in their errors, credentials included.
fn redact_error(client: &Client, error: CallError) -> CallError {
    let message = redact_and_truncate(client, &error.message);
    let body = error.body.as_deref().map(|body| redact_and_truncate(client, body));
    CallError { message, body, ..error }
}

/// Redacts first, because a secret that was cut in two would no longer be recognized.
fn redact_and_truncate(client: &Client, text: &str) -> String {
    let redacted = client.redact(text);
    let end = redacted.floor_char_boundary(MAX_ERROR_BYTES);
    if end < redacted.len() { format!("{}…", &redacted[..end]) } else { redacted.into_owned() }
}
