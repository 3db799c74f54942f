//! The names that one server offers right now, before `hide` and the lockfile take any away.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use crate::config::{Overrides, Server, Tool, argument_names};
use crate::policy::{
    Alias, Pattern, PatternIndex, SubjectKind, loose_uri_pattern, normalize_uri, uri_readings,
};
use crate::protocol::apps::ToolUi;
use crate::protocol::{Listing, Object};
use crate::table::kind_of;
use crate::upstream::Catalog;

#[derive(Default)]
pub struct OfferedNames {
    /// False until the server has listed anything.
    is_listed: bool,
    /// The kinds whose lists the server broke off.
    incomplete: HashSet<SubjectKind>,
    /// Every name of every entry, by its kind and by whether it is read-only.
    names: HashMap<(SubjectKind, bool), HashSet<Alias>>,
    templates: HashSet<Pattern>,
    /// The definitions of the tools that have an entry in `overrides`, by their own names. Users
    /// with a credential of their own may each be given another.
    overridden: HashMap<String, Vec<Object>>,
    /// By the position of each pattern of `overrides` that matches a tool, those of its fixed
    /// arguments that such a tool has.
    pattern_matches: HashMap<usize, HashSet<String>>,
}

impl OfferedNames {
    pub fn add_catalog(&mut self, server: &Server, catalog: &Catalog) {
        self.is_listed = true;
        self.incomplete.extend(catalog.incomplete.iter().copied().map(kind_of));
        for listing in Listing::ALL {
            for definition in catalog.list(listing) {
                self.add(Some(server), listing, &definition.object().unwrap_or_default());
            }
        }
    }

    /// `server` is `None` for a declared tool.
    pub fn add(&mut self, server: Option<&Server>, listing: Listing, definition: &Object) {
        self.is_listed = true;
        let kind = kind_of(listing);
        let own = definition.text(listing.key()).unwrap_or_default();
        let mut read_only = false;
        if listing == Listing::Tools {
            read_only =
                definition.object("annotations").unwrap_or_default().is_true("readOnlyHint");
            if let Some(server) = server {
                read_only = server.overrides.read_only(&own).unwrap_or(read_only);
                self.note_overrides(&server.overrides, &own, definition);
            }
            for page in ToolUi::of(definition).pages {
                self.add(server, Listing::Resources, &Object::new().with("uri", page.as_str()));
            }
        }
        let names = self.names.entry((kind, read_only)).or_default();
        if let Some(server) = server {
            names.extend(server.aliases(kind, &own).iter().cloned());
        }
        match listing {
            Listing::Tools | Listing::Prompts => {
                names.insert(Alias::without_prefix(&own));
            }
            Listing::Resources => {
                let readings = uri_readings(&normalize_uri(&own));
                names.extend(readings.iter().map(|uri| Alias::without_prefix(uri)));
            }
            Listing::Templates => {
                self.templates.insert(loose_uri_pattern(&normalize_uri(&own)));
            }
        }
    }

    fn note_overrides(&mut self, overrides: &Overrides, tool: &str, definition: &Object) {
        if overrides.by_name.contains_key(tool) {
            self.overridden.entry(tool.into()).or_default().push(definition.clone());
        }
        let arguments = LazyCell::new(|| definition.get("inputSchema").and_then(argument_names));
        for position in overrides.patterns.matching(tool) {
            let found = self.pattern_matches.entry(position).or_default();
            for name in overrides.by_pattern[position].fixed_args.keys() {
                if !found.contains(name) && arguments.as_ref().is_none_or(|all| all.contains(name))
                {
                    found.insert(name.clone());
                }
            }
        }
    }

    /// For a declared tool that is disabled, and so has no definition to tell if it is read-only.
    pub fn add_undefined_tool(&mut self, name: &str) {
        self.is_listed = true;
        for read_only in [false, true] {
            let names = self.names.entry((SubjectKind::Tool, read_only)).or_default();
            names.insert(Alias::without_prefix(name));
        }
    }

    /// The names that a `prefix` gives a declared tool.
    pub fn add_aliases(&mut self, tool: &Tool) {
        let names = self.names.entry((SubjectKind::Tool, tool.annotations.read_only == Some(true)));
        names.or_default().extend(tool.aliases().iter().cloned());
    }

    /// Strikes off the patterns that match a name here, or may.
    pub fn strike_matches(&self, search: &mut Search) {
        let Search { wanted, index, unmatched } = search;
        unmatched.retain(|&kind, _| self.knows_all(kind));
        for (&(kind, read_only), names) in &self.names {
            let Some(unmatched) = unmatched.get_mut(&kind) else { continue };
            for alias in names {
                for position in index.candidates([&*alias.name]) {
                    let Wanted { pattern, read_only: only, .. } = &wanted[position];
                    let is_of_its_sort =
                        only.is_none_or(|only| kind == SubjectKind::Tool && only == read_only);
                    if is_of_its_sort && alias.is_matched_by(pattern) {
                        unmatched.remove(&position);
                    }
                }
            }
        }
        if !self.templates.is_empty()
            && let Some(unmatched) = unmatched.get_mut(&SubjectKind::Resource)
        {
            unmatched.retain(|&position| {
                let Wanted { pattern, read_only, .. } = &wanted[position];
                read_only.is_some() || !self.templates.iter().any(|it| it.overlaps(pattern))
            });
        }
    }

    /// The definitions of a tool that `overrides` names. `None` while they are not known.
    pub fn definitions(&self, tool: &str) -> Option<&[Object]> {
        let definitions = self.overridden.get(tool).map(Vec::as_slice).unwrap_or_default();
        self.knows_all(SubjectKind::Tool).then_some(definitions)
    }

    /// `None` while the tools are not known.
    pub fn pattern_matches(&self) -> Option<&HashMap<usize, HashSet<String>>> {
        self.knows_all(SubjectKind::Tool).then_some(&self.pattern_matches)
    }

    fn knows_all(&self, kind: SubjectKind) -> bool {
        self.is_listed && !self.incomplete.contains(&kind)
    }
}

/// The pattern of a `deny` or a `hide`. `read_only` is a rule's.
pub struct Wanted {
    kind: SubjectKind,
    pattern: Pattern,
    read_only: Option<bool>,
}

impl Wanted {
    pub fn new(kind: SubjectKind, pattern: &Pattern, read_only: Option<bool>) -> Self {
        let pattern = match kind {
            SubjectKind::Resource => loose_uri_pattern(pattern.as_str()),
            SubjectKind::Tool | SubjectKind::Prompt => pattern.clone(),
        };
        Self { kind, pattern, read_only }
    }
}

/// Many patterns that are looked for together, so that each name is read once.
pub struct Search {
    wanted: Vec<Wanted>,
    index: PatternIndex,
    /// By kind, the positions of those that have matched nothing so far.
    unmatched: HashMap<SubjectKind, BTreeSet<usize>>,
}

impl Search {
    pub fn new(wanted: Vec<Wanted>) -> Self {
        let mut unmatched = HashMap::<_, BTreeSet<_>>::new();
        for (position, Wanted { kind, .. }) in wanted.iter().enumerate() {
            unmatched.entry(*kind).or_default().insert(position);
        }
        let texts: Vec<_> = wanted.iter().map(|wanted| wanted.pattern.as_str()).collect();
        Self { index: PatternIndex::new(&texts), wanted, unmatched }
    }

    pub fn has_unmatched(&self) -> bool {
        self.unmatched.values().any(|positions| !positions.is_empty())
    }

    /// In order.
    pub fn unmatched(&self) -> BTreeSet<usize> {
        self.unmatched.values().flatten().copied().collect()
    }
}
