//! Warnings for a `deny`, `hide`, `overrides` or `fixed_args` that matches nothing that the servers
//! offer. Such an entry protects nothing, and no call would ever show it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::compare::{same_sources, same_tools};
use super::offered::OfferedNames;
use crate::backend::DeclaredTools;
use crate::config::{Desired, Server};
use crate::policy::{Effect, Pattern, Rule, SubjectKind};
use crate::protocol::{Listing, Object};
use crate::table::{CatalogSource, UpstreamId};

/// With one of these at its root, a schema may have arguments that `properties` does not show.
const INDIRECT_KEYWORDS: [&str; 5] = ["allOf", "anyOf", "oneOf", "$ref", "patternProperties"];

type Sources = BTreeMap<UpstreamId, CatalogSource>;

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
        };
        let found = Offers::new(&inputs).unmatched();
        found.log_changes_from(&self.found);
        self.found = Arc::new(found);
        self.checked = Some(inputs);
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
        Self { inputs, servers, groups }
    }

    fn unmatched(&self) -> Unmatched {
        let desired = &self.inputs.desired;
        let mut verdicts = HashMap::new();
        let mut denies = all_denies(desired);
        denies.retain(|&rule| *verdicts.entry(rule).or_insert_with(|| self.is_unmatched(rule)));
        let mut by_server = BTreeMap::new();
        for server in &desired.servers {
            if (!server.hide.is_empty() || !server.overrides.is_empty())
                && let Some(offered) = self.of(&server.name)
            {
                by_server.insert(server.name.clone(), server_warnings(server, offered));
            }
        }
        Unmatched { denies: denies.into_iter().cloned().collect(), by_server }
    }

    fn is_unmatched(&self, rule: &Rule) -> bool {
        let is_unmatched_on = |server: &str| match (&rule.target.entry, self.of(server)) {
            (Some((kind, pattern)), Some(offered)) => offered.lacks(*kind, pattern, rule.read_only),
            // The load has reported a server that does not exist.
            _ => false,
        };
        let servers = &rule.target.server;
        if servers.is_literal() {
            return is_unmatched_on(servers.as_str());
        }
        let is_everything = servers.as_str() == "*" && rule.target.entry.is_none();
        let names = self.servers.keys().chain(self.groups.keys());
        !is_everything
            && names.filter(|name| servers.matches(name)).all(|name| is_unmatched_on(name))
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
            offered.add(Some(server), Listing::Tools, tool.definition());
        }
        // A server's sources are adjacent: the shared one, or one for each user.
        let first_id: UpstreamId = (server.name.as_str().into(), None);
        let from_here = self.inputs.sources.range(first_id..);
        for (_, source) in from_here.take_while(|((name, _), _)| **name == *server.name) {
            let catalogs = &source.catalogs;
            if !catalogs.is_inherited {
                for catalog in catalogs.shared.iter().chain(catalogs.by_user.values()) {
                    offered.add_catalog(server, catalog);
                }
            }
        }
        offered
    }
}

/// Each deny that is written in a role, a user or a key, once.
fn all_denies(desired: &Desired) -> Vec<&Arc<Rule>> {
    let mut all_rights: Vec<_> = desired.roles.iter().map(|role| &role.rights).collect();
    for user in &desired.users {
        all_rights.push(&user.rights);
        let of_keys = user.keys.iter().map(|key| &key.rights);
        all_rights.extend(of_keys.filter(|rights| !Arc::ptr_eq(rights, &user.rights)));
    }
    // A user's rights hold their roles' rules too.
    let mut seen = HashSet::new();
    let rules = all_rights.into_iter().flat_map(|rights| rights.rules());
    rules.filter(|rule| rule.effect == Effect::Deny && seen.insert(Arc::as_ptr(rule))).collect()
}

fn server_warnings(server: &Server, offered: &OfferedNames) -> Vec<String> {
    let mut warnings = Vec::new();
    for text in server.hide.iter().map(Pattern::as_str) {
        let (kind, name) = SubjectKind::split(text);
        if offered.lacks(kind, &Pattern::new(&name), None) {
            warnings.push(format!("`hide` names {text:?}, which matches nothing that it offers"));
        }
    }
    for (tool, changes) in &server.overrides {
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
