//! The tools, prompts and resources over which a review looks at access.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use super::changed_rules::{differing_rules, servers_with_changed_rules};
use super::pair::Pair;
use super::server_changes::servers_by_name;
use crate::backend::{OfflineSchemas, method_annotations};
use crate::config::{Desired, Offer, Server};
use crate::policy::{
    Effect, HttpOperation, Pattern, PatternList, PatternMap, Rule, SubjectKind, distinct_lists,
};
use crate::table::{Table, compile_offline};

/// Something that either configuration offers. It sorts by server first, as a table needs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlanSubject {
    pub server: String,
    kind: SubjectKind,
    /// For a placeholder, a pattern.
    name: String,
    /// Whether it is a placeholder that stands for read-only tools alone.
    pub stands_for_read_only: bool,
}

pub struct PlanSubjects {
    /// Sorted.
    pub all: Vec<PlanSubject>,
    /// Those of `all` that stand for the unknown tools of a server that is not locked.
    pub placeholders: BTreeSet<PlanSubject>,
    /// What each side's files and lockfile list, with whether it is read-only.
    listed: Pair<BTreeMap<PlanSubject, bool>>,
    /// The servers that are not locked, and whose tools are read from their OpenAPI files.
    documented: BTreeSet<String>,
}

impl PlanSubject {
    fn new(server: &str, kind: SubjectKind, name: &str) -> Self {
        Self { server: server.into(), kind, name: name.into(), stands_for_read_only: false }
    }
}

impl fmt::Display for PlanSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.stands_for_read_only { " (read-only tools)" } else { "" };
        write!(f, "{}/{}{}{suffix}", self.server, self.kind.prefix(), self.name)
    }
}

impl PlanSubjects {
    pub fn new(sides: Pair<&Arc<Desired>>) -> Self {
        let changed = differing_rules(sides.map(Arc::as_ref));
        let servers = servers_with_changed_rules(sides.map(Arc::as_ref), &changed);
        // Of the plain denies, which may be very many, only one that comes or goes is needed.
        let denies = changed.into_iter().filter(|rule| rule.effect == Effect::Deny);
        let in_use = sides.both().into_iter().flat_map(|desired| rules_in_use(desired));
        let guards_and_labels =
            in_use.filter(|rule| rule.is_guard() || matches!(rule.effect, Effect::Label(_)));
        Self::with_placeholders(sides, &servers, guards_and_labels.chain(denies))
    }

    /// Enough of one configuration's to stand for all that has a label, and a table of them.
    pub fn labelled(desired: &Arc<Desired>) -> (Self, Table) {
        let sides = Pair { before: desired, after: desired };
        let rules: Vec<_> = desired.labels.lists().flat_map(|list| list.rules()).collect();
        let servers = rules.iter().map(|rule| rule.target.server.clone()).collect();
        let subjects = Self::with_placeholders(sides, &servers, rules.into_iter().map(Arc::as_ref));
        let listed = &subjects.listed.after;
        let table = subjects.compile_side(desired, listed, listed);
        (subjects, table)
    }

