//! A plan for people: as text, or as Markdown for a pull request.

use std::collections::HashSet;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::access_changes::{AccessChange, Direction};
use super::access_groups::{AccessGroup, group_access, name_in_server, server_of};
use super::exposure::{EXPOSURE_MEND, Exposure};
use super::plan::Plan;
use super::server_changes::{ServerAction, ServerChange};
use super::text::{count, escape_invisible};
use crate::config::{Action, Difference, FieldChange, LOCK_FILE};
use crate::policy::SubjectKind;

/// GitHub refuses a comment of more than 65,536 characters.
const MAX_COMMENT_SIZE: usize = 60_000;
/// Longer values go on lines of their own.
const MAX_INLINE: usize = 72;
/// How many names a group of changes shows of its callers, of its writes, and of the rest.
const MAX_NAMES: usize = 8;

// ANSI styles.
const BOLD: &str = "1";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";

struct Line {
    /// `+` for what comes, `-` for what goes, `~` for what changes.
    mark: char,
    /// How far it is indented.
    depth: usize,
    text: String,
}

impl Line {
    fn new(mark: char, depth: usize, text: impl AsRef<str>) -> Self {
        Self { mark, depth, text: escape_invisible(text.as_ref()) }
    }
}

impl Plan {
    /// With `in_full`, each change of access has a line of its own.
    pub fn to_text(&self, in_color: bool, in_full: bool) -> String {
        let mut text = String::new();
        for (title, lines) in self.sections(in_full) {
            text += &format!("{}\n{}\n", paint(BOLD, title, in_color), as_text(&lines, in_color));
        }
        for note in self.notes() {
            text += &format!("{note}\n");
        }
        text + &self.summary() + "\n"
    }

    /// All that comes from a file or a server lies inside a code block, where it stays text.
    pub fn to_markdown(&self, in_full: bool) -> String {
        let mut text = format!("### Remora plan\n\n**{}**\n", self.summary());
        for note in self.notes() {
            text += &format!("\n{note}\n");
        }
        let sections = self.sections(in_full);
        for (index, (title, lines)) in sections.iter().enumerate() {
            // The sections still to come share the room that is left.
            let room = MAX_COMMENT_SIZE.saturating_sub(text.len()) / (sections.len() - index);
            text += &format!("\n#### {title}\n\n{}", as_diff_block(lines, room));
        }
        text
    }

    /// Those that are not empty, each with its title.
    fn sections(&self, in_full: bool) -> Vec<(&'static str, Vec<Line>)> {
        let access = if in_full {
            self.access.iter().map(AccessGroup::of_one).collect()
        } else {
            group_access(&self.access)
        };
        let settings = self.settings.iter().flat_map(|change| field_lines(change, 0));
        let sections = [
            ("Access", access.iter().flat_map(access_lines).collect::<Vec<_>>()),
            ("Exposed", self.exposed.iter().map(exposure_line).collect()),
            ("Servers", self.servers.iter().flat_map(server_lines).collect()),
            ("Tools", self.tools.iter().flat_map(difference_lines).collect()),
            ("Roles, users and keys", self.accounts.iter().flat_map(difference_lines).collect()),
            ("Settings", settings.collect()),
        ];
        sections.into_iter().filter(|(_, lines)| !lines.is_empty()).collect()
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.exposed.is_empty() {
            notes.push(format!("A misled model could send private data out: {EXPOSURE_MEND}."));
        }
        if !self.unlocked.is_empty() {
            let servers = escape_invisible(&self.unlocked.join(", "));
            notes.push(format!(
                "Not locked, so shown by pattern: {servers}. `remora lock` lists the tools."
            ));
        }
        for server in self.servers.iter().filter(|server| server.stale_lock) {
            let name = escape_invisible(&server.name);
            let field = server.field_bearing_on_lock().unwrap_or_default();
            notes.push(format!(
                "{LOCK_FILE} is stale for {name}, whose `{field}` changes: any tool that then \
                 differs is withheld. Run `remora lock {name}`."
            ));
        }
        if self.restart_needed {
            notes.push(
                "Remora itself must be restarted for `transport`, the listen address and `shared_state`.".into(),
            );
        }
        notes
    }

