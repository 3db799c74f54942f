//! From what the files ask for and what the servers offer, to a table. No I/O.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::active_users::ActiveUsers;
use super::app::{App, qualify_clashing_pages};
use super::definition::unportable_keyword;
use super::entry::{Entry, kind_of};
use super::group::Group;
use super::name_index::NameIndex;
use super::owners::OwnerId;
use super::principals::{Principals, UserPrincipals};
use super::result_reader::RESULT_READER;
use super::snapshot::Table;
use super::source::{CatalogSource, UpstreamId};
use crate::backend::{DeclaredTool, DeclaredTools, OpenApiTools};
use crate::config::{Desired, ResultSize, Server, Tool};
use crate::policy::HttpOperation;
use crate::protocol::{Listing, Object};
use crate::upstream::Catalog;

/// However much is wrong with a server, its status stays readable.
pub(super) const MAX_WARNINGS: usize = 100;
/// Leaves room for the warnings about tools that are withheld.
const MAX_NAMED_MENDS: usize = 50;

/// What the control loop has seen of the servers and backends.
#[derive(Default)]
pub struct Observed {
    pub sources: BTreeMap<UpstreamId, CatalogSource>,
    pub declared: DeclaredTools,
    /// By server, what the lockfile has kept out of those two.
    pub withheld: BTreeMap<String, Vec<String>>,
    /// Since when `declared` has been incomplete.
    pub pending_since: Option<Instant>,
    /// The state folder has served users, so the gateway is never open again.
    pub has_served_users: bool,
    /// `None` if `sources` has the upstreams of all users.
    pub active_users: Option<Arc<ActiveUsers>>,
}

pub fn compile(desired: &Arc<Desired>, observed: &Observed, generation: u64) -> Table {
    let mut entries = Vec::new();
    let mut groups = BTreeMap::new();
    let declarations: HashMap<_, _> =
        desired.tools.iter().map(|tool| ((&*tool.server, &*tool.name), tool)).collect();
    for (name, tools) in by_group(&observed.declared.tools) {
        let mut builder = GroupBuilder::new(name.clone(), None, desired, &mut entries);
        for tool in tools {
            builder.add_declared(tool, declarations.get(&(&**name, &**tool.name())).copied());
        }
        builder.group.fetching_since = observed.pending_since;
        groups.insert(name.clone(), builder.finish());
    }
    let mut owner_count = 0;
    for server in &desired.servers {
        let name: Arc<str> = server.name.as_str().into();
        let mut builder =
            GroupBuilder::new(name.clone(), Some(server.clone()), desired, &mut entries);
        builder.group.withheld = observed.withheld.get(&server.name).cloned().unwrap_or_default();
        if let Some(api) = observed.declared.apis.get(&server.name)
            && !desired.stopped.contains(&server.name)
        {
            builder.add_api(api, observed.pending_since);
        }
        // The shared upstream sorts first, and each user's own follows it.
        let from_here = observed.sources.range((name.clone(), None)..);
        for ((_, user), source) in from_here.take_while(|((other, _), _)| *other == name) {
            builder.add_source(source, user.as_ref(), &mut owner_count);
        }
        groups.insert(name, builder.finish());
    }
    let merged_names = merge_names(&mut entries, &mut groups);
    for group in groups.values_mut() {
        group.warnings.truncate(MAX_WARNINGS);
        group.app = App::of(&entries, group.entries.clone());
    }
    let groups = groups.into_iter().map(|(name, group)| (name, Arc::new(group))).collect();
    let principals = Principals::new(desired, &entries, &groups, observed.has_served_users);
    Table {
        principals: Arc::new(principals),
        user_principals: desired.users.iter().map(UserPrincipals::new).collect(),
        desired: desired.clone(),
        generation,
        entries: Arc::new(entries),
        groups,
        merged_names: Arc::new(merged_names),
        active_users: observed.active_users.clone(),
        cached_list_bytes: Default::default(),
    }
}

/// The groups come in the order in which the files first name them.
fn by_group(tools: &[Arc<DeclaredTool>]) -> Vec<(&Arc<str>, Vec<&Arc<DeclaredTool>>)> {
    let mut groups = Vec::new();
    let mut positions = HashMap::new();
    for tool in tools {
        let position = *positions.entry(tool.server()).or_insert_with(|| {
            groups.push((tool.server(), Vec::new()));
            groups.len() - 1
        });
        let (_, members) = &mut groups[position];
        members.push(tool);
    }
    groups
}

/// Appends one group's entries to the table's.
struct GroupBuilder<'a> {
    group: Group,
    names: NameIndex,
    /// For its tools that have none of their own.
    result_size: ResultSize,
    entries: &'a mut Vec<Entry>,
}

