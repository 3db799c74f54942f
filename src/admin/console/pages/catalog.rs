//! The catalog: a filtered list of tools, prompts and resources. A server's page has one too.

use askama::Template;

use crate::admin::console::context::RequestContext;
use crate::admin::console::format::truncate;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::params::Params;
use crate::admin::console::render::render;
use crate::admin::console::visibility::IndexedEntry;
use crate::admin::error::HttpResult;
use crate::policy::SubjectKind;
use crate::review::escape_invisible;
use crate::table::{Entry, Group};

const ENTRIES: Pagination = Pagination { param: "page", page_size: 50, noun: "entries" };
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
    pager: Pager,
}

struct CatalogItem<'a> {
    entry: &'a Entry,
    name: String,
    description: String,
    can_try: bool,
}

pub fn show(cx: &RequestContext) -> HttpResult {
    render(&CatalogPage { layout: &cx.layout, catalog: Catalog::new(cx, None) })
}

impl<'a> Catalog<'a> {
    /// Of one server, or of all.
    pub fn new(cx: &'a RequestContext, group: Option<&Group>) -> Self {
        let (range, servers) = match group {
            Some(group) => (group.entries.clone(), Vec::new()),
            None => (0..cx.table.entries.len(), cx.visible_server_names()),
        };
        let mut entries = cx.visible_entries(range);
        filter_entries(&cx.query, &mut entries);
        let pager = ENTRIES.apply(&cx.query, &mut entries);
        let items = entries.into_iter().map(|IndexedEntry { index, entry }| CatalogItem {
            entry,
            name: display_name(&entry.name),
            description: display_description(entry, MAX_DESCRIPTION_BYTES),
            can_try: entry.subject().kind == SubjectKind::Tool && cx.principal.lists(index),
        });
        Self { layout: &cx.layout, query: &cx.query, servers, items: items.collect(), pager }
    }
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