    fn summary(&self) -> String {
        let access = |wanted| self.access.iter().filter(|access| access.change == wanted).count();
        let servers = |wanted| self.servers.iter().filter(|server| server.action == wanted).count();
        let mut parts = Vec::new();
        for (number, noun, what_happens) in [
            (access(Direction::Gains), "permission", "gained"),
            (access(Direction::Loses), "permission", "lost"),
            (access(Direction::Keeps), "condition", "changed"),
            (servers(ServerAction::Start), "server", "to start"),
            (servers(ServerAction::Restart), "server", "to restart"),
            (servers(ServerAction::Stop), "server", "to stop"),
            (servers(ServerAction::Update), "server", "to update"),
            (self.tools.len(), "tool", "changed"),
            (self.accounts.len(), "account", "changed"),
            (self.settings.len(), "setting", "changed"),
        ] {
            if number > 0 {
                parts.push(format!("{} {what_happens}", count(number, noun)));
            }
        }
        if parts.is_empty() { "No changes.".into() } else { format!("{}.", parts.join(", ")) }
    }
}

pub fn differences_as_text(differences: &[Difference], in_color: bool) -> String {
    let lines: Vec<_> = differences.iter().flat_map(difference_lines).collect();
    as_text(&lines, in_color)
}

fn as_text(lines: &[Line], in_color: bool) -> String {
    let mut out = String::new();
    for Line { mark, depth, text } in lines {
        let color = match mark {
            '+' => GREEN,
            '-' => RED,
            _ => YELLOW,
        };
        let painted = paint(color, &format!("{mark} {text}"), in_color);
        out += &format!("{}{painted}\n", "  ".repeat(depth + 1));
    }
    out
}

fn paint(style: &str, text: &str, in_color: bool) -> String {
    if in_color { format!("\x1b[{style}m{text}\x1b[0m") } else { text.into() }
}

/// A Markdown code block with as many of the lines as fit in `room` bytes.
fn as_diff_block(lines: &[Line], room: usize) -> String {
    /// About what a line's mark and indentation take.
    const MARGIN: usize = 8;

    let mut block = String::new();
    let mut left_out = lines.len();
    for Line { mark, depth, text } in lines {
        if block.len() + text.len() + MARGIN > room {
            break;
        }
        // GitHub colours a mark in the first column only, and knows `!` for a change.
        let mark = if *mark == '~' { '!' } else { *mark };
        block += &format!("{mark} {}{text}\n", "  ".repeat(*depth));
        left_out -= 1;
    }
    // The fence is longer than any run of backticks in the text, which therefore cannot close it.
    let longest_run = block.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let mut out = format!("{fence}diff\n{block}{fence}\n");
    if left_out > 0 {
        let more = count(left_out, "more line");
        out += &format!("\n**{more} did not fit.** Run `remora plan` to see all.\n");
    }
    out
}

