//! The access grid: a row for each tool, prompt and resource, and a column for each role or user.

use std::collections::HashSet;

use askama::Template;
use serde_json::json;

use super::catalog::{display_name, filter_entries, kind_name};
use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::escape::visible_json;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::entry_path;
use crate::admin::console::render::render_with_alert;
use crate::admin::console::visibility::IndexedEntry;
use crate::admin::error::{HttpResult, bad_request, not_found};
use crate::admin::rules::RuleOwner;
use crate::config::Section;
use crate::http::{HttpError, Params};
use crate::policy::{Subject, SubjectKind};
use crate::table::{Decision, Entry, Table, Verdict};

const ROWS: Pagination = Pagination { param: "page", page_size: 40, noun: "entries" };
const COLUMNS_PER_PAGE: usize = 6;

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
    rows: Vec<Row<'a>>,
    row_pager: Pager,
    alert: Option<Alert>,
}

struct Row<'a> {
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
                .map(|rule| format!("{}, {}", rule.owner, rule.place))
                .unwrap_or_default(),
            form_value: visible_json(&json!([column.name, subject.to_string(), click_allows])),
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

    let mut entries = row_entries(cx);
    filter_entries(&cx.query, &mut entries);
    let row_pager = ROWS.apply(&cx.query, &mut entries);

    let page = AccessPage {
        layout: &cx.layout,
        query: &cx.query,
        section,
        servers: cx.visible_server_names(),
        rows: rows(&cx.table, &entries, &columns),
        row_pager,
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

/// One entry for each subject. That includes tools and prompts that only some users are offered,
/// since rules must be able to name them. A URI found with another user's credential stays private.
fn row_entries<'a>(cx: &'a RequestContext) -> Vec<IndexedEntry<'a>> {
    let mut seen = HashSet::new();
    let mut entries = Vec::new();
    let groups = cx.table.groups.values();
    for (index, entry) in groups.flat_map(|group| group.entries_in_use(&cx.table.entries)) {
        let subject = entry.subject();
        let is_private = subject.kind == SubjectKind::Resource && cx.belongs_to_another_user(entry);
        if !is_private && seen.insert((subject.server, subject.kind, subject.name)) {
            entries.push(IndexedEntry { index, entry });
        }
    }
    entries
}

fn rows<'a>(table: &Table, entries: &[IndexedEntry<'a>], columns: &[RuleOwner]) -> Vec<Row<'a>> {
    let principals: Vec<_> =
        columns.iter().filter_map(|column| Some((column, column.principal(table)?))).collect();
    let mut rows = Vec::new();
    for &IndexedEntry { index, entry } in entries {
        let cells = principals.iter().map(|(column, principal)| {
            Cell::new(column, entry.subject(), &table.decide(principal, index, None))
        });
        rows.push(Row { entry, name: display_name(&entry.upstream_name), cells: cells.collect() });
    }
    rows
}
