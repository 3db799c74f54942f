//! The catalog: a filtered list of tools, prompts and resources. A server's page has one too.

use std::collections::HashMap;

use askama::Template;
use bytesize::ByteSize;

use crate::admin::console::context::RequestContext;
use crate::admin::console::figures::Figures;
use crate::admin::console::format::truncate;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::tool_path;
use crate::admin::console::render::render;
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::console::stats::{Aggregate, Stats, StatsQuery};
use crate::admin::console::visibility::IndexedEntry;
use crate::admin::error::HttpResult;
use crate::http::Params;
use crate::policy::SubjectKind;
use crate::review::{count, escape_invisible};
use crate::table::{Entry, Group};
use crate::util::bytes_and_tokens;

const ENTRIES: Pagination = Pagination { param: "page", page_size: 50, noun: "entries" };
/// On a server's page, more follows the catalog.
const ENTRIES_OF_SERVER: Pagination = Pagination { page_size: 25, ..ENTRIES };
const MAX_NAME_BYTES: usize = 200;
const MAX_DESCRIPTION_BYTES: usize = 300;

/// The value and the label of each choice in the filter by kind.
pub const KIND_CHOICES: [(&str, &str); 3] =
    [("tool", "Tools"), ("prompt", "Prompts"), ("resource", "Resources")];

#[derive(Template)]
#[template(path = "catalog.html")]
struct CatalogPage<'a> {
    layout: &'a Layout,
    catalog: Catalog<'a>,
}

#[derive(Template)]
#[template(path = "parts/catalog.html")]
pub struct Catalog<'a> {
    layout: &'a Layout,
    query: &'a Params,
    /// The choices of the filter by server. Empty on one server's page.
    servers: Vec<&'a str>,
    items: Vec<CatalogItem<'a>>,
    sorter: Sorter<'a>,
    pager: Pager,
    /// What the tools that match the filter weigh together, on all pages. `None` if none does.
    total: Option<String>,
}

struct CatalogItem<'a> {
    entry: &'a Entry,
    name: String,
    description: String,
    definition_size: ByteSize,
    /// Of its own page, which only a tool has.
    path: Option<String>,
    calls: Figures,
    can_try: bool,
}

pub async fn show(cx: &RequestContext<'_>) -> HttpResult {
    render(&CatalogPage { layout: &cx.layout, catalog: Catalog::new(cx, None).await })
}

impl<'a> Catalog<'a> {
    /// Of one server, or of all.
    pub async fn new(cx: &'a RequestContext<'_>, group: Option<&Group>) -> Self {
        let server = group.map_or("", |group| &group.name);
        let last_day = StatsQuery { since: "24h", by: "name", server, ..Default::default() };
        // The catalog is shown even if the request log cannot be read.
        let stats = Stats::fetch(cx, last_day).await.unwrap_or_default();
        let by_name: HashMap<_, _> = stats
            .groups
            .iter()
            .map(|it| ((it.server.as_deref(), it.name.as_deref()), it))
            .collect();
        let no_calls = Aggregate::default();
        let calls_of = |entry: &Entry| {
            let key = (Some(&*entry.server), Some(&*entry.upstream_name));
            by_name.get(&key).copied().filter(|_| is_tool(entry)).unwrap_or(&no_calls)
        };
        let (range, servers) = match group {
            Some(group) => (group.entries.clone(), Vec::new()),
            None => (0..cx.table.entries.len(), cx.visible_server_names()),
        };
        let mut entries = cx.visible_entries(range);
        filter_entries(&cx.query, &mut entries);
        let total = total_weight(&entries);
        let sorter = Sorter::new(&cx.query, "sort", ENTRIES.param);
        sorter.sort(&mut entries, |IndexedEntry { entry, .. }, column| match column {
            "name" => SortKey::text(&entry.name),
            "server" => SortKey::text(&entry.server),
            "definition" => SortKey::count(entry.definition_size()),
            _ => calls_of(entry).sort_key(column),
        });
        let pagination = if group.is_some() { ENTRIES_OF_SERVER } else { ENTRIES };
        let pager = pagination.apply(&cx.query, &mut entries);
        let items = entries.into_iter().map(|IndexedEntry { index, entry }| CatalogItem {
            entry,
            name: display_name(&entry.name),
            description: display_description(entry, MAX_DESCRIPTION_BYTES),
            definition_size: ByteSize(entry.definition_size() as u64),
            path: is_tool(entry).then(|| tool_path(&entry.server, &entry.upstream_name)),
            calls: stats.figures_of(calls_of(entry)),
            can_try: is_tool(entry) && cx.principal.lists(index),
        });
        Self {
            layout: &cx.layout,
            query: &cx.query,
            servers,
            items: items.collect(),
            sorter,
            pager,
            total,
        }
    }
}

pub fn is_tool(entry: &Entry) -> bool {
    entry.subject().kind == SubjectKind::Tool
}

fn total_weight(entries: &[IndexedEntry]) -> Option<String> {
    let tools: Vec<_> = entries.iter().filter(|it| is_tool(it.entry)).collect();
    let bytes = tools.iter().map(|it| it.entry.definition_size() as u64).sum();
    let label = count(tools.len(), "tool");
    (!tools.is_empty()).then(|| format!("Definitions of {label}: {}.", bytes_and_tokens(bytes)))
}

/// Keeps the entries that match the controls of `parts/entry_filters.html`.
pub fn filter_entries(query: &Params, entries: &mut Vec<IndexedEntry>) {
    let server = query.get_non_empty("server");
    let kind = query.get_non_empty("kind");
    let words = query.word_filter("q");
    entries.retain(|IndexedEntry { entry, .. }| {
        server.is_none_or(|server| *entry.server == *server)
            && kind.is_none_or(|kind| kind_name(entry) == kind)
            && (words.is_empty() || words.matches(&format!("{} {}", entry.subject(), entry.name)))
    });
}

pub fn kind_name(entry: &Entry) -> &'static str {
    match entry.subject().kind {
        SubjectKind::Tool => "tool",
        SubjectKind::Prompt => "prompt",
        SubjectKind::Resource => "resource",
    }
}

/// Truncated. A name is one line, so a line break or a tab in it is spelled out too.
pub fn display_name(name: &str) -> String {
    escape_invisible(&truncate(name, MAX_NAME_BYTES))
}

pub fn display_description(entry: &Entry, max_bytes: usize) -> String {
    let definition = entry.definition.object().unwrap_or_default();
    truncate(&definition.text("description").unwrap_or_default(), max_bytes)
}