fn access_lines(AccessGroup { callers, changes }: &AccessGroup) -> Vec<Line> {
    let access = changes[0];
    let (mark, verb) = match access.change {
        Direction::Gains => ('+', "gain"),
        Direction::Loses => ('-', "lose"),
        Direction::Keeps => ('~', "keep"),
    };
    let who = match &callers[..] {
        [only] => format!("{only} {verb}s"),
        _ => format!("{} {verb}", some_names(callers.iter().map(String::as_str).collect())),
    };
    let conditions = access.conditions.join(" and ");
    let conditions = match access.change {
        _ if let Some(how) = &access.how => format!(" {how}"),
        Direction::Keeps if conditions.is_empty() => ", now on no condition".into(),
        Direction::Keeps => format!(", now {conditions}"),
        Direction::Gains if !conditions.is_empty() => format!(" {conditions}"),
        _ => String::new(),
    };
    let mut why = access.reason.clone();
    if let Some(place) = &access.place {
        let has_others = changes.iter().any(|other| other.place != access.place);
        why += &format!(", {place}{}", if has_others { " and other rules" } else { "" });
    }
    if changes.len() == 1 {
        let writes = if access.writes { " [writes]" } else { "" };
        return vec![Line::new(
            mark,
            0,
            format!("{who} {}{conditions}, {why}{writes}", access.subject),
        )];
    }
    let (what, server) = (count_by_kind(changes), server_of(access));
    let heading = format!("{who} {what} of {server}{conditions}, {why}");
    let mut lines = vec![Line::new(mark, 0, heading)];
    let (writes, rest): (Vec<&AccessChange>, Vec<_>) = changes.iter().partition(|it| it.writes);
    let label_of_rest = if writes.is_empty() { "in all" } else { "more" };
    for (chosen, label) in [(writes, "that may write"), (rest, label_of_rest)] {
        if !chosen.is_empty() {
            let names = some_names(chosen.iter().copied().map(name_in_server).collect());
            lines.push(Line::new(mark, 2, format!("{} {label}: {names}", chosen.len())));
        }
    }
    lines
}

/// Such as "3 tools, 1 prompt".
fn count_by_kind(changes: &[&AccessChange]) -> String {
    let kinds: Vec<_> = changes.iter().map(|it| SubjectKind::split(name_in_server(it)).0).collect();
    let mut parts = Vec::new();
    for (kind, noun) in [
        (SubjectKind::Tool, "tool"),
        (SubjectKind::Prompt, "prompt"),
        (SubjectKind::Resource, "resource"),
    ] {
        let number = kinds.iter().filter(|&&other| other == kind).count();
        if number > 0 {
            parts.push(count(number, noun));
        }
    }
    parts.join(", ")
}

