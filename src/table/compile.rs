//! From what the files ask for and what the servers offer, to a table. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio::time::Instant;

use super::people::People;
use super::{Entry, Group, NameIndex, Source, Table};
use crate::backend::{Declared, DeclaredTool};
use crate::config::{Desired, Server};
use crate::protocol::{Listing, Object};
use crate::upstream::Catalog;

/// However much is wrong with a server, its status stays readable.
const MAX_WARNINGS: usize = 100;

/// A server, and the user whose own credential it runs with.
pub type Id = (Arc<str>, Option<Arc<str>>);

#[derive(Default)]
pub struct Observed {
    pub sources: BTreeMap<Id, Source>,
    pub declared: Declared,
    /// Since when `declared` has been incomplete.
    pub pending_since: Option<Instant>,
    /// The state folder has served users, so it is never open again.
    pub has_served_users: bool,
}

pub fn compile(desired: &Arc<Desired>, observed: &Observed, generation: u64) -> Table {
    let mut declared: Vec<(&Arc<str>, Vec<&Arc<DeclaredTool>>)> = Vec::new();
    let mut places = HashMap::new();
    for tool in &observed.declared.tools {
        let place = *places.entry(tool.server()).or_insert(declared.len());
        if place == declared.len() {
            declared.push((tool.server(), Vec::new()));
        }
        declared[place].1.push(tool);
    }
    let (mut entries, mut groups) = (Vec::new(), BTreeMap::new());
    let server_of = |name: &str| desired.servers.iter().find(|server| server.name == name);
    let named = declared.iter().map(|(name, _)| Arc::clone(name));
    for name in named.chain(desired.servers.iter().map(|server| server.name.as_str().into())) {
        groups.entry(name.clone()).or_insert_with(|| {
            let mut builder = Builder::new(&name, server_of(&name), &mut entries);
            let tools = places.get(&name).map_or(&[][..], |&place| &declared[place].1);
            tools.iter().for_each(|tool| builder.add_declared(tool, None));
            builder.add_discovered(desired, observed);
            builder.group
        });
    }
    let merged = merge(&mut entries, &mut groups);
    groups.values_mut().for_each(|group| group.warnings.truncate(MAX_WARNINGS));
    let groups = groups.into_iter().map(|(name, group)| (name, Arc::new(group))).collect();
    Table {
        people: People::new(desired, &entries, &groups, observed.has_served_users),
        desired: desired.clone(),
        generation,
        entries,
        groups,
        merged,
        search: Default::default(),
        rendered: Default::default(),
    }
}

struct Builder<'a> {
    group: Group,
    entries: &'a mut Vec<Entry>,
}

impl<'a> Builder<'a> {
    fn new(name: &Arc<str>, server: Option<&Arc<Server>>, entries: &'a mut Vec<Entry>) -> Self {
        let group = Group {
            name: name.clone(),
            server: server.cloned(),
            entries: entries.len()..entries.len(),
            warnings: Vec::new(),
            shelves: NameIndex::default(),
            shared: None,
            own: HashMap::new(),
            schemes: Default::default(),
            pending: None,
        };
        Self { group, entries }
    }

    fn add_declared(&mut self, tool: &Arc<DeclaredTool>, shaped_by: Option<&Server>) {
        if let Some(mut entry) = self.shape(Listing::Tools, shaped_by, tool.definition().clone()) {
            entry.declared = Some(tool.clone());
            self.shelve(entry);
        }
    }