    /// `limits` are the rules whose overlaps with other patterns matter.
    fn with_placeholders<'a>(
        sides: Pair<&Arc<Desired>>,
        wanted: &PatternList,
        limits: impl Iterator<Item = &'a Rule>,
    ) -> Self {
        let limits = wildcards_by_server(limits);
        let mut placeholders = placeholders(sides, wanted);
        let mut uris: BTreeSet<_> =
            sides.both().into_iter().flat_map(|desired| uris_in_rules(desired)).collect();
        for subjects in [&mut placeholders, &mut uris] {
            let shared = sides.map(|desired| overlaps(desired, subjects, &limits));
            subjects.extend(shared.both().into_iter().flatten());
        }
        let mut schemas = sides.map(|desired| OfflineSchemas::new(desired));
        let documented = documented_servers(sides, &mut schemas);
        let mut listed = Pair {
            before: listed(sides.before, &documented, &mut schemas.before),
            after: listed(sides.after, &documented, &mut schemas.after),
        };
        for uri in uris {
            for (desired, listed) in
                [(sides.before, &mut listed.before), (sides.after, &mut listed.after)]
            {
                if desired
                    .server(&uri.server)
                    .is_some_and(|server| !server.hides(uri.kind, &uri.name))
                {
                    listed.insert(uri.clone(), false);
                }
            }
        }
        placeholders.retain(|placeholder| !documented.contains(&placeholder.server));
        let all: BTreeSet<_> =
            listed.before.keys().chain(listed.after.keys()).chain(&placeholders).collect();
        Self { all: all.into_iter().cloned().collect(), placeholders, listed, documented }
    }

    /// A table for each side. Both have an entry for each of `all`, at the same index.
    pub fn compile(&self, sides: Pair<&Arc<Desired>>) -> Pair<Table> {
        let Pair { before, after } = &self.listed;
        Pair {
            before: self.compile_side(sides.before, before, after),
            after: self.compile_side(sides.after, after, before),
        }
    }

    fn compile_side(
        &self,
        desired: &Arc<Desired>,
        listed_here: &BTreeMap<PlanSubject, bool>,
        listed_there: &BTreeMap<PlanSubject, bool>,
    ) -> Table {
        let servers: HashMap<_, _> =
            desired.servers.iter().map(|server| (server.name.as_str(), server)).collect();
        let mut offers = Vec::new();
        for subject in &self.all {
            let PlanSubject { server, kind, name, stands_for_read_only } = subject;
            let settings = servers.get(server.as_str());
            let of_tool = settings.filter(|_| *kind == SubjectKind::Tool);
            let overridden = of_tool.and_then(|server| server.overrides.read_only(name));
            let annotated =
                listed_here.get(subject).or(overridden.as_ref()).or(listed_there.get(subject));
            let is_offered = match settings {
                Some(server) if server.disabled_reason().is_some() => false,
                Some(server) if server.pin.is_none() && !self.documented.contains(&server.name) => {
                    !server.hides_among(*kind, name, assumed_operation(name).as_ref(), &|_| true)
                }
                _ => listed_here.contains_key(subject),
            };
            offers.push(Offer {
                server,
                kind: *kind,
                name: name.into(),
                aliases: desired.aliases(server, *kind, name),
                read_only: *annotated.unwrap_or(stands_for_read_only),
                hidden: !is_offered,
                pages: of_tool.map(|server| server.locked_pages(name)).unwrap_or_default(),
            });
        }
        compile_offline(desired, &offers, &[])
    }
}

/// No pattern of names can stand for what `tag:`, `path:` and `method:` select, so such a server's
/// document is read, if it is a file on both sides.
fn documented_servers(
    sides: Pair<&Arc<Desired>>,
    schemas: &mut Pair<OfflineSchemas>,
) -> BTreeSet<String> {
    let mut documented = BTreeSet::new();
    for (name, versions) in servers_by_name(sides.map(Arc::as_ref)) {
        if versions.present().any(Server::selects_operations)
            && versions.present().any(|server| server.pin.is_none())
            && versions.before.is_none_or(|server| schemas.before.operations(server).is_some())
            && versions.after.is_none_or(|server| schemas.after.operations(server).is_some())
        {
            documented.insert(name.to_owned());
        }
    }
    documented
}

fn listed(
    desired: &Desired,
    documented: &BTreeSet<String>,
    schemas: &mut OfflineSchemas,
) -> BTreeMap<PlanSubject, bool> {
    let mut listed = BTreeMap::new();
    for offer in desired.offers().into_iter().filter(|offer| !offer.hidden) {
        // The lockfile may lack an operation that the document has.
        if let Some(server) = desired.server(offer.server)
            && let Some(operation) = schemas.operation(server, &offer.name)
            && !server.exposes(&offer.name, Some(&operation))
        {
            continue;
        }
        listed.insert(PlanSubject::new(offer.server, offer.kind, &offer.name), offer.read_only);
    }
    let servers = documented.iter().filter_map(|name| desired.server(name));
    for server in servers.filter(|server| server.pin.is_none()) {
        for (tool, operation) in schemas.operations(server).unwrap_or_default() {
            if server.exposes(&tool, Some(&operation)) {
                let read_only = is_read_only(server, &tool, &operation);
                listed.insert(PlanSubject::new(&server.name, SubjectKind::Tool, &tool), read_only);
            }
        }
    }
    listed
}