fn some_names(names: Vec<&str>) -> String {
    match names.split_at_checked(MAX_NAMES) {
        Some((shown, rest @ [_, ..])) => {
            format!("{} and {} more (see --full)", shown.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

fn exposure_line(exposure: &Exposure) -> Line {
    Line::new(if exposure.is_new { '+' } else { '~' }, 0, exposure.describe())
}

fn server_lines(server: &ServerChange) -> Vec<Line> {
    let (mark, verb) = match server.action {
        ServerAction::Start => ('+', "starts"),
        ServerAction::Restart => ('~', "restarts"),
        ServerAction::Update => ('~', "changes, with no restart"),
        ServerAction::Stop => ('-', "stops"),
    };
    let mut lines = vec![Line::new(mark, 0, format!("{} {verb}", server.name))];
    for change in &server.fields {
        if change.field == "egress" {
            lines.extend(egress_lines(change, server));
        } else {
            lines.extend(field_lines(change, 2));
        }
    }
    lines
}

/// The hosts that a server gains and loses.
fn egress_lines(change: &FieldChange, server: &ServerChange) -> Vec<Line> {
    let line = |mark, text: &str| Line::new(mark, 2, format!("egress: {text}"));
    // With no list, it has every host unless it has no network.
    let hosts = |list: &Option<Value>, network: Option<&Value>| match list {
        Some(list) => Some(rows(Some(list).filter(|list| !list.is_null()))),
        None => network.is_some_and(|network| network == "none").then(Vec::new),
    };
    let network = server.fields.iter().find(|change| change.field == "network");
    let old = hosts(&change.before, network.and_then(|network| network.before.as_ref()));
    let new = hosts(&change.after, network.and_then(|network| network.after.as_ref()));
    let (old, new) = match (old, new) {
        (_, None) => return vec![line('+', "gains every host, since it has no list any more")],
        (Some(old), Some(new)) => (old, new),
        (None, Some(new)) if server.action == ServerAction::Start => (Vec::new(), new),
        (None, Some(new)) if new.is_empty() => return vec![line('-', "loses every host")],
        (None, Some(new)) => {
            return vec![line('-', &format!("loses every host but {}", new.join(", ")))];
        }
    };
    if old.is_empty() && new.is_empty() {
        return vec![line('~', "no host")];
    }
    let only_in = |hosts: &[String], others: &[String]| -> Vec<String> {
        let others: HashSet<_> = others.iter().collect();
        hosts.iter().filter(|host| !others.contains(host)).cloned().collect()
    };
    let gained = only_in(&new, &old).into_iter().map(|host| line('+', &format!("gains {host}")));
    let lost = only_in(&old, &new).into_iter().map(|host| line('-', &format!("loses {host}")));
    gained.chain(lost).collect()
}

fn difference_lines(difference: &Difference) -> Vec<Line> {
    with_fields(Line::new(mark_of(difference.action), 0, &difference.name), &difference.fields)
}

fn with_fields(heading: Line, fields: &[FieldChange]) -> Vec<Line> {
    let mut lines = vec![heading];
    lines.extend(fields.iter().flat_map(|change| field_lines(change, 2)));
    lines
}

fn mark_of(action: Action) -> char {
    match action {
        Action::Added => '+',
        Action::Changed => '~',
        Action::Removed => '-',
    }
}

/// One line where the change is short, and otherwise a diff under the field's name.
fn field_lines(change: &FieldChange, depth: usize) -> Vec<Line> {
    let field = &change.field;
    let old = change.before.as_ref().map(flow_style);
    let new = change.after.as_ref().map(flow_style);
    let together: String = old.iter().chain(&new).map(String::as_str).collect();
    let is_short = together.len() <= MAX_INLINE && !together.contains('\n');
    let is_rules =
        matches!(field.as_str(), "allow" | "deny" | "ask") || field.starts_with("labels.");
    let (mark, text) = match (&change.note, old, new) {
        (Some(note), ..) => ('~', note.clone()),
        (_, Some(old), Some(new)) if is_short && !is_rules => ('~', format!("{old} → {new}")),
        (_, None, Some(new)) if is_short => ('+', new),
        (_, Some(old), None) if is_short => ('-', old),
        _ => return diff_lines(change, depth),
    };
    vec![Line::new(mark, depth, format!("{field}: {text}"))]
}

fn diff_lines(FieldChange { field, before, after, .. }: &FieldChange, depth: usize) -> Vec<Line> {
    let mark = mark_of(Action::between(before.as_ref(), after.as_ref()));
    let mut lines = vec![Line::new(mark, depth, format!("{field}:"))];
    let old_rows = rows(before.as_ref());
    let new_rows = rows(after.as_ref());
    let old: Vec<_> = old_rows.iter().map(String::as_str).collect();
    let new: Vec<_> = new_rows.iter().map(String::as_str).collect();
    for row in TextDiff::configure().diff_slices(&old, &new).iter_all_changes() {
        let mark = match row.tag() {
            ChangeTag::Insert => '+',
            ChangeTag::Delete => '-',
            ChangeTag::Equal => continue,
        };
        lines.push(Line::new(mark, depth + 2, row.value()));
    }
    lines
}

/// A list by its items, and text by its lines.
fn rows(value: Option<&Value>) -> Vec<String> {
    match value {
        None => Vec::new(),
        Some(Value::Array(items)) => items.iter().map(flow_style).collect(),
        Some(other) => flow_style(other).split('\n').map(String::from).collect(),
    }
}

/// As YAML would have it on one line, without quotes.
fn flow_style(value: &Value) -> String {
    match value {
        Value::String(text) if !text.is_empty() => text.clone(),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(flow_style).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|(key, value)| format!("{key}: {}", flow_style(value))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        other => other.to_string(),
    }
}
