//! The grid of who may use what.

use std::collections::HashSet;

use askama::Template;
use http::StatusCode;
use serde_json::json;

use super::Visit;
use super::catalog::kind_of;
use super::page::{Frame, Page, Setback, html_as, path_of, status_of};
use super::query::{Pager, Query};
use super::text::shortened;
use crate::admin::access::Holder;
use crate::admin::request::{bad, not_found};
use crate::config::Section;
use crate::http::HttpError;
use crate::policy::Kind;
use crate::review::visible;
use crate::table::{Decision, Entry, Verdict};

const ROWS: usize = 40;
const COLUMNS: usize = 6;

#[derive(Template)]
#[template(path = "access.html")]
struct Grid<'a> {
    frame: &'a Frame,
    query: &'a Query,
    section: Section,
    servers: Vec<&'a str>,
    holders: Vec<Holder<'a>>,
    holder_pager: Pager,
    rows: Vec<Row<'a>>,
    row_pager: Pager,
    setback: Option<Setback>,
}

struct Row<'a> {
    entry: &'a Entry,
    name: String,
    cells: Vec<Cell>,
}

struct Cell {
    /// As `aria-pressed` says it.
    pressed: &'static str,
    class: &'static str,
    label: String,
    rule: String,
    /// Whose rule it is, if not the holder's own.
    owner: Option<String>,
    place: String,
    /// What a click sends.
    switch: String,
}

impl Cell {
    /// It shows what the rules say, also of a tool for which the user has no credential.
    fn new(holder: &Holder, entry: &Entry, Decision { verdict, rule, .. }: Decision) -> Self {
        let subject = entry.subject();
        let rule = rule.as_deref();
        let (pressed, class, without_rule) = match verdict {
            Verdict::Allowed => ("true", "allowed", "unrestricted"),
            Verdict::Conditional => ("mixed", "conditional", ""),
            Verdict::Denied => {
                ("false", if rule.is_some() { "denied" } else { "unruled" }, "no rule")
            }
        };
        Self {
            pressed,
            class,
            label: format!("{}: {subject}", holder.name),
            rule: rule.map_or(without_rule.into(), ToString::to_string),
            owner: rule.filter(|rule| !holder.owns(rule)).map(|rule| rule.owner.to_string()),
            place: rule.map(|rule| format!("{}, {}", rule.owner, rule.place)).unwrap_or_default(),
            switch: json!([holder.name, subject.to_string(), verdict == Verdict::Denied])
                .to_string(),
        }
    }
}

impl Visit<'_> {
    fn holder_section(&self) -> Section {
        match self.query.get("of") {
            "roles" => Section::Roles,
            "" if !self.table.desired.roles.is_empty() => Section::Roles,
            _ => Section::Users,
        }
    }

    /// Each once. Rules must be able to name a tool that only some users were shown, but a URI
    /// found with somebody's own credential stays theirs.
    fn ruled(&self) -> impl Iterator<Item = (usize, &Entry)> {
        let mut seen = HashSet::new();
        self.table.entries.iter().enumerate().filter(move |(_, entry)| {
            let subject = entry.subject();
            let is_private = entry.owner.is_some() && entry.owner != self.actor.user;
            !(is_private && subject.kind == Kind::Resource)
                && seen.insert((subject.server, subject.kind, subject.name))
        })
    }

    pub(super) fn grid(&self, setback: Option<Setback>) -> Page {
        self.actor.require_admin()?;
        let (section, matches) = (self.holder_section(), self.query.filter("who"));
        let mut holders = Holder::all(&self.table.desired, section);
        holders.retain(|holder| matches(holder.name));
        holders.sort_by_key(|holder| holder.name);
        let holder_pager = self.query.page("columns", &mut holders, COLUMNS, section.key());
        let is_wanted = self.entry_filter();
        let mut entries: Vec<_> = self.ruled().filter(|(_, entry)| is_wanted(entry)).collect();
        let row_pager = self.query.page("page", &mut entries, ROWS, "entries");
        let columns: Vec<_> = (holders.iter())
            .filter_map(|holder| Some((holder, holder.principal(&self.table)?)))
            .collect();
        let rows = entries.into_iter().map(|(index, entry)| Row {
            entry,
            name: visible(&shortened(&entry.original, 200)),
            cells: (columns.iter())
                .map(|(holder, who)| Cell::new(holder, entry, self.table.decide(who, index, None)))
                .collect(),
        });
        let page = Grid {
            frame: &self.frame,
            query: &self.query,
            section,
            servers: self.server_names(),
            rows: rows.collect(),
            holders,
            holder_pager,
            row_pager,
            setback,
        };
        html_as(status_of(page.setback.as_ref()), &page)
    }

    pub(super) async fn switch(&self) -> Page {
        self.actor.require_admin()?;
        let (name, subject, allow): (String, String, bool) =
            serde_json::from_str(self.form.get("switch")).map_err(bad)?;
        let section = self.holder_section();
        let holder = Holder::find(&self.table.desired, section, &name);
        let holder = holder.ok_or_else(|| not_found(section.label(&name)))?;
        let entry = self
            .ruled()
            .map(|(_, entry)| entry)
            .find(|entry| entry.subject().to_string() == subject);
        let subject = entry.ok_or_else(|| not_found(format!("`{subject}` any more")))?.subject();
        let Err(refusal) = self.admin.switch(&self.actor, &holder, subject, allow).await else {
            return Ok(self
                .frame
                .redirect(&format!("/access{}", self.query.with("of", section.key()))));
        };
        let is_for_a_file = !holder.entry.managed || self.frame.is_read_only;
        let server = self.table.groups.get(subject.server).and_then(|it| it.server.as_ref());
        let setback = match holder.switched(subject, allow) {
            // The files must be valid by themselves.
            Ok(_) if is_for_a_file && server.is_some_and(|it| it.entry.managed) => {
                let message = format!(
                    "{}. A file cannot name `{}`, which was added here: move that server into a \
                     file, or use a role or user that was added here too",
                    refusal.message, subject.server
                );
                Setback::new(&HttpError { message, ..refusal })
            }
            Ok(mut entry) if is_for_a_file => {
                if let Some(fields) = entry.as_object_mut() {
                    fields.retain(|field, _| ["name", "allow", "deny"].contains(&field.as_str()));
                }
                Setback::new(&refusal).offering(section, entry)
            }
            Ok(_) => Setback::new(&refusal),
            Err(why) => Setback::new(&HttpError::new(StatusCode::CONFLICT, why)),
        };
        self.grid(Some(setback))
    }
}