fn is_read_only(server: &Server, tool: &str, operation: &HttpOperation) -> bool {
    let overridden = server.overrides.read_only(tool);
    let by_method = || method_annotations(&operation.method.parse().ok()?).read_only;
    overridden.or_else(by_method).unwrap_or_default()
}

/// What a placeholder says of the operations that it stands for. `*` is those that nothing selects.
fn assumed_operation(placeholder: &str) -> Option<HttpOperation> {
    match placeholder {
        "*" => Some(HttpOperation::default()),
        other => HttpOperation::selected_by(other),
    }
}

/// For a server that is not locked, each pattern that is written about it stands for what it
/// matches, and `*` for the rest. A server that has not changed has some only if it is `wanted`.
fn placeholders(sides: Pair<&Arc<Desired>>, wanted: &PatternList) -> BTreeSet<PlanSubject> {
    let rules: HashSet<&Rule> =
        sides.both().into_iter().flat_map(|desired| rules_in_use(desired)).collect();
    let rules: PatternMap<_> =
        rules.into_iter().map(|rule| (rule.target.server.clone(), rule)).collect();
    let servers = sides.map(|desired| desired.servers.iter().map(|server| (&server.name, server)));
    let have_users_changed = !sides.before.users_with_other_values(sides.after).is_empty();
    let mut placeholders = BTreeSet::new();
    for (server, versions) in servers.by_name() {
        // When a server is first locked, its list is the best guess for the time before too.
        if versions.after.or(versions.before).is_some_and(|latest| latest.pin.is_some()) {
            continue;
        }
        // Nobody's access to it changes, and a rule about `*` would give each server a placeholder.
        if let Pair { before: Some(before), after: Some(after) } = versions
            && before.entry == after.entry
            && before.pin.is_none()
            && before.disabled_reason() == after.disabled_reason()
            && !(after.is_per_user() && have_users_changed)
            && !wanted.matches(server)
        {
            continue;
        }
        let mut patterns = vec![(SubjectKind::Tool, "*")];
        let mut asks_for_read_only = false;
        for rule in rules.get(server) {
            match (&rule.target.entry, rule.effect) {
                (None, _) => {}
                (Some((kind, pattern)), Effect::Allow) => patterns.push((*kind, pattern.as_str())),
                (Some((kind, pattern)), _) => {
                    for version in versions.present() {
                        patterns.extend(in_own_names(version, *kind, pattern.as_str()));
                    }
                }
            }
            asks_for_read_only |= rule.read_only.is_some();
        }
        patterns.extend(versions.present().flat_map(|version| expose_and_hide(version)));
        if asks_for_read_only {
            let overridden = versions.present().flat_map(|it| read_only_overrides(it));
            patterns.extend(overridden.map(|pattern| (SubjectKind::Tool, pattern)));
        }
        for (kind, pattern) in patterns {
            let placeholder = PlanSubject::new(server, kind, pattern);
            let is_left_to_server = |it: &Arc<Server>| it.overrides.read_only(pattern).is_none();
            if asks_for_read_only
                && kind == SubjectKind::Tool
                && versions.present().any(is_left_to_server)
            {
                placeholders
                    .insert(PlanSubject { stands_for_read_only: true, ..placeholder.clone() });
            }
            placeholders.insert(placeholder);
        }
    }
    placeholders
}

/// The names and patterns in `overrides` that say whether a tool is read-only.
fn read_only_overrides(server: &Server) -> impl Iterator<Item = &str> {
    let overrides = &server.overrides;
    let names = overrides.by_name.keys().map(String::as_str);
    let keys = names.chain(overrides.patterns.iter().map(Pattern::as_str));
    keys.filter(|key| overrides.read_only(key).is_some())
}

type Wildcards<'a> = PatternMap<&'a (SubjectKind, Pattern)>;

fn wildcards_by_server<'a>(rules: impl Iterator<Item = &'a Rule>) -> Wildcards<'a> {
    let targets: HashSet<_> = rules.map(|rule| &rule.target).collect();
    targets
        .into_iter()
        .filter_map(|target| Some((target.server.clone(), target.entry.as_ref()?)))
        .filter(|(_, (_, pattern))| !pattern.is_literal())
        .collect()
}

