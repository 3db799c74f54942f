//! The access grid: a column for each role or user, and a row for each server, which opens into a row
//! for each of its tools, prompts and resources.

use std::sync::Arc;

use askama::Template;
use serde_json::json;

use super::catalog::{display_name, filter_entries, is_tool, kind_name};
use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::escape::visible_json;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::{entry_path, tool_path};
use crate::admin::console::render::render_with_alert;
use crate::admin::console::tally::Tally;
use crate::admin::console::visibility::IndexedEntry;
use crate::admin::error::{HttpResult, bad_request, not_found};
use crate::admin::rules::RuleOwner;
use crate::config::Section;
use crate::http::{HttpError, Params};
use crate::policy::Subject;
use crate::table::{Decision, Entry, Principal, Verdict};

const SERVERS: Pagination = Pagination { param: "servers", page_size: 50, noun: "servers" };
const ROWS: Pagination = Pagination { param: "page", page_size: 100, noun: "entries" };
const COLUMNS_PER_PAGE: usize = 50;
/// Up to this many, a cell has room for the text of its rule.
const MAX_ROOMY_COLUMNS: usize = 5;

#[derive(Template)]
#[template(path = "access.html")]
struct AccessPage<'a> {
    layout: &'a Layout,
    query: &'a Params,
    /// Whether the columns are roles or users.
    section: Section,
    servers: Vec<&'a str>,
    columns: Vec<RuleOwner<'a>>,
    column_pager: Pager,
    is_compact: bool,
    blocks: Vec<ServerBlock<'a>>,
    server_pager: Pager,
    alert: Option<Alert>,
}

struct ServerBlock<'a> {
    name: &'a str,
    entry_count: usize,
    tallies: Vec<TallyCell>,
    /// The link that opens or closes it. `None` if all are open.
    toggle: Option<String>,
    /// Empty while it is closed.
    rows: Vec<Row<'a>>,
    row_pager: Option<Pager>,
}

/// What one column may use of a whole server.
struct TallyCell {
    class: &'static str,
    usable: usize,
    /// As in "3 allowed, 1 denied".
    summary: String,
    label: String,
    /// To that server and column alone.
    link: String,
}

struct Row<'a> {
    /// Of the entry, which makes ids that outlast a click.
    index: usize,
    entry: &'a Entry,
    name: String,
    cells: Vec<Cell>,
}

/// A toggle button.
struct Cell {
    aria_pressed: &'static str,
    class: &'static str,
    label: String,
    /// The rule that decides, or what is said in its absence.
    rule: String,
    /// Whose rule it is, unless it is the column's own.
    inherited_from: Option<String>,
    /// Whose rule it is and where, on a line of its own.
    rule_origin: String,
    /// What a click submits, as a JSON array: the column, the subject, and whether to allow it.
    form_value: String,
}

impl Cell {
    /// It shows what the rules say, even of a tool for which the user has no credential.
    fn new(column: &RuleOwner, subject: Subject, decision: &Decision) -> Self {
        let rule = decision.rule.as_deref();
        let (aria_pressed, class, text_without_rule) = match decision.verdict {
            Verdict::Allowed => ("true", "allowed", ""),
            Verdict::Conditional => ("mixed", "conditional", ""),
            Verdict::Ask => ("mixed", "asked", ""),
            Verdict::Denied if rule.is_some() => ("false", "denied", ""),
            Verdict::Denied => ("false", "unruled", "no rule"),
        };
        let click_allows = decision.verdict == Verdict::Denied;
        Self {
            aria_pressed,
            class,
            label: format!("{}: {subject}", column.name),
            rule: rule.map_or(text_without_rule.into(), ToString::to_string),
            inherited_from: rule
                .filter(|rule| !column.owns(rule))
                .map(|rule| rule.owner.to_string()),
            rule_origin: rule
                .map(|rule| format!("\n{}, {}", rule.owner, rule.place))
                .unwrap_or_default(),
            form_value: visible_json(&json!([column.name, subject.to_string(), click_allows])),
        }
    }
}

impl TallyCell {
    fn new(column: &RuleOwner, server: &str, tally: &Tally) -> Self {
        let class = match (tally.usable(), tally.denied) {
            (0, _) => "none",
            (_, 0) => "all",
            _ => "some",
        };
        let words: Vec<_> = tally.parts().into_iter().map(|(_, words)| words).collect();
        let mut query = Params::default();
        query.add("of", column.section.key());
        query.add("who", column.name);
        Self {
            class,
            usable: tally.usable(),
            summary: words.join(", "),
            label: format!("{}: {server}", column.name),
            link: query.link_with("server", server),
        }
    }
}

pub fn show(cx: &RequestContext) -> HttpResult {
    cx.actor.require_admin()?;
    render_grid(cx, None)
}

