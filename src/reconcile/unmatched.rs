//! Warnings for a `deny`, `ask`, label, `hide`, `overrides` or `fixed_args` that matches nothing that
//! the servers offer. Such an entry protects nothing, and no call would ever show it.
//!
//! An `ask` and a label's rule match as a deny does, and count as denies here.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::compare::{same_sources, same_tools};
use super::offered::{OfferedNames, Search, Wanted};
use crate::backend::DeclaredTools;
use crate::config::{Desired, Overrides, Server};
use crate::policy::{Pattern, PatternMap, Rule, SubjectKind, distinct_lists};
use crate::protocol::{Json, Listing, Object};
use crate::table::{CatalogSource, UpstreamId};
use crate::upstream::Catalog;

/// With one of these at its root, a schema may have arguments that `properties` does not show.
const INDIRECT_KEYWORDS: [&str; 5] = ["allOf", "anyOf", "oneOf", "$ref", "patternProperties"];

type Sources = BTreeMap<UpstreamId, CatalogSource>;
/// All that a check reads of a catalog: its server, its lists, and which of those are incomplete.
type CatalogKey = (Arc<str>, [Vec<Json>; 4], Vec<Listing>);

/// What the last check found.
#[derive(Default)]
pub struct Unmatched {
    pub denies: Vec<Arc<Rule>>,
    /// The warnings about each server's own settings, by its name.
    pub by_server: BTreeMap<String, Vec<String>>,
}

/// Checks again when the files or the catalogs have changed, and logs what is new.
#[derive(Default)]
pub struct UnmatchedChecker {
    checked: Option<Inputs>,
    found: Arc<Unmatched>,
}

struct Inputs {
    desired: Arc<Desired>,
    sources: Sources,
    declared: DeclaredTools,
    /// The different catalogs in `sources`.
    catalogs: OnceCell<HashSet<CatalogKey>>,
}

fn catalog_keys(server: &Arc<str>, source: &CatalogSource) -> Vec<CatalogKey> {
    let key = |catalog: &Arc<Catalog>| {
        (server.clone(), catalog.lists.clone(), catalog.incomplete.clone())
    };
    listed_catalogs(source).map(key).collect()
}

/// One that is inherited says nothing of the server as it is now.
fn listed_catalogs(source: &CatalogSource) -> impl Iterator<Item = &Arc<Catalog>> {
    let catalogs = &source.catalogs;
    catalogs.shared.iter().chain(catalogs.by_user.values()).filter(|_| !catalogs.is_inherited)
}

impl UnmatchedChecker {
    pub fn found(&self) -> &Arc<Unmatched> {
        &self.found
    }

    /// `sources` and `declared` must still hold what the lockfile withholds.
    pub fn check(&mut self, desired: &Arc<Desired>, sources: &Sources, declared: &DeclaredTools) {
        if let Some(checked) = &self.checked
            && Arc::ptr_eq(&checked.desired, desired)
            && same_sources(sources, &checked.sources)
            && same_tools(declared, &checked.declared)
        {
            return;
        }
        let inputs = Inputs {
            desired: desired.clone(),
            sources: sources.clone(),
            declared: declared.clone(),
            catalogs: OnceCell::new(),
        };
        let found = Offers::new(&inputs).unmatched();
        found.log_changes_from(&self.found);
        self.found = Arc::new(found);
        self.checked = Some(inputs);
    }

    /// Whether the last check has seen all that `source` lists, so that adding it changes nothing.
    pub fn has_seen(&self, server: &Arc<str>, source: &CatalogSource) -> bool {
        let Some(Inputs { sources, catalogs, .. }) = &self.checked else { return false };
        let seen = catalogs.get_or_init(|| {
            sources.iter().flat_map(|((server, _), source)| catalog_keys(server, source)).collect()
        });
        catalog_keys(server, source).iter().all(|key| seen.contains(key))
    }
}

impl Unmatched {
    pub fn deny_warnings(&self) -> impl Iterator<Item = String> {
        self.denies.iter().map(|rule| deny_warning(rule))
    }

    fn log_changes_from(&self, previous: &Self) {
        // Not by its place, which moves with every edit above it.
        let known: HashSet<_> = previous.denies.iter().map(|rule| (&rule.owner, rule)).collect();
        for rule in self.denies.iter().filter(|rule| !known.contains(&(&rule.owner, rule))) {
            tracing::warn!("{}", deny_warning(rule));
        }
        for (server, warnings) in &self.by_server {
            let known: HashSet<_> = previous.by_server.get(server).into_iter().flatten().collect();
            for warning in warnings.iter().filter(|warning| !known.contains(warning)) {
                tracing::warn!(server, "{warning}");
            }
        }
    }
}

