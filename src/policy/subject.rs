//! What rules are about: a tool, a prompt or a resource.

use std::fmt;

use super::alias::Alias;
use super::pattern::Pattern;
use super::uri::normalize_uri;

/// Rules treat a resource template as a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SubjectKind {
    Tool,
    Prompt,
    Resource,
}

impl SubjectKind {
    /// What rules put before a name.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Tool => "",
            Self::Prompt => "prompt:",
            Self::Resource => "resource:",
        }
    }

    /// Reads `NAME`, `prompt:NAME` or `resource:URI`, and normalizes the URI.
    pub fn split(text: &str) -> (Self, String) {
        match text.split_once(':') {
            Some(("prompt", name)) => (Self::Prompt, name.into()),
            Some(("resource", uri)) => (Self::Resource, normalize_uri(uri)),
            _ => (Self::Tool, text.into()),
        }
    }
}

/// A tool, prompt or resource, as rules see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject<'a> {
    pub server: &'a str,
    pub kind: SubjectKind,
    /// The upstream's own name, or a normalized URI or template.
    pub name: &'a str,
    /// What else clients know it as: after a rename, or with its prefix.
    pub aliases: &'a [Alias],
    /// Whether it is a tool that is annotated read-only.
    pub read_only: bool,
}

impl Subject<'_> {
    /// Whether `pattern` matches any of its names. A rule that restricts holds under each, and one
    /// that grants only under its own.
    pub fn is_named_by(self, pattern: &Pattern) -> bool {
        pattern.matches(self.name) || self.aliases.iter().any(|alias| alias.is_matched_by(pattern))
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}{}", self.server, self.kind.prefix(), self.name)
    }
}
