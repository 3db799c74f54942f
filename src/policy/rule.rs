//! One `allow` or `deny` entry, and what it covers.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::alias::Alias;
use super::condition::Condition;
use super::facts::Facts;
use super::pattern::Pattern;
use super::uri::{is_ambiguous, may_name, normalize_uri, split_query};

/// The file and line where something was written.
#[derive(Clone, Debug)]
pub struct Place {
    /// Relative to the top file's folder.
    pub file: Arc<str>,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Allow,
    Deny,
}

/// The `SERVER/NAME` of a rule.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RuleTarget {
    pub server: Pattern,
    /// `None` covers tools, prompts and resources alike.
    pub entry: Option<(SubjectKind, Pattern)>,
}

impl RuleTarget {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (server, rest) = match text.split_once('/') {
            Some(halves) => halves,
            None if text == "*" => ("*", "*"),
            None => {
                return Err(format!("write `SERVER/{text}` for a tool, `{text}/*` for a server"));
            }
        };
        let (kind, name) = SubjectKind::split(rest);
        if server.is_empty() || name.is_empty() {
            return Err("it needs a server before the slash and a name after it".into());
        }
        if kind == SubjectKind::Tool && name.contains([':', ',', '?', ' ']) {
            return Err("after the slash comes `TOOL`, `prompt:NAME` or `resource:URI`, \
                        and the only wildcard is `*`"
                .into());
        }
        let entry = (rest != "*").then(|| (kind, Pattern::new(&name)));
        Ok(Self { server: Pattern::new(server), entry })
    }
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}{}", self.server, self.kind.prefix(), self.name)
    }
}

impl fmt::Display for RuleTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.server.as_str();
        match &self.entry {
            None if server == "*" => f.write_str("*"),
            None => write!(f, "{server}/*"),
            Some((kind, name)) => write!(f, "{server}/{}{}", kind.prefix(), name.as_str()),
        }
    }
}

/// Two rules are equal when they mean the same, wherever they were written.
pub struct Rule {
    pub effect: Effect,
    pub target: RuleTarget,
    /// Narrows it to the tools that are, or are not, annotated read-only.
    pub read_only: Option<bool>,
    pub when: Option<Arc<Condition>>,
    /// The role, user or key whose rule it is, such as "role family".
    pub owner: Arc<str>,
    pub place: Place,
}

impl Rule {
    /// Whether it is about this subject, leaving `when` aside.
    pub fn covers(&self, subject: Subject) -> bool {
        self.target.server.matches(subject.server) && self.covers_entry(subject)
    }

    /// The same, for a subject on a server that is known to match.
    fn covers_entry(&self, subject: Subject) -> bool {
        if let Some(read_only) = self.read_only
            && (subject.kind != SubjectKind::Tool || subject.read_only != read_only)
        {
            return false;
        }
        match &self.target.entry {
            None => true,
            Some((kind, _)) if *kind != subject.kind => false,
            Some((SubjectKind::Resource, pattern)) => self.covers_uri(pattern, subject.name),
            Some((_, pattern)) => match self.effect {
                Effect::Allow => pattern.matches(subject.name),
                Effect::Deny => subject.is_named_by(pattern),
            },
        }
    }

    /// A server may read a URI in several ways. An allow must cover every reading, and a deny
    /// applies if it covers any.
    fn covers_uri(&self, pattern: &Pattern, uri: &str) -> bool {
        match self.effect {
            Effect::Deny => may_name(uri, pattern.as_str()),
            Effect::Allow if is_ambiguous(uri) => pattern.as_str() == "*",
            Effect::Allow if pattern.as_str().contains(['?', '#']) => pattern.matches(uri),
            Effect::Allow => {
                let (without_query, _) = split_query(uri);
                pattern.matches(uri) && pattern.matches(without_query)
            }
        }
    }

    /// A condition that cannot be evaluated fails closed: an allow does not hold and a deny does.
    pub(super) fn holds(&self, facts: &Facts) -> bool {
        let Some(condition) = &self.when else { return true };
        condition.holds(facts).unwrap_or(self.effect == Effect::Deny)
    }

    fn meaning(&self) -> impl Hash + Eq {
        (self.effect, &self.target, self.read_only, &self.when)
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.meaning() == other.meaning()
    }
}

impl Eq for Rule {}

impl Hash for Rule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.meaning().hash(state);
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = if self.effect == Effect::Allow { "allow" } else { "deny" };
        write!(f, "{effect} {}", self.target)?;
        if let Some(read_only) = self.read_only {
            write!(f, " (read_only: {read_only})")?;
        }
        if let Some(condition) = &self.when {
            write!(f, " when {}", condition.source())?;
        }
        Ok(())
    }
}