impl<'a> GroupBuilder<'a> {
    fn new(
        name: Arc<str>,
        server: Option<Arc<Server>>,
        desired: &Desired,
        entries: &'a mut Vec<Entry>,
    ) -> Self {
        let own_size = server.as_ref().and_then(|server| server.result_size);
        let result_size = own_size.unwrap_or(desired.settings.limits.result_size);
        let group = Group::new(name, server, entries.len());
        Self { group, names: NameIndex::default(), result_size, entries }
    }

    fn finish(self) -> Group {
        Group { names: Arc::new(self.names), ..self.group }
    }

    fn add_declared(&mut self, tool: &Arc<DeclaredTool>, declaration: Option<&Arc<Tool>>) {
        if let Some(mut entry) = self.entry(Listing::Tools, tool.listed_definition()) {
            entry.declared = Some(tool.clone());
            entry.declaration = declaration.cloned();
            if let Some(declaration) = declaration.filter(|tool| !tool.prefix.is_empty()) {
                entry.merged_name = Some(declaration.merged_name().into());
                entry.aliases = declaration.aliases();
            }
            if let Some(own_size) = declaration.and_then(|tool| tool.result_size) {
                entry.result_size = own_size;
            }
            self.add(entry);
        }
    }

    fn add_api(&mut self, api: &OpenApiTools, pending_since: Option<Instant>) {
        let own_names: HashSet<_> = api.tools.iter().map(|tool| &**tool.name()).collect();
        for tool in &api.tools {
            let has_tool = |name: &str| own_names.contains(name);
            if !self.hides(Listing::Tools, tool.name(), tool.operation(), &has_tool) {
                self.add_declared(tool, None);
            }
        }
        let (named, others) = api.skipped.split_at(api.skipped.len().min(MAX_WARNINGS - 1));
        if !others.is_empty() {
            let (count, named) = (api.skipped.len(), named.len());
            self.warn(format!("{count} operations are skipped, of which up to {named} follow"));
        }
        self.group.warnings.extend(named.iter().map(|why| format!("skipped {why}")));
        if api.pending {
            self.group.fetching_since = pending_since;
        }
    }

    /// `user` is the one whose own credential the upstream runs with.
    fn add_source(
        &mut self,
        source: &CatalogSource,
        user: Option<&Arc<str>>,
        owner_count: &mut usize,
    ) {
        for (listed_for, catalog) in source.catalogs_by_user(user) {
            for warning in &catalog.warnings {
                self.warn(warning.clone());
            }
            let Some(listed_for) = listed_for else {
                self.add_catalog(catalog, None);
                continue;
            };
            let new_owner = *owner_count;
            if self.group.owners.add(listed_for, catalog, new_owner) == new_owner {
                *owner_count += 1;
                self.add_catalog(catalog, Some(new_owner));
            }
        }
        if let Some(user) = user {
            self.group.user_sources.insert_mut(user.clone(), source.clone());
        } else {
            self.group.shared_source = Some(source.clone());
        }
    }

    fn add_catalog(&mut self, catalog: &Catalog, owner: Option<OwnerId>) {
        // Even an empty catalog of the user's own replaces the shared one.
        self.names.owned_by(owner);
        let own_names = LazyCell::new(|| tool_names(catalog));
        let mut mended_count = 0;
        let mut pages = Vec::new();
        let mut has_app = false;
        for listing in Listing::ALL {
            for (index, definition) in catalog.list(listing).iter().enumerate() {
                let Ok(mut definition) = definition.object() else { continue };
                let name = definition.text(listing.key()).unwrap_or_default();
                if self.hides(listing, &name, None, &|name| own_names.contains(name)) {
                    continue;
                }
                if let Some(repair) = catalog.repair(listing, index) {
                    let Some(mended) = &repair.definition else {
                        self.warn(repair.warning.clone());
                        continue;
                    };
                    mended_count += 1;
                    if mended_count <= MAX_NAMED_MENDS {
                        self.warn(repair.warning.clone());
                    }
                    definition = mended.object().unwrap_or_default();
                }
                let Some(mut entry) = self.entry(listing, definition) else { continue };
                if let Some(keyword) = unportable_keyword(&entry.definition) {
                    self.warn(format!(
                        "tool {:?} has `{keyword}` at the root of its input schema, \
                         which some clients refuse",
                        entry.upstream_name
                    ));
                }
                if matches!(listing, Listing::Resources | Listing::Templates)
                    && let Some((scheme, _)) = entry.name.split_once(':')
                {
                    self.group.schemes.insert(scheme.into());
                }
                entry.owner = owner;
                has_app |= entry.ui.belongs_to_app;
                pages.extend_from_slice(&entry.ui.pages);
                self.add(entry);
            }
        }
        if has_app {
            let names = own_names.iter().chain(&catalog.withheld).cloned().collect();
            self.group.app_tool_names.insert_mut(owner, names);
        }
        for uri in pages {
            self.add_page_unless_listed(&uri, owner);
        }
        if mended_count > MAX_NAMED_MENDS {
            self.warn(format!("{} more tools are mended", mended_count - MAX_NAMED_MENDS));
        }
    }

