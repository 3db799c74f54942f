//! The index of one server's MCP App: its pages, and the tools that those may call.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::entry::Entry;
use crate::policy::normalize_uri;
use crate::protocol::{Listing, apps};

/// Entries are known by their indices in the table, and are those of all users together.
#[derive(Default)]
pub struct App {
    /// The tools that name a page, or say that they are there for one.
    pub(super) members: Vec<usize>,
    /// By normalized URI.
    pub(super) pages: BTreeMap<String, Page>,
    /// All tools that a page may call, by the server's own names.
    pub(super) callable: HashMap<Arc<str>, Vec<usize>>,
    /// The server's own URIs of the pages that `/mcp` lists with the server's name in them.
    qualified: HashSet<Arc<str>>,
}

#[derive(Default)]
pub(super) struct Page {
    /// Those that name it.
    pub tools: Vec<usize>,
    /// Those that it is.
    pub resources: Vec<usize>,
}

impl App {
    /// `None` if the server whose entries are in `range` has no part in an app.
    pub(super) fn of(entries: &[Entry], range: Range<usize>) -> Option<Arc<Self>> {
        let of_server = || range.clone().map(|index| (index, &entries[index]));
        let mut app = Self::default();
        for (index, entry) in of_server() {
            if entry.ui.belongs_to_app || !entry.ui.pages.is_empty() {
                app.members.push(index);
            }
            for uri in &entry.ui.pages {
                app.pages.entry(normalize_uri(uri)).or_default().tools.push(index);
            }
            if is_page(entry) && entry.merged_name.as_ref().is_some_and(|it| *it != entry.name) {
                app.qualified.insert(entry.name.clone());
            }
        }
        let is_same_for_all = |entry: &Entry| entry.is_listed_to(true) == entry.is_listed_to(false);
        if app.members.is_empty()
            && app.qualified.is_empty()
            && of_server().all(|(_, entry)| is_same_for_all(entry))
        {
            return None;
        }
        for (index, entry) in of_server() {
            if entry.listing == Listing::Tools && entry.ui.is_for_pages && entry.is_listed_to(true)
            {
                app.callable.entry(entry.upstream_name.clone()).or_default().push(index);
            } else if is_page(entry)
                && let Some(page) = app.pages.get_mut(entry.subject().name)
            {
                page.resources.push(index);
            }
        }
        Some(Arc::new(app))
    }

    pub fn has_qualified_pages(&self) -> bool {
        !self.qualified.is_empty()
    }

    pub fn is_qualified(&self, own_uri: &str) -> bool {
        self.qualified.contains(own_uri)
    }
}

fn is_page(entry: &Entry) -> bool {
    entry.listing == Listing::Resources && apps::is_page(&entry.name)
}

/// Of the servers that use one URI for a page, the first in `order` keeps it at `/mcp`. The others
/// get their names put into it, as does any URI that could pass for such a one.
pub(super) fn qualify_clashing_pages(entries: &mut [Entry], order: &[usize]) {
    let mut keepers = HashMap::default();
    let mut qualified = HashSet::default();
    for &index in order {
        let entry = &mut entries[index];
        if !is_page(entry) {
            continue;
        }
        let normal = entry.subject().name.to_owned();
        let looks_qualified =
            [&*entry.name, &normal].into_iter().find_map(apps::unqualify).is_some();
        let keeper = keepers.entry(normal).or_insert_with(|| entry.server.clone());
        if *keeper != entry.server || looks_qualified {
            entry.merged_name = apps::qualify(&entry.server, &entry.name).map(Arc::from);
            qualified.insert((entry.server.clone(), entry.name.to_string()));
        }
    }
    for entry in entries {
        let is_qualified =
            |&uri: &&String| qualified.contains(&(entry.server.clone(), uri.clone()));
        entry.qualified_pages = entry.ui.pages.iter().filter(is_qualified).cloned().collect();
    }
}
