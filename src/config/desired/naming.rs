//! The names that clients see for a server's tools and prompts. A resource keeps its URI,
//! except that `/mcp` also takes that of an app's page with the server's name in it.
//!
//! `own` is always the name that the server itself gives.

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};

use super::server::Server;
use crate::policy::{Alias, SubjectKind, normalize_uri, uri_readings};
use crate::protocol::apps;
use crate::util::hex;

/// The longest name that every well-known client takes.
const MAX_NAME: usize = 64;

impl Server {
    /// The name at `/mcp/{server}`.
    pub fn listed_name<'a>(&'a self, kind: SubjectKind, own: &'a str) -> &'a str {
        match self.overrides.by_name.get(own) {
            Some(changes) if kind == SubjectKind::Tool => changes.name.as_deref().unwrap_or(own),
            _ => own,
        }
    }

    /// The name at `/mcp`.
    pub fn merged_name(&self, kind: SubjectKind, own: &str) -> Arc<str> {
        if kind == SubjectKind::Resource {
            return own.into();
        }
        portable_name(format!("{}{}", self.prefix, self.listed_name(kind, own)))
    }

    /// Every name but `own`. Whatever restricts by name holds under each of these too.
    ///
    /// That includes the prefixed names from before a rename and before shortening, so that
    /// neither can take an entry out from under a rule.
    pub fn aliases(&self, kind: SubjectKind, own: &str) -> Arc<[Alias]> {
        if kind == SubjectKind::Resource {
            let Some(qualified) = apps::qualify(&self.name, own) else { return Arc::default() };
            let normal = normalize_uri(&qualified);
            let mut readings = BTreeSet::from(uri_readings(&normal));
            readings.insert(normal);
            return readings.iter().map(|uri| Alias::without_prefix(uri)).collect();
        }
        let mut aliases = Vec::from(self.spellings(own));
        let listed = self.listed_name(kind, own);
        if listed != own {
            aliases.extend(self.spellings(listed));
        }
        aliases.retain(|alias| *alias.name != *own);
        aliases.dedup();
        aliases.into()
    }

    /// The name as it is, with the prefix, and as that is shortened.
    pub(super) fn spellings(&self, name: &str) -> [Alias; 3] {
        let prefixed = format!("{}{name}", self.prefix);
        let prefix_length = self.prefix.len();
        [
            Alias::without_prefix(name),
            Alias { name: prefixed.as_str().into(), prefix_length },
            Alias { name: portable_name(prefixed), prefix_length },
        ]
    }

    /// The own name that `name` stands for, as far as that can be told without the server's list.
    pub fn likely_own_name<'a>(&'a self, kind: SubjectKind, name: &'a str) -> &'a str {
        let is_tool = kind == SubjectKind::Tool;
        if kind == SubjectKind::Resource || (is_tool && self.overrides.by_name.contains_key(name)) {
            return name;
        }
        let unprefixed = name.strip_prefix(&self.prefix).filter(|rest| !rest.is_empty());
        let new_names = std::iter::once(name).chain(unprefixed);
        let renamed = new_names.filter_map(|new| self.renamed.get(new)).min();
        match (renamed, unprefixed) {
            (Some(own), _) if is_tool => own,
            // An own name may well start with `git_`, but hardly with `git__`.
            (_, Some(rest)) if self.prefix.ends_with("__") => rest,
            _ => name,
        }
    }
}

/// A name that every client takes. One that has to change ends in a digest, so it stays distinct.
fn portable_name(name: String) -> Arc<str> {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    if name.len() <= MAX_NAME && name.chars().all(is_safe) {
        return name.into();
    }
    let tag = hex(&digest(&SHA256, name.as_bytes()).as_ref()[..4]);
    let letters = name.chars().map(|letter| if is_safe(letter) { letter } else { '_' });
    let start: String = letters.take(MAX_NAME - tag.len() - 1).collect();
    format!("{start}_{tag}").into()
}
