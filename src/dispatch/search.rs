//! The two tools of `/mcp/_search`.

use serde_json::json;

use super::caller::Caller;
use super::failure::{Failure, unknown_name};
use super::gateway::Gateway;
use super::request::CallerRequest;
use super::stages;
use crate::capacity::{LARGE_WORK, Share};
use crate::protocol::{CallError, Json, Listing, Object, clip, text_result};
use crate::table::Scope;
use crate::telemetry;

const DEFAULT_LIMIT: u64 = 5;
const MAX_LIMIT: u64 = 50;
/// Only a query's first words count, and they are looked for in this much of it.
const MAX_QUERY_BYTES: usize = 4096;

pub const INSTRUCTIONS: &str =
    "Many tools are behind these two. Find one with search_tools, then run it with call_tool.";

pub fn tools() -> Json {
    Json::of(&json!([
        {
            "name": "search_tools",
            "description": "Find tools by keywords. Returns the best matches with their full definitions, to be run with call_tool.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "query": {"type": "string", "description": "Words for what the tool should do"},
                    "limit": {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT},
                },
                "required": ["query"],
            },
            "annotations": {"readOnlyHint": true},
        },
        {
            "name": "call_tool",
            "description": "Run a tool that search_tools found.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "name": {"type": "string", "description": "The tool's name, exactly as it was found"},
                    "arguments": {"type": "object", "description": "As the tool's inputSchema describes"},
                },
                "required": ["name"],
            },
        },
    ]))
}

/// Models often send a number or an object as its JSON text.
fn unquoted(value: &Json) -> Json {
    let inner = value.as_str().and_then(|text| Json::parse(text.into_owned().into()).ok());
    inner.unwrap_or_else(|| value.clone())
}

fn query_start(query: &str) -> String {
    query[..query.floor_char_boundary(MAX_QUERY_BYTES)].into()
}

impl Gateway {
    pub(super) async fn call_search_tool(
        &self,
        caller: &mut Caller,
        request: &mut CallerRequest,
        recorder: &mut telemetry::CallRecorder,
    ) -> Result<Object, Failure> {
        let tool = request.params.text("name").unwrap_or_default().into_owned();
        recorder.set_asked_for(&tool);
        let arguments = request.params.remove("arguments").unwrap_or(Json::EMPTY_OBJECT);
        let arguments = arguments
            .small_object()
            .map_err(|error| CallError::bad_arguments(format!("arguments: {error}")))?;
        // Behind the two tools lies all that `/mcp` has, under the same names.
        caller.scope = Scope::All;
        match tool.as_str() {
            "search_tools" => self.search_tools(caller, &arguments, &request.peer.memory).await,
            "call_tool" => {
                unwrap_call(request, &arguments)?;
                stages::run(self, caller, request, recorder).await
            }
            _ => Err(unknown_name(Listing::Tools, &tool).into()),
        }
    }

    async fn search_tools(
        &self,
        caller: &mut Caller,
        arguments: &Object,
        share: &Share,
    ) -> Result<Object, Failure> {
        let Some(query) = arguments.text("query").map(|query| query_start(&query)) else {
            return Err(CallError::bad_arguments("search_tools needs `query`, as text").into());
        };
        let limit = match arguments.get("limit") {
            Some(limit) if !limit.is_null() => unquoted(limit).read(),
            _ => Some(DEFAULT_LIMIT),
        };
        let Some(limit @ 1..) = limit else {
            return Err(
                CallError::bad_arguments("search_tools needs a `limit` of 1 or more").into()
            );
        };
        self.wait_for_lists(caller).await?;
        if !caller.table.has_search_index() {
            share.before_work(LARGE_WORK).await;
        }
        let entries = caller.table.search(&caller.principal, &query, limit.min(MAX_LIMIT) as usize);
        let size = entries.iter().map(|entry| entry.definition.as_bytes().len()).sum();
        share.before_work(size).await;
        // The model reads these, not the client, so they need no translation for its revision.
        let is_modern = true;
        let entries = entries.iter().filter(|entry| caller.is_in_session(entry));
        let definitions = entries.map(|entry| entry.render(&Scope::All, is_modern));
        let found = Object::new().with("tools", Json::array(definitions));
        Ok(text_result(&found.to_json().to_string()).with("structuredContent", found))
    }
}

/// Turns a call of `call_tool` into a call of the tool that its arguments name.
fn unwrap_call(request: &mut CallerRequest, arguments: &Object) -> Result<(), CallError> {
    let Some(name) = arguments.get("name").filter(|name| name.as_str().is_some()) else {
        return Err(CallError::bad_arguments("call_tool needs `name`, as text"));
    };
    // With `args` for `arguments`, the tool would run with none.
    if let Some((other, _)) = arguments.iter().find(|(key, _)| !["name", "arguments"].contains(key))
    {
        return Err(CallError::bad_arguments(format!(
            "call_tool has no argument `{}`; the tool's own go inside `arguments`",
            clip(other)
        )));
    }
    request.params.set("name", name.clone());
    if let Some(inner) = arguments.get("arguments") {
        // Unquoting makes a copy.
        let held = |copy: Json| copy.held_by(&request.peer.memory);
        let inner = if inner.is_string() { held(unquoted(inner))? } else { inner.clone() };
        request.params.set("arguments", inner);
    }
    // The client has not seen this tool's definition, so it mirrors nothing in headers.
    request.param_headers = None;
    Ok(())
}
