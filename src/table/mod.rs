//! The immutable value that a request is routed and authorized by.

mod compile;
mod entry;
mod group;
mod people;
mod search;
mod view;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use tokio::sync::watch;

pub use compile::{Id, Observed, compile};
pub use entry::Entry;
pub use group::{Group, Source};
pub use people::{Credential, Principal, Token, Unknown};

use crate::config::Desired;
use crate::protocol::Listing;

pub struct Table {
    pub desired: Arc<Desired>,
    /// Counts the configurations applied since the start.
    pub generation: u64,
    /// Everything on offer, to anybody. Elsewhere an entry is known by its index here.
    pub entries: Vec<Entry>,
    pub groups: BTreeMap<Arc<str>, Arc<Group>>,
    /// The names at `/mcp`.
    merged: NameIndex,
    people: people::People,
    search: OnceLock<search::Index>,
    /// How many bytes of rendered lists are being kept.
    rendered: AtomicUsize,
}

/// What a route serves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    All,
    Server(Arc<str>),
    /// Every tool, behind `search_tools` and `call_tool`.
    Search,
}

/// Entries by listing and name.
type Shelf = [HashMap<Arc<str>, usize>; 4];

#[derive(Default)]
struct NameIndex {
    shared: Shelf,
    /// What was discovered with one user's own credential or process.
    own: HashMap<Arc<str>, Shelf>,
}

impl NameIndex {
    fn of(&mut self, owner: Option<&Arc<str>>) -> &mut Shelf {
        match owner {
            Some(user) => self.own.entry(user.clone()).or_default(),
            None => &mut self.shared,
        }
    }

    fn seen_by(&self, user: Option<&str>) -> impl Iterator<Item = &Shelf> {
        user.and_then(|user| self.own.get(user)).into_iter().chain([&self.shared])
    }
}

impl Table {
    fn shelves(&self, scope: &Scope) -> Option<&NameIndex> {
        match scope {
            Scope::All | Scope::Search => Some(&self.merged),
            Scope::Server(name) => Some(&self.groups.get(name)?.shelves),
        }
    }

    /// The entry that a name stands for, whether or not the principal may use it.
    pub fn find(
        &self,
        who: &Principal,
        scope: &Scope,
        listing: Listing,
        name: &str,
    ) -> Option<usize> {
        let mut shelves = self.shelves(scope)?.seen_by(who.user.as_deref());
        shelves.find_map(|shelf| shelf[listing as usize].get(name)).copied()
    }

    /// The servers in `scope` that the principal may know of.
    pub fn reached<'a>(
        &'a self,
        who: &'a Principal,
        scope: &Scope,
    ) -> impl Iterator<Item = &'a Arc<Group>> + use<'a> {
        let groups = match scope {
            Scope::All | Scope::Search => self.groups.range::<Arc<str>, _>(..),
            Scope::Server(name) => self.groups.range::<Arc<str>, _>(name..=name),
        };
        groups.map(|(_, group)| group).filter(|group| group.is_reached_by(who))
    }

    /// The server that a URI belongs to: the one that lists it, has the closest template for it,
    /// or is alone in using its scheme.
    pub fn home_of<'a>(
        &'a self,
        who: &'a Principal,
        scope: &Scope,
        uri: &str,
    ) -> Option<&'a Arc<Group>> {
        if matches!(scope, Scope::Server(_)) {
            return self.reached(who, scope).next();
        }
        if let Some(index) = self.find(who, scope, Listing::Resources, uri) {
            return self.groups.get(&self.entries[index].server);
        }
        let templates = self.merged.seen_by(who.user.as_deref());
        let fits = (templates.flat_map(|shelf| shelf[Listing::Templates as usize].values()))
            .filter_map(|&index| Some((self.entries[index].fit(uri)?, std::cmp::Reverse(index))));
        if let Some((_, index)) = fits.max() {
            return self.groups.get(&self.entries[index.0].server);
        }
        let scheme = uri.split_once(':')?.0;
        let mut users = self.reached(who, scope).filter(|group| group.schemes.contains(scheme));
        users.next().filter(|_| users.next().is_none())
    }
}

/// Where the control loop and the request path meet.
pub struct TableHandle {
    table: ArcSwap<Table>,
    news: watch::Sender<()>,
}

impl TableHandle {
    pub fn new(table: Table) -> Self {
        Self { table: ArcSwap::from_pointee(table), news: watch::Sender::default() }
    }

    pub fn load(&self) -> Arc<Table> {
        self.table.load_full()
    }

    pub fn is(&self, table: &Arc<Table>) -> bool {
        Arc::ptr_eq(&self.table.load(), table)
    }

    /// `None` keeps the table, and still wakes those who wait for a server.
    pub fn publish(&self, table: Option<Table>) {
        table.into_iter().for_each(|table| self.table.store(Arc::new(table)));
        self.news.send_replace(());
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.news.subscribe()
    }
}
