//! The page that calls a tool from a form, with the signed-in user's own rights.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::time::Instant;

use super::catalog::display_description;
use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::form::{Control, ToolParameter};
use crate::admin::console::format::{format_millis, truncate};
use crate::admin::console::layout::Layout;
use crate::admin::console::render::render_with_alert;
use crate::admin::error::{HttpResult, bad_request, not_found};
use crate::dispatch::{Caller, CallerRequest};
use crate::http::Params;
use crate::protocol::{Abilities, Json, Listing, Method, Object, Outcome, Peer, Revision, clip};
use crate::table::{Entry, Scope};

const MAX_DESCRIPTION_BYTES: usize = 8 << 10;
const MAX_BLOCKS: usize = 50;
const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_IMAGE_BYTES: usize = 4 << 20;
/// An image of any other type is shown as its JSON.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

#[derive(Template)]
#[template(path = "try_tool.html")]
struct TryToolPage<'a> {
    layout: &'a Layout,
    server: &'a str,
    name: &'a str,
    description: String,
    is_read_only: bool,
    controls: Vec<Control>,
    more_arguments: &'a str,
    schema: String,
    result: Option<CallResult>,
    alert: Option<Alert>,
}

/// The tool that the query names.
struct SelectedTool<'a> {
    server: &'a str,
    name: &'a str,
    scope: Scope,
    entry: &'a Entry,
    input_schema: Value,
}

struct CallResult {
    is_error: bool,
    duration: String,
    blocks: Vec<ContentBlock>,
    /// The whole result or error.
    json: String,
}

enum ContentBlock {
    Text(String),
    /// A `data:` URL.
    Image(String),
}

pub fn show(cx: &RequestContext, server: &str) -> HttpResult {
    render_page(cx, &SelectedTool::find(cx, server)?, None, None)
}

pub async fn submit(cx: &RequestContext<'_>, server: &str) -> HttpResult {
    let tool = SelectedTool::find(cx, server)?;
    let arguments = match tool.read_arguments(&cx.form) {
        Ok(arguments) => arguments,
        Err(error) => return render_page(cx, &tool, None, Some(Alert::new(&error))),
    };
    let started_at = Instant::now();
    let outcome = tool.call(cx, arguments).await;
    let mut result = CallResult::new(outcome, started_at.elapsed());
    if result.is_error {
        result.json = cx.shown_error(&result.json);
        for block in &mut result.blocks {
            if let ContentBlock::Text(text) = block {
                *text = cx.shown_error(text);
            }
        }
    }
    render_page(cx, &tool, Some(result), None)
}

fn render_page(
    cx: &RequestContext,
    tool: &SelectedTool,
    result: Option<CallResult>,
    alert: Option<Alert>,
) -> HttpResult {
    let parameters = ToolParameter::all(&tool.input_schema);
    let page = TryToolPage {
        layout: &cx.layout,
        server: tool.server,
        name: tool.name,
        description: display_description(tool.entry, MAX_DESCRIPTION_BYTES),
        is_read_only: tool.entry.read_only,
        controls: parameters.iter().map(|parameter| parameter.control(&cx.form)).collect(),
        more_arguments: cx.form.get("more"),
        schema: truncate(&format!("{:#}", tool.input_schema), MAX_TEXT_BYTES),
        result,
        alert,
    };
    render_with_alert(&page, page.alert.as_ref())
}

impl<'a> SelectedTool<'a> {
    fn find(cx: &'a RequestContext, server: &'a str) -> HttpResult<Self> {
        let scope = Scope::Server(cx.visible_group(server)?.name.clone());
        let name = cx.query.get("tool");
        let entry = match cx.table.find(&cx.principal, &scope, Listing::Tools, name) {
            Some(index) if cx.principal.lists(index) => &cx.table.entries[index],
            _ => return Err(not_found(format!("tool `{}` that you may use", clip(name)))),
        };
        let mut definition: Value = entry.definition.read().unwrap_or_default();
        Ok(Self { server, name, scope, entry, input_schema: definition["inputSchema"].take() })
    }

    /// The object in "More arguments", with the value of each control on top.
    fn read_arguments(&self, form: &Params) -> HttpResult<Object> {
        let more_arguments = match form.get("more").trim() {
            "" => "{}",
            json => json,
        };
        let mut arguments = Object::parse(&more_arguments.to_owned().into()).map_err(|error| {
            bad_request(format!("More arguments should be a JSON object: {error}"))
        })?;
        for parameter in ToolParameter::all(&self.input_schema) {
            if let Some(value) = parameter.read(form)? {
                arguments.insert(parameter.name, value);
            }
        }
        Ok(arguments)
    }

    async fn call(&self, cx: &RequestContext<'_>, arguments: Object) -> Outcome {
        let gateway = &cx.admin.gateway;
        let caller = Caller::new(&gateway.table, cx.session.credential(), self.scope.clone())?;
        let params = Object::new().with("name", self.name).with("arguments", arguments);
        let mut request = CallerRequest::new(Method::CallTool, params);
        // The console shows no page, so it claims to only for a tool that is not there otherwise.
        if !self.entry.is_listed_to(false) {
            request.peer = Arc::new(Peer::new(Revision::MODERN, Abilities::APPS, None));
        }
        // Boxed, or the future of every console request would be as large as a call's. As a trait
        // object, or its type would nest deeper than the compiler follows.
        gateway.serve_internal(caller, request).boxed().await
    }
}

impl CallResult {
    fn new(outcome: Outcome, elapsed: Duration) -> Self {
        let duration = format_millis(elapsed.as_secs_f64() * 1000.0);
        match outcome {
            Ok(result) => Self {
                is_error: result.is_true("isError"),
                duration,
                blocks: content_blocks(&result),
                json: pretty_if_json(&result.to_json().to_string()),
            },
            Err(error) => Self {
                is_error: true,
                duration,
                json: pretty_if_json(&error.to_object().to_json().to_string()),
                blocks: vec![ContentBlock::Text(error.message)],
            },
        }
    }
}

/// The blocks of `content` or, if there are none, one for `structuredContent`.
fn content_blocks(result: &Object) -> Vec<ContentBlock> {
    let content = result.get("content").and_then(Json::items).unwrap_or_default();
    if content.is_empty()
        && let Some(structured) = result.get("structuredContent")
    {
        return vec![ContentBlock::new(structured)];
    }
    content.take(MAX_BLOCKS).map(|block| ContentBlock::new(&block)).collect()
}

impl ContentBlock {
    fn new(block: &Json) -> Self {
        let fields = block.object().unwrap_or_default();
        if let Some(text) = fields.text("text") {
            return Self::Text(pretty_if_json(&text));
        }
        if let Some(mime_type) = fields.text("mimeType")
            && let Some(data) = fields.text("data")
            && IMAGE_TYPES.contains(&&*mime_type)
            && data.len() <= MAX_IMAGE_BYTES
        {
            return Self::Image(format!("data:{mime_type};base64,{data}"));
        }
        Self::Text(pretty_if_json(&block.to_string()))
    }
}

/// Indents a JSON object or array, keeping the spelling of its numbers. Long text is truncated.
pub fn pretty_if_json(text: &str) -> String {
    let is_json = text.len() <= MAX_TEXT_BYTES
        && text.starts_with(['{', '['])
        && Json::parse(text.to_owned().into()).is_ok();
    if is_json {
        truncate(gjson::get(text, "@pretty").json(), MAX_TEXT_BYTES)
    } else {
        truncate(text, MAX_TEXT_BYTES)
    }
}