/// An allow and a limit may share tools that neither's pattern stands for, as `send_*` and `*_mail`
/// do. This gives a subject for those, and for what a pattern in `overrides` shares likewise.
fn overlaps(
    desired: &Desired,
    subjects: &BTreeSet<PlanSubject>,
    limits: &Wildcards,
) -> Vec<PlanSubject> {
    let mut overlaps = Vec::new();
    for subject in subjects {
        let own = Pattern::new(&subject.name);
        if own.is_literal() || assumed_operation(&subject.name).is_some() {
            continue;
        }
        let Some(server) = desired.server(&subject.server) else { continue };
        let limited = limits.get(&server.name).filter(|(kind, _)| *kind == subject.kind);
        let limited = limited.map(|(kind, it)| server.likely_own_name(*kind, it.as_str()));
        let overridden = read_only_overrides(server).filter(|_| subject.kind == SubjectKind::Tool);
        for other in limited.chain(overridden).map(Pattern::new) {
            if !own.matches(other.as_str())
                && !other.matches(own.as_str())
                && let Some(both) = own.within_both(&other)
            {
                overlaps.push(PlanSubject { name: both, ..subject.clone() });
            }
        }
    }
    overlaps
}

/// The patterns that rules have for the URIs of locked servers. A lock does not pin resources, so a
/// server may serve URIs that no list has, and a rule may be about only some of them.
fn uris_in_rules(desired: &Desired) -> Vec<PlanSubject> {
    let patterns: HashSet<_> = rules_in_use(desired)
        .filter_map(|rule| match &rule.target.entry {
            Some((SubjectKind::Resource, uri)) => Some((&rule.target.server, uri.as_str())),
            _ => None,
        })
        .collect();
    let patterns: PatternMap<_> =
        patterns.into_iter().map(|(server, uri)| (server.clone(), uri)).collect();
    let mut uris = Vec::new();
    for server in desired.servers.iter().filter(|server| server.pin.is_some()) {
        let of_server = patterns.get(&server.name);
        uris.extend(
            of_server.map(|uri| PlanSubject::new(&server.name, SubjectKind::Resource, uri)),
        );
    }
    uris
}

/// The rules that apply to somebody who can call, and those of the labels.
fn rules_in_use(desired: &Desired) -> impl Iterator<Item = &Rule> {
    let settings = &desired.settings;
    let mut rights = Vec::new();
    for role in &desired.roles {
        if settings.has_roles_claim() || settings.anonymous.as_ref() == Some(&role.name) {
            rights.push(&role.rights);
        }
    }
    for user in &desired.users {
        rights.push(&user.rights);
        rights.extend(user.keys.iter().filter(|key| key.scopes.mcp).map(|key| &key.rights));
    }
    let lists = distinct_lists(rights.into_iter().flat_map(|rights| rights.lists()));
    lists.chain(desired.labels.lists()).flat_map(|list| list.rules()).map(Arc::as_ref)
}

fn expose_and_hide(server: &Server) -> impl Iterator<Item = (SubjectKind, &str)> {
    let exposed = server.expose.as_deref().unwrap_or_default();
    let hidden = server.hide.iter().map(split_kind);
    let hidden = hidden.flat_map(|(kind, pattern)| in_own_names(server, kind, pattern));
    let selectors = server.exposed_operations.iter().chain(server.hidden_operations.iter());
    exposed.iter().chain(selectors).map(split_kind).chain(hidden)
}

/// What a pattern that holds under every name stands for, in the server's own names.
fn in_own_names<'a>(
    server: &'a Server,
    kind: SubjectKind,
    text: &'a str,
) -> Vec<(SubjectKind, &'a str)> {
    let mut patterns = vec![(kind, server.likely_own_name(kind, text))];
    let pattern = Pattern::new(text);
    if kind == SubjectKind::Tool && !pattern.is_literal() {
        for own in server.renamed.values() {
            if server.aliases(kind, own).iter().any(|alias| alias.is_matched_by(&pattern)) {
                patterns.push((kind, own));
            }
        }
    }
    patterns
}

fn split_kind(pattern: &Pattern) -> (SubjectKind, &str) {
    for kind in [SubjectKind::Prompt, SubjectKind::Resource] {
        if let Some(name) = pattern.as_str().strip_prefix(kind.prefix()) {
            return (kind, name);
        }
    }
    (SubjectKind::Tool, pattern.as_str())
}