fn deny_warning(rule: &Rule) -> String {
    format!("{}: `{rule}` of {} matches nothing that is on offer", rule.place, rule.owner)
}

/// What each server and group of declared tools offers.
struct Offers<'a> {
    inputs: &'a Inputs,
    /// A server's catalog is only indexed if something has to be looked up in it.
    servers: HashMap<&'a str, (&'a Server, OnceCell<OfferedNames>)>,
    groups: HashMap<&'a str, OfferedNames>,
}

impl<'a> Offers<'a> {
    fn new(inputs: &'a Inputs) -> Self {
        let mut servers = HashMap::new();
        for server in &inputs.desired.servers {
            servers.insert(server.name.as_str(), (&**server, OnceCell::new()));
        }
        let mut groups = HashMap::<_, OfferedNames>::new();
        for tool in &inputs.declared.tools {
            groups.entry(&**tool.server()).or_default().add(
                None,
                Listing::Tools,
                tool.definition(),
            );
        }
        for tool in inputs.desired.tools.iter().filter(|tool| tool.backend.any_copy().is_none()) {
            groups.entry(&tool.server).or_default().add_undefined_tool(&tool.name);
        }
        for tool in inputs.desired.tools.iter().filter(|tool| !tool.prefix.is_empty()) {
            groups.entry(&tool.server).or_default().add_aliases(tool);
        }
        Self { inputs, servers, groups }
    }

    fn unmatched(&self) -> Unmatched {
        let desired = &self.inputs.desired;
        let mut denies = all_denies(desired);
        let unmatched = self.unmatched_denies(&denies);
        denies.retain(|rule| unmatched.contains(&***rule));
        let mut by_server = BTreeMap::new();
        for server in &desired.servers {
            let mut warnings = Vec::new();
            if let Some(api) = self.inputs.declared.apis.get(&server.name) {
                let operations: Vec<_> =
                    api.tools.iter().filter_map(|tool| tool.operation()).collect();
                warnings.extend(server.selector_warnings(&operations));
            }
            if (!server.hide.is_empty() || !server.overrides.is_empty())
                && let Some(offered) = self.of(&server.name)
            {
                warnings.extend(server_warnings(server, offered));
            }
            if !warnings.is_empty() {
                by_server.insert(server.name.clone(), warnings);
            }
        }
        Unmatched { denies: denies.into_iter().cloned().collect(), by_server }
    }

    fn unmatched_denies<'r>(&self, denies: &[&'r Arc<Rule>]) -> HashSet<&'r Rule> {
        let distinct: HashSet<&Rule> = denies.iter().map(|rule| &***rule).collect();
        let by_servers: PatternMap<_> =
            distinct.into_iter().map(|rule| (rule.target.server.clone(), rule)).collect();
        let searches = by_servers.merge(DenySearch::new);
        for name in self.servers.keys().chain(self.groups.keys()) {
            for denies in searches.get(name) {
                denies.has_server.set(true);
                let mut search = denies.search.borrow_mut();
                if search.has_unmatched()
                    && let Some(offered) = self.of(name)
                {
                    offered.strike_matches(&mut search);
                }
            }
        }
        searches.values().flat_map(DenySearch::unmatched).collect()
    }

    fn of(&self, name: &str) -> Option<&OfferedNames> {
        match self.servers.get(name) {
            Some((server, offered)) => Some(offered.get_or_init(|| self.index(server))),
            None => self.groups.get(name),
        }
    }

    fn index(&self, server: &Server) -> OfferedNames {
        let mut offered = OfferedNames::default();
        let api = self.inputs.declared.apis.get(&server.name);
        for tool in api.iter().flat_map(|api| &api.tools) {
            offered.add(Some(server), Listing::Tools, &tool.listed_definition());
        }
        // A server's sources are adjacent: the shared one, or one for each user.
        let first_id: UpstreamId = (server.name.as_str().into(), None);
        let from_here = self.inputs.sources.range(first_id..);
        // Most users' own lists are equal.
        let mut seen = foldhash::HashSet::default();
        for (_, source) in from_here.take_while(|((name, _), _)| **name == *server.name) {
            for catalog in listed_catalogs(source) {
                if seen.insert(&catalog.lists) || !catalog.incomplete.is_empty() {
                    offered.add_catalog(server, catalog);
                }
            }
        }
        offered
    }
}

