//! One tool's page: what it is, what it weighs, its traffic, and who may use it.

use askama::Template;

use super::catalog::{display_description, display_name};
use super::traffic::Traffic;
use super::try_tool::pretty_if_json;
use super::who_may::WhoMay;
use crate::admin::console::context::RequestContext;
use crate::admin::console::layout::Layout;
use crate::admin::console::render::render;
use crate::admin::console::stats::StatsQuery;
use crate::admin::error::{HttpResult, not_found};
use crate::policy::Place;
use crate::protocol::clip;
use crate::table::Entry;
use crate::util::bytes_and_tokens;

const MAX_DESCRIPTION_BYTES: usize = 2 << 10;

#[derive(Template)]
#[template(path = "tool.html")]
struct ToolPage<'a> {
    layout: &'a Layout,
    entry: &'a Entry,
    name: String,
    description: String,
    definition: String,
    weight: String,
    can_try: bool,
    /// Where it or its server is declared. Only for an admin, as is `who_may`.
    place: Option<&'a Place>,
    who_may: Option<WhoMay<'a>>,
    traffic: Traffic<'a>,
}

pub async fn show(cx: &RequestContext<'_>, server: &str) -> HttpResult {
    let group = cx.visible_group(server)?;
    let name = cx.query.get("name");
    let tool = cx.visible_tool(group, name);
    let tool = tool.ok_or_else(|| not_found(format!("tool `{}`", clip(name))))?;
    let entry = tool.entry;
    let server_place = group.server.as_ref().map(|server| &server.place);
    let place = server_place.or(entry.declaration.as_ref().map(|tool| &tool.place));
    let calls = StatsQuery { server, name: &entry.upstream_name, ..Default::default() };
    render(&ToolPage {
        layout: &cx.layout,
        entry,
        name: display_name(&entry.name),
        description: display_description(entry, MAX_DESCRIPTION_BYTES),
        definition: pretty_if_json(&entry.definition.to_string()),
        weight: bytes_and_tokens(entry.definition_size() as u64),
        can_try: cx.principal.lists(tool.index),
        place: place.filter(|_| cx.actor.is_admin),
        traffic: Traffic::fetch(cx, calls).await,
        who_may: WhoMay::use_tool(cx, tool),
    })
}