    /// A page needs an entry, by which its URI leads to this server.
    fn add_page_unless_listed(&mut self, uri: &str, owner: Option<OwnerId>) {
        if self.names.owned_by(owner).get(Listing::Resources, uri).is_some() {
            return;
        }
        if let Some(mut entry) = self.entry(Listing::Resources, Object::new().with("uri", uri)) {
            entry.owner = owner;
            // Even one that `hide` takes away, or the URI would lead to another server's page.
            entry.is_offered = !self.group.hides_resource(uri);
            self.add(entry.unlisted());
        }
    }

    fn hides(
        &self,
        listing: Listing,
        name: &str,
        operation: Option<&HttpOperation>,
        has_tool: &dyn Fn(&str) -> bool,
    ) -> bool {
        let server = self.group.server.as_ref();
        server.is_some_and(|server| server.hides_among(kind_of(listing), name, operation, has_tool))
    }

    /// `None` if the definition is withheld, with a warning.
    fn entry(&mut self, listing: Listing, definition: Object) -> Option<Entry> {
        let Group { name, server, .. } = &self.group;
        match Entry::new(listing, name, server.as_deref(), definition, self.result_size) {
            Ok(entry) => Some(entry),
            Err(why) => {
                self.warn(why);
                None
            }
        }
    }

    fn add(&mut self, entry: Entry) {
        if entry.has_cap() && *entry.name == *RESULT_READER {
            self.warn(format!(
                "{RESULT_READER:?} is withheld where the gateway lists its own tool of that name; \
                 rename it"
            ));
        }
        let names = self.names.owned_by(entry.owner);
        let Some(earlier) = names.get(entry.listing, &entry.name) else {
            names.insert(entry.listing, entry.name.clone(), self.entries.len());
            self.entries.push(entry);
            self.group.entries.end += 1;
            return;
        };
        // Of two tools with one name, the one that `overrides` gave it to wins.
        let is_renamed = entry.name != entry.upstream_name;
        let loser =
            if is_renamed { std::mem::replace(&mut self.entries[earlier], entry) } else { entry };
        self.warn(format!(
            "{:?} is withheld: its name clashes with another's",
            loser.upstream_name
        ));
    }

    fn warn(&mut self, warning: String) {
        warn(&mut self.group, warning);
    }
}

fn warn(group: &mut Group, warning: String) {
    if group.warnings.len() < MAX_WARNINGS && !group.warnings.contains(&warning) {
        group.warnings.push(warning);
    }
}

fn tool_names(catalog: &Catalog) -> HashSet<String> {
    let definitions = catalog.list(Listing::Tools).iter().filter_map(|tool| tool.object().ok());
    definitions.filter_map(|tool| Some(tool.text("name")?.into_owned())).collect()
}

/// Gives out the names at `/mcp`: to declared tools first, then to shared entries, then to users'
/// own, each in the files' order. An entry whose name is taken loses its place there. Between
/// own entries of two servers, that is left to each user's view, since a user may have only one.
fn merge_names(entries: &mut [Entry], groups: &mut BTreeMap<Arc<str>, Group>) -> NameIndex {
    let mut order: Vec<_> = (0..entries.len()).collect();
    order.sort_by_key(|&index| (entries[index].owner.is_some(), entries[index].declared.is_none()));
    qualify_clashing_pages(entries, &order);
    let mut merged = NameIndex::default();
    let mut first_with_own = HashMap::new();
    for index in order {
        let entry = &entries[index];
        let Some(name) = &entry.merged_name else { continue };
        // A user's own entry may have the name of the same server's shared one, which it replaces.
        let rival = merged
            .seen_by(entry.owner.as_slice())
            .filter_map(|names| Some(&entries[names.get(entry.listing, name)?]))
            .find(|other| other.server != entry.server || other.owner == entry.owner);
        let Some(rival) = rival else {
            merged.owned_by(entry.owner).insert(entry.listing, name.clone(), index);
            let Some(owner) = entry.owner else { continue };
            let first = first_with_own
                .entry((entry.listing, name.clone()))
                .or_insert_with(|| entry.server.clone());
            if *first != entry.server
                && let Some(group) = groups.get_mut(&entry.server)
            {
                merged.add_contested(owner, entry.listing, name.clone(), index);
                let rival = format!("a user's own of `{first}`");
                warn(
                    group,
                    format!("{name:?} is withheld from /mcp where it clashes with {rival}"),
                );
            }
            continue;
        };
        if let Some(group) = groups.get_mut(&entry.server) {
            group.warnings.push(format!(
                "{name:?} is withheld from /mcp: the name clashes with one of `{}`",
                rival.server
            ));
        }
        entries[index].merged_name = None;
    }
    merged
}
