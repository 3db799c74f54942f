//! The names that one server offers right now, before `hide` and the lockfile take any away.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::config::Server;
use crate::policy::{Alias, Pattern, SubjectKind, loose_uri_pattern, normalize_uri, uri_readings};
use crate::protocol::{Listing, Object};
use crate::table::kind_of;
use crate::upstream::Catalog;

/// Indexed, so that a lookup does not cost a pass over the catalog.
#[derive(Default)]
pub struct OfferedNames {
    /// False until the server has listed anything.
    is_listed: bool,
    /// The kinds whose lists the server broke off.
    incomplete: HashSet<SubjectKind>,
    /// Every name of every entry, by its kind and by whether it is read-only.
    names: HashMap<(SubjectKind, bool), BTreeSet<Alias>>,
    templates: HashSet<Pattern>,
    /// The definitions of the tools that have an entry in `overrides`, by their own names. Users
    /// with a credential of their own may each be given another.
    overridden: HashMap<String, Vec<Object>>,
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
            if let Some(changes) = server.and_then(|server| server.overrides.get(&*own)) {
                read_only = changes.annotations.read_only.unwrap_or(read_only);
                self.overridden.entry(own.to_string()).or_default().push(definition.clone());
            }
        }
        let names = self.names.entry((kind, read_only)).or_default();
        match listing {
            Listing::Tools | Listing::Prompts => {
                names.insert(Alias::without_prefix(&own));
                if let Some(server) = server {
                    names.extend(server.aliases(kind, &own).iter().cloned());
                }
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

    /// For a declared tool that is disabled, and so has no definition to tell if it is read-only.
    pub fn add_undefined_tool(&mut self, name: &str) {
        self.is_listed = true;
        for read_only in [false, true] {
            let names = self.names.entry((SubjectKind::Tool, read_only)).or_default();
            names.insert(Alias::without_prefix(name));
        }
    }

    /// Whether it is certain that `pattern` matches no name of this kind. `read_only` is a rule's.
    pub fn lacks(&self, kind: SubjectKind, pattern: &Pattern, read_only: Option<bool>) -> bool {
        if !self.knows_all(kind) {
            return false;
        }
        match (kind, read_only) {
            (SubjectKind::Tool, Some(read_only)) => !self.has(kind, read_only, pattern),
            (_, Some(_)) => true,
            (SubjectKind::Resource, None) => {
                let pattern = loose_uri_pattern(pattern.as_str());
                !self.has(kind, false, &pattern)
                    && !self.templates.iter().any(|template| template.overlaps(&pattern))
            }
            (_, None) => !self.has(kind, false, pattern) && !self.has(kind, true, pattern),
        }
    }

    /// The definitions of a tool that `overrides` names. `None` while they are not known.
    pub fn definitions(&self, tool: &str) -> Option<&[Object]> {
        let definitions = self.overridden.get(tool).map(Vec::as_slice).unwrap_or_default();
        self.knows_all(SubjectKind::Tool).then_some(definitions)
    }

    fn knows_all(&self, kind: SubjectKind) -> bool {
        self.is_listed && !self.incomplete.contains(&kind)
    }

    fn has(&self, kind: SubjectKind, read_only: bool, pattern: &Pattern) -> bool {
        let Some(names) = self.names.get(&(kind, read_only)) else { return false };
        let start = pattern.literal_start();
        let mut from_start = names.range(Alias::without_prefix(start)..);
        if pattern.is_literal() {
            return from_start.next().is_some_and(|alias| *alias.name == *start);
        }
        let mut candidates = from_start.take_while(|alias| alias.name.starts_with(start));
        candidates.any(|alias| alias.is_matched_by(pattern))
    }
}
