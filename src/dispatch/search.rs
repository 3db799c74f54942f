//! The two tools of `/mcp/_search`.

use std::sync::Arc;

use serde_json::json;

use super::route::unknown;
use super::{Caller, Failure, Gateway, Request};
use crate::protocol::{CallError, Json, Listing, Object, text_result};
use crate::table::Scope;
use crate::telemetry;

const DEFAULT_LIMIT: u64 = 5;
const MAX_LIMIT: u64 = 50;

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

impl Gateway {
    pub(super) async fn search(
        self: &Arc<Self>,
        caller: &mut Caller,
        mut request: Request,
        record: &mut telemetry::Call,
    ) -> Result<Object, Failure> {
        let tool = request.params.text("name").unwrap_or_default().into_owned();
        record.asked_for(&tool);
        let given = request.params.remove("arguments").unwrap_or(Json::EMPTY_OBJECT);
        let given = given
            .object()
            .map_err(|error| CallError::bad_arguments(format!("arguments: {error}")))?;
        let needs = |what: &str| CallError::bad_arguments(format!("{tool} needs {what}"));
        caller.scope = Scope::All;
        match tool.as_str() {
            "search_tools" => {
                let query = given.text("query").ok_or_else(|| needs("`query`, as text"))?;
                let limit = given
                    .get("limit")
                    .filter(|it| !it.is_null())
                    .map_or(Some(DEFAULT_LIMIT), |limit| unquoted(limit).read());
                let limit = limit
                    .filter(|&limit| limit > 0)
                    .ok_or_else(|| needs("a `limit` of 1 or more"))?;
                self.settle_briefly(caller).await?;
                let found =
                    caller.table.search(&caller.principal, &query, limit.min(MAX_LIMIT) as usize);
                let found = Object::new()
                    .with("tools", Json::array(found.iter().map(|it| it.render(true, true))));
                Ok(text_result(&found.to_json().to_string()).with("structuredContent", found))
            }
            "call_tool" => {
                let name = given.get("name").filter(|name| name.as_str().is_some());
                request.params.set("name", name.cloned().ok_or_else(|| needs("`name`, as text"))?);
                given.get("arguments").inspect(|it| request.params.set("arguments", unquoted(it)));
                // The client has not seen this tool's definition, so it mirrors nothing.
                request.mirrored = None;
                self.call(caller, &mut request, record).await
            }
            _ => Err(unknown(Listing::Tools, &tool).into()),
        }
    }
}