    fn add_discovered(&mut self, desired: &Desired, observed: &Observed) {
        let Some(server) = self.group.server.clone() else {
            self.group.pending = observed.pending_since;
            return;
        };
        if let Some(api) = observed.declared.apis.get(&server.name)
            && !desired.stopped.contains(&server.name)
        {
            api.tools.iter().for_each(|tool| self.add_declared(tool, Some(&server)));
            self.group.warnings.extend(api.skipped.iter().map(|why| format!("skipped {why}")));
            self.group.pending = observed.pending_since.filter(|_| api.pending);
        }
        let name = self.group.name.clone();
        let sources = observed.sources.range((name.clone(), None)..);
        for ((_, owner), source) in sources.take_while(|((other, _), _)| *other == name) {
            let own = source.catalogs.own.iter().map(|(user, catalog)| (Some(user), catalog));
            let mut catalogs: BTreeMap<_, _> =
                source.catalogs.shared.iter().map(|it| (owner.as_ref(), it)).collect();
            catalogs.extend(own);
            catalogs
                .into_iter()
                .for_each(|(owner, catalog)| self.add_catalog(&server, catalog, owner));
            match owner {
                Some(user) => drop(self.group.own.insert(user.clone(), source.clone())),
                None => self.group.shared = Some(source.clone()),
            }
        }
        let offered = &self.entries[self.group.entries.clone()];
        let is_offered =
            |name: &str| !server.exposes(name) || offered.iter().any(|it| *it.original == *name);
        let unused =
            server.overrides.keys().filter(|name| !offered.is_empty() && !is_offered(name));
        self.group.warnings.extend(
            unused.map(|name| format!("`overrides` names {name:?}, which it does not offer")),
        );
    }

    fn add_catalog(&mut self, server: &Server, catalog: &Catalog, owner: Option<&Arc<str>>) {
        catalog.warnings.iter().for_each(|warning| self.warn(warning.clone()));
        self.group.shelves.of(owner);
        for listing in Listing::ALL {
            for definition in catalog.list(listing).iter().flat_map(|it| it.object()) {
                let Some(mut entry) = self.shape(listing, Some(server), definition) else {
                    continue;
                };
                if let Some(keyword) = entry.awkward_keyword() {
                    let name = &entry.original;
                    self.warn(format!("tool {name:?} has `{keyword}` at the root of its input schema, which some clients refuse"));
                }
                if let (Listing::Resources | Listing::Templates, Some((scheme, _))) =
                    (listing, entry.name.split_once(':'))
                {
                    self.group.schemes.insert(scheme.into());
                }
                entry.owner = owner.cloned();
                self.shelve(entry);
            }
        }
    }

    fn shape(
        &mut self,
        listing: Listing,
        server: Option<&Server>,
        definition: Object,
    ) -> Option<Entry> {
        Entry::shape(listing, &self.group.name, server, definition)
            .map_err(|why| self.warn(why))
            .ok()?
    }

    fn shelve(&mut self, entry: Entry) {
        let names = &mut self.group.shelves.of(entry.owner.as_ref())[entry.listing as usize];
        let Some(&taken) = names.get(&entry.name) else {
            names.insert(entry.name.clone(), self.entries.len());
            self.entries.push(entry);
            self.group.entries.end += 1;
            return;
        };
        // The name goes to the tool that the files gave it to.
        let is_renamed = entry.name != entry.original;
        let loser =
            if is_renamed { std::mem::replace(&mut self.entries[taken], entry) } else { entry };
        self.warn(format!("{:?} is withheld: its name clashes with another's", loser.original));
    }

    fn warn(&mut self, warning: String) {
        let warnings = &mut self.group.warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}

/// Gives out the names at `/mcp`: declared tools first, then what all share, in the files' order.
fn merge(entries: &mut [Entry], groups: &mut BTreeMap<Arc<str>, Group>) -> NameIndex {
    let mut order: Vec<_> = (0..entries.len()).collect();
    order.sort_by_key(|&index| (entries[index].owner.is_some(), entries[index].declared.is_none()));
    let mut merged = NameIndex::default();
    for index in order {
        let Entry { listing, server, owner, merged: Some(name), .. } = &entries[index] else {
            continue;
        };
        // A user's own entry may stand in for the shared one of the same server.
        let holder = (merged.seen_by(owner.as_deref()))
            .filter_map(|shelf| Some(&entries[*shelf[*listing as usize].get(name)?]))
            .find(|holder| holder.server != *server || holder.owner == *owner);
        match holder {
            None => drop(merged.of(owner.as_ref())[*listing as usize].insert(name.clone(), index)),
            Some(holder) => {
                let warning = format!(
                    "{name:?} is withheld from /mcp: the name clashes with one of `{}`",
                    holder.server
                );
                groups
                    .get_mut(server)
                    .into_iter()
                    .for_each(|group| group.warnings.push(warning.clone()));
                entries[index].merged = None;
            }
        }
    }
    merged
}