/// The denies that have the same pattern for their servers.
struct DenySearch<'a> {
    servers: Pattern,
    has_server: Cell<bool>,
    /// Those that are about all of a server.
    whole: Vec<&'a Rule>,
    /// The others, in the order of `search`.
    named: Vec<&'a Rule>,
    search: RefCell<Search>,
}

impl<'a> DenySearch<'a> {
    fn new(servers: &Pattern, rules: Vec<&'a Rule>) -> Self {
        let (whole, named): (Vec<_>, Vec<_>) =
            rules.into_iter().partition(|rule| rule.target.entry.is_none());
        let wanted = named.iter().filter_map(|rule| {
            let (kind, pattern) = rule.target.entry.as_ref()?;
            Some(Wanted::new(*kind, pattern, rule.read_only))
        });
        let search = RefCell::new(Search::new(wanted.collect()));
        Self { servers: servers.clone(), has_server: Cell::new(false), whole, named, search }
    }

    fn unmatched(&self) -> Vec<&'a Rule> {
        // The load has reported a server that does not exist.
        if self.servers.is_literal() && !self.has_server.get() {
            return Vec::new();
        }
        let positions = self.search.borrow().unmatched();
        let mut rules: Vec<_> = positions.into_iter().map(|at| self.named[at]).collect();
        if !self.has_server.get() && self.servers.as_str() != "*" {
            rules.extend(&self.whole);
        }
        rules
    }
}

/// Each deny that is written in a role, a user, a key or a label, once.
fn all_denies(desired: &Desired) -> Vec<&Arc<Rule>> {
    let rules = desired.all_rights().flat_map(|rights| [rights.deny_list(), rights.guard_list()]);
    let lists = rules.flat_map(|rules| rules.parts()).chain(desired.labels.lists());
    distinct_lists(lists).flat_map(|list| list.rules()).collect()
}

fn server_warnings(server: &Server, offered: &OfferedNames) -> Vec<String> {
    let mut warnings = Vec::new();
    let wanted = server.hide.iter().map(|pattern| {
        let (kind, name) = SubjectKind::split(pattern.as_str());
        Wanted::new(kind, &Pattern::new(&name), None)
    });
    let mut search = Search::new(wanted.collect());
    offered.strike_matches(&mut search);
    for text in search.unmatched().into_iter().map(|position| server.hide[position].as_str()) {
        warnings.push(format!("`hide` names {text:?}, which matches nothing that it offers"));
    }
    for (tool, changes) in &server.overrides.by_name {
        let Some(definitions) = offered.definitions(tool) else { continue };
        if definitions.is_empty() {
            warnings.push(format!("`overrides` names {tool:?}, which it does not offer"));
            continue;
        }
        let arguments: Option<Vec<_>> = definitions.iter().map(declared_arguments).collect();
        let Some(arguments) = arguments else { continue };
        for key in changes.fixed_args.keys() {
            if !arguments.iter().any(|declared| declared.has(key)) {
                warnings
                    .push(format!("`fixed_args` names {key:?}, which is no argument of {tool:?}"));
            }
        }
    }
    warnings.extend(pattern_warnings(&server.overrides, offered));
    warnings
}

fn pattern_warnings(overrides: &Overrides, offered: &OfferedNames) -> Vec<String> {
    let mut warnings = Vec::new();
    let Some(matches) = offered.pattern_matches() else { return warnings };
    for (position, changes) in overrides.by_pattern.iter().enumerate() {
        let text = overrides.patterns[position].as_str();
        let Some(found) = matches.get(&position) else {
            warnings
                .push(format!("`overrides` names {text:?}, which matches nothing that it offers"));
            continue;
        };
        for key in changes.fixed_args.keys().filter(|key| !found.contains(*key)) {
            warnings
                .push(format!("`fixed_args` names {key:?}, which is no argument of any {text:?}"));
        }
    }
    warnings
}

/// `None` if the tool's schema does not list them all.
fn declared_arguments(definition: &Object) -> Option<Object> {
    let schema = definition.object("inputSchema")?;
    if INDIRECT_KEYWORDS.iter().any(|keyword| schema.has(keyword)) {
        return None;
    }
    schema.object("properties")
}
