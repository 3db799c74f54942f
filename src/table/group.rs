//! What is served under one server's name.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use rpds::HashTrieMapSync;
use tokio::time::Instant;

use super::app::App;
use super::entry::Entry;
use super::name_index::NameIndex;
use super::owners::{CatalogOwners, OwnerId};
use super::principal::Principal;
use super::source::CatalogSource;
use crate::config::{CredentialHolders, Server};
use crate::policy::{Place, Subject, SubjectKind};
use crate::upstream::{Catalog, PendingCatalog, Upstream};

pub type Groups = BTreeMap<Arc<str>, Arc<Group>>;

/// A server, or the declared tools that have the same `server:`.
#[derive(Clone)]
pub struct Group {
    pub name: Arc<str>,
    /// `None` for a group of declared tools.
    pub server: Option<Arc<Server>>,
    /// The indices of its entries, for all users together.
    pub entries: Range<usize>,
    pub warnings: Vec<String>,
    /// The tools and prompts that the lockfile withholds, as rules name them.
    pub withheld: Vec<String>,
    pub app: Option<Arc<App>>,
    /// For each catalog that has an app, the server's own names of all its tools, served or not.
    pub(super) app_tool_names: HashTrieMapSync<Option<OwnerId>, HashSet<String>>,
    /// The names at `/mcp/{server}`.
    pub(super) names: Arc<NameIndex>,
    pub(super) owners: CatalogOwners,
    /// The upstream that all users share.
    pub(super) shared_source: Option<CatalogSource>,
    /// By user, for a server that runs with each user's own credential.
    pub(super) user_sources: HashTrieMapSync<Arc<str>, CatalogSource>,
    /// The URI schemes of its resources and templates.
    pub(super) schemes: HashSet<String>,
    /// Since when its declared tools have waited for an OpenAPI document or gRPC descriptors.
    pub(super) fetching_since: Option<Instant>,
}

impl Group {
    /// An empty group, whose entries will start at `first_index`.
    pub(super) fn new(name: Arc<str>, server: Option<Arc<Server>>, first_index: usize) -> Self {
        Self {
            name,
            server,
            entries: first_index..first_index,
            warnings: Vec::new(),
            withheld: Vec::new(),
            app: None,
            app_tool_names: HashTrieMapSync::default(),
            names: Arc::default(),
            owners: CatalogOwners::default(),
            shared_source: None,
            user_sources: HashTrieMapSync::default(),
            schemes: HashSet::new(),
            fetching_since: None,
        }
    }

    /// Whether the principal may know of it: something on it could be allowed to them.
    pub fn is_reached_by(&self, who: &Principal) -> bool {
        let lacks_credential =
            self.server.as_ref().is_some_and(|server| server.lacks_credential(who.user.as_deref()));
        !lacks_credential && who.rights.reaches(&self.name)
    }

    pub fn upstream(&self, user: Option<&str>) -> Option<&Arc<Upstream>> {
        self.source(user)?.upstream.as_ref()
    }

    /// Those of all users.
    pub fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.sources().filter_map(|source| source.upstream.as_ref())
    }

    /// Those of all users.
    pub fn sources(&self) -> impl Iterator<Item = &CatalogSource> {
        self.shared_source.iter().chain(self.user_sources.values())
    }

    pub fn catalog(&self, user: Option<&str>) -> Option<&Catalog> {
        let source = self.source(user)?;
        source.own_catalog(user).or(source.catalogs.shared.as_ref()).map(Arc::as_ref)
    }

    /// Whether the user's lists are still the lockfile's, and not the server's own.
    pub fn is_from_lock(&self, user: Option<&str>) -> bool {
        self.source(user)
            .is_some_and(|source| source.is_from_lock && source.own_catalog(user).is_none())
    }

    /// A catalog that this table lacks and a later one will have.
    pub fn pending_catalog(&self, user: Option<&str>, asked_at: Instant) -> Option<PendingCatalog> {
        let Some(source) = self.source(user) else {
            return self.fetching_since.map(|since| PendingCatalog { since, is_first: true });
        };
        let upstream = source.upstream.as_ref()?;
        let mut pending = upstream.pending_catalog(user, source.catalogs.version, asked_at)?;
        pending.is_first &= source.own_catalog(user).is_none();
        Some(pending)
    }

    /// Whether its server is starting, and all that is known is what it listed in an earlier run.
    /// What it has listed since may not have reached this table, and is worth waiting for.
    pub fn starts_with_remembered_lists(&self, user: Option<&str>) -> bool {
        let Some(upstream) = self.upstream(user) else { return false };
        if upstream.health().state != crate::upstream::ServerState::Starting {
            return false;
        }
        let catalogs = upstream.catalogs();
        catalogs.version == 0 && !catalogs.is_inherited
    }

    pub fn source(&self, user: Option<&str>) -> Option<&CatalogSource> {
        self.shared_source.as_ref().or_else(|| self.user_sources.get(user?))
    }

    /// Asks about one of its resources, as rules see it.
    pub fn with_resource<T>(&self, uri: &str, ask: impl FnOnce(Subject) -> T) -> T {
        let kind = SubjectKind::Resource;
        let aliases = self.server.as_ref().map(|it| it.aliases(kind, uri)).unwrap_or_default();
        ask(Subject { server: &self.name, kind, name: uri, aliases: &aliases, read_only: false })
    }

    pub(super) fn hides_resource(&self, uri: &str) -> bool {
        self.server.as_ref().is_some_and(|server| server.hides(SubjectKind::Resource, uri))
    }

    /// Whether one of its entries is there for this user at all, whatever the rules say.
    pub(super) fn exists_for(&self, entry: &Entry, user: Option<&str>) -> bool {
        if !entry.is_offered || self.missing_credential(entry, user).is_some() {
            return false;
        }
        // A user's own catalog replaces the shared one.
        entry.owner == self.owners.of(user)
    }

    /// Whether one of its entries is in a catalog that was listed for this user alone.
    pub fn is_own(&self, entry: &Entry, user: Option<&str>) -> bool {
        entry.owner.is_some() && entry.owner == self.owners.of(user)
    }

    /// Those of its entries that are in somebody's lists, by index in the table's `entries`.
    ///
    /// The lockfile's lists stay in a table when no user has them, for the next who shows up.
    pub fn entries_in_use<'a>(
        &self,
        entries: &'a [Entry],
    ) -> impl Iterator<Item = (usize, &'a Entry)> {
        let owners: HashSet<_> = self.owners.in_use().collect();
        let all = self.entries.clone().map(|index| (index, &entries[index]));
        all.filter(move |(_, entry)| entry.owner.is_none_or(|it| owners.contains(&it)))
    }

    /// Who has the credential that one of its entries needs. `None` if it needs no user's own.
    pub(super) fn credential_holders<'a>(
        &'a self,
        entry: &'a Entry,
    ) -> Option<&'a Arc<CredentialHolders>> {
        let credentials = match &entry.declaration {
            Some(tool) => tool.backend.per_user()?.credentials(),
            None => self.server.as_ref()?.personal_credentials()?,
        };
        Some(&credentials.holders)
    }

    /// Where the tool or server is written, if it needs a credential that the user does not have.
    pub(super) fn missing_credential<'a>(
        &'a self,
        entry: &'a Entry,
        user: Option<&str>,
    ) -> Option<&'a Place> {
        match (&entry.declaration, &self.server) {
            (Some(tool), _) if tool.backend.lacks_credential(user) => Some(&tool.place),
            (None, Some(server)) if server.lacks_credential(user) => Some(&server.place),
            _ => None,
        }
    }
}
