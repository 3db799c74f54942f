//! The servers, tools, prompts and resources that a visitor may know of.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use askama::Template;

use super::Visit;
use super::page::{Frame, Page, html};
use super::query::{Pager, Query};
use super::text::shortened;
use crate::admin::request::not_found;
use crate::config::Section;
use crate::http::HttpError;
use crate::policy::Kind;
use crate::protocol::clip;
use crate::review::visible;
use crate::table::{Entry, Group};

const PAGE_SIZE: usize = 50;
pub const KINDS: [(&str, &str); 3] =
    [("tool", "Tools"), ("prompt", "Prompts"), ("resource", "Resources")];

#[derive(Template)]
#[template(path = "catalog.html")]
struct CatalogPage<'a> {
    frame: &'a Frame,
    catalog: Catalog<'a>,
}

#[derive(Template)]
#[template(path = "parts/catalog.html")]
pub struct Catalog<'a> {
    frame: &'a Frame,
    query: &'a Query,
    /// To choose from. Empty on one server's page.
    servers: Vec<&'a str>,
    items: Vec<Item<'a>>,
    pager: Pager,
}

struct Item<'a> {
    entry: &'a Entry,
    name: String,
    description: String,
    can_try: bool,
}

pub fn kind_of(entry: &Entry) -> &'static str {
    match entry.subject().kind {
        Kind::Tool => "tool",
        Kind::Prompt => "prompt",
        Kind::Resource => "resource",
    }
}

/// With what a model would read and a person would not see spelled out.
pub fn description_of(entry: &Entry, most: usize) -> String {
    let definition = entry.definition.object().unwrap_or_default();
    let text = shortened(&definition.text("description").unwrap_or_default(), most);
    text.lines().map(visible).collect::<Vec<_>>().join("\n")
}

impl Visit<'_> {
    pub(super) fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.table
            .groups
            .values()
            .filter(|it| self.actor.is_admin || it.is_reached_by(&self.principal))
    }

    pub(super) fn server_names(&self) -> Vec<&str> {
        self.groups().map(|group| &*group.name).collect()
    }

    pub(super) fn group(&self, name: &str) -> Result<&Arc<Group>, HttpError> {
        let found = self.groups().find(|group| *group.name == *name);
        found.ok_or_else(|| not_found(Section::Servers.label(clip(name))))
    }

    /// What is listed to the visitor and, for an admin, all that is not one other user's own.
    pub(super) fn entries(&self, range: Range<usize>) -> Vec<(usize, &Entry)> {
        let is_shown = |&(index, entry): &(usize, &Entry)| {
            let is_theirs = entry.owner.is_none() || entry.owner == self.actor.user;
            self.principal.lists(index) || self.actor.is_admin && is_theirs
        };
        let entries = range.map(|index| (index, &self.table.entries[index]));
        let mut shown: Vec<_> = entries.filter(is_shown).collect();
        // Of a shared entry and the visitor's own copy, theirs is the one that they can call.
        let own = shown.iter().filter(|(_, entry)| entry.owner.is_some());
        let own: HashSet<_> = own.map(|(_, it)| (&it.server, kind_of(it), &it.name)).collect();
        shown.retain(|(_, it)| {
            it.owner.is_some()
                || own.is_empty()
                || !own.contains(&(&it.server, kind_of(it), &it.name))
        });
        shown
    }

    /// The test that the query's `server`, `kind` and `q` make of an entry.
    pub(super) fn entry_filter(&self) -> impl Fn(&Entry) -> bool {
        let (server, kind) = (self.query.get("server"), self.query.get("kind"));
        let (matches, has_words) = (self.query.filter("q"), !self.query.get("q").is_empty());
        move |entry| {
            (server.is_empty() || *entry.server == *server)
                && (kind.is_empty() || kind_of(entry) == kind)
                && (!has_words || matches(&format!("{} {}", entry.subject(), entry.name)))
        }
    }

    pub(super) fn catalog_of(&self, group: Option<&Group>) -> Catalog<'_> {
        let range = group.map_or(0..self.table.entries.len(), |group| group.entries.clone());
        let (mut entries, is_wanted) = (self.entries(range), self.entry_filter());
        entries.retain(|(_, entry)| is_wanted(entry));
        let pager = self.query.page("page", &mut entries, PAGE_SIZE, "entries");
        let items = entries.into_iter().map(|(index, entry)| Item {
            entry,
            name: visible(&shortened(&entry.name, 200)),
            description: description_of(entry, 300),
            can_try: entry.subject().kind == Kind::Tool && self.principal.lists(index),
        });
        let servers = if group.is_some() { Vec::new() } else { self.server_names() };
        Catalog { frame: &self.frame, query: &self.query, servers, items: items.collect(), pager }
    }

    pub(super) fn catalog(&self) -> Page {
        html(&CatalogPage { frame: &self.frame, catalog: self.catalog_of(None) })
    }
}