/// Handles a click on a cell.
pub async fn toggle(cx: &RequestContext<'_>) -> HttpResult {
    cx.actor.require_admin()?;
    let (name, subject_text, allow): (String, String, bool) =
        serde_json::from_str(cx.form.get("switch")).map_err(bad_request)?;
    let section = column_section(cx);
    let owner = RuleOwner::find(&cx.table.desired, section, &name)
        .ok_or_else(|| not_found(section.label(&name)))?;
    let subject = row_entries(cx)
        .iter()
        .map(|row| row.entry.subject())
        .find(|subject| subject.to_string() == subject_text)
        .ok_or_else(|| not_found(format!("`{subject_text}` any more")))?;

    match cx.admin.set_access(&cx.actor, &owner, subject, allow).await {
        Ok(()) => {
            Ok(cx.layout.redirect(&format!("/access{}", cx.query.link_with("of", section.key()))))
        }
        Err(error) => render_grid(cx, Some(toggle_alert(cx, &owner, subject, allow, error))),
    }
}

/// Says why a click changed nothing, and offers YAML if the change can be made in a file.
fn toggle_alert(
    cx: &RequestContext,
    owner: &RuleOwner,
    subject: Subject,
    allow: bool,
    mut error: HttpError,
) -> Alert {
    let mut entry = match owner.entry_with_access(subject, allow) {
        Ok(entry) => entry,
        Err(conflict) => return Alert::new(&conflict.into()),
    };
    let belongs_in_file = !owner.entry.managed || cx.layout.is_read_only;
    if !belongs_in_file {
        return Alert::new(&error);
    }
    // The hand-written files must be valid without `managed.yaml`.
    let server = cx.table.groups.get(subject.server).and_then(|group| group.server.as_ref());
    if server.is_some_and(|server| server.entry.managed) {
        error.message += &format!(
            ". A file cannot name `{}`, which was added here: move that server into a file, or \
             use a role or user that was added here too",
            subject.server
        );
        return Alert::new(&error);
    }
    if let Some(fields) = entry.as_object_mut() {
        fields.retain(|field, _| ["name", "allow", "deny", "ask"].contains(&field.as_str()));
    }
    Alert::new(&error).with_yaml(owner.section, entry)
}

fn render_grid(cx: &RequestContext, alert: Option<Alert>) -> HttpResult {
    let section = column_section(cx);
    let filter = cx.query.word_filter("who");
    let mut columns = RuleOwner::all(&cx.table.desired, section);
    columns.retain(|column| filter.matches(column.name));
    columns.sort_by_key(|column| column.name);
    let pagination =
        Pagination { param: "columns", page_size: COLUMNS_PER_PAGE, noun: section.key() };
    let column_pager = pagination.apply(&cx.query, &mut columns);

    let principals: Vec<_> =
        columns.iter().filter_map(|column| Some((column, column.principal(&cx.table)?))).collect();

    let mut entries = row_entries(cx);
    filter_entries(&cx.query, &mut entries);
    let mut servers: Vec<_> = entries.chunk_by(|a, b| a.entry.server == b.entry.server).collect();
    let are_all_open = servers.len() == 1 || entries.len() <= ROWS.page_size;
    let server_pager = SERVERS.apply(&cx.query, &mut servers);
    let blocks = servers.iter().filter_map(|it| server_block(cx, it, &principals, are_all_open));
    let blocks = blocks.collect();

    let page = AccessPage {
        layout: &cx.layout,
        query: &cx.query,
        section,
        servers: cx.visible_server_names(),
        is_compact: columns.len() > MAX_ROOMY_COLUMNS,
        blocks,
        server_pager,
        columns,
        column_pager,
        alert,
    };
    render_with_alert(&page, page.alert.as_ref())
}

/// What the query asks for. By default it is the roles, if there are any.
fn column_section(cx: &RequestContext) -> Section {
    match cx.query.get("of") {
        "roles" => Section::Roles,
        "" if !cx.table.desired.roles.is_empty() => Section::Roles,
        _ => Section::Users,
    }
}

/// Each server's are together.
fn row_entries<'a>(cx: &'a RequestContext) -> Vec<IndexedEntry<'a>> {
    cx.table.groups.values().flat_map(|group| cx.subjects_of(group)).collect()
}

/// `None` if there are no entries.
fn server_block<'a>(
    cx: &RequestContext,
    entries: &[IndexedEntry<'a>],
    columns: &[(&RuleOwner, Arc<Principal>)],
    are_all_open: bool,
) -> Option<ServerBlock<'a>> {
    let name = &*entries.first()?.entry.server;
    let is_open = are_all_open || cx.query.get("open") == name;
    let tallies = columns.iter().map(|(column, principal)| {
        TallyCell::new(column, name, &Tally::new(&cx.table, principal, entries))
    });
    let mut shown = if is_open { entries.to_vec() } else { Vec::new() };
    let row_pager = ROWS.apply(&cx.query, &mut shown);
    let rows = shown.into_iter().map(|IndexedEntry { index, entry }| {
        let cells = columns.iter().map(|(column, principal)| {
            Cell::new(column, entry.subject(), &cx.table.decide(principal, index, None))
        });
        Row { index, entry, name: display_name(&entry.upstream_name), cells: cells.collect() }
    });
    let on_first_page = Params::parse(cx.query.encode_with(ROWS.param, ""));
    let toggle = on_first_page.link_with("open", if is_open { "" } else { name });
    Some(ServerBlock {
        name,
        entry_count: entries.len(),
        tallies: tallies.collect(),
        toggle: (!are_all_open).then_some(toggle),
        rows: rows.collect(),
        row_pager: (is_open && entries.len() > ROWS.page_size).then_some(row_pager),
    })
}
