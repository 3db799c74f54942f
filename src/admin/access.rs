//! Which rule decides for a role or a user, and turning one decision over.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Actor, Admin};
use crate::config::{self, Desired, Entry, Section};
use crate::http::HttpError;
use crate::policy::{Kind, Rights, Rule, Subject, Target};

/// A role or a user.
pub struct Holder<'a> {
    pub section: Section,
    pub name: &'a str,
    pub entry: &'a Entry,
    rights: &'a Rights,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Allowed,
    /// It depends on the arguments.
    Conditional,
    Denied,
}

impl<'a> Holder<'a> {
    pub fn all(desired: &'a Desired, section: Section) -> Vec<Self> {
        let new = |name, entry, rights| Self { section, name, entry, rights };
        match section {
            Section::Users => {
                desired.users.iter().map(|it| new(&it.name, &it.entry, &*it.rights)).collect()
            }
            _ => desired.roles.iter().map(|it| new(&it.name, &it.entry, &*it.rights)).collect(),
        }
    }

    pub fn find(desired: &'a Desired, section: Section, name: &str) -> Option<Self> {
        Self::all(desired, section).into_iter().find(|it| it.name == name)
    }

    /// Without a rule, either nothing allows it or the holder is not restricted at all.
    pub fn decide(&self, subject: Subject) -> (Verdict, Option<&'a Arc<Rule>>) {
        let is_certain = |rule: &&Arc<Rule>| rule.when.is_none();
        let rights = self.rights;
        if !rights.lists(subject) {
            return (Verdict::Denied, rights.denials(subject).find(is_certain));
        }
        let allow = rights.candidates(subject).min_by_key(|rule| rule.when.is_some());
        match allow.filter(|rule| !is_certain(rule)).or(rights.denials(subject).next()) {
            Some(conditional) => (Verdict::Conditional, Some(conditional)),
            None => (Verdict::Allowed, allow),
        }
    }

    pub fn owns(&self, rule: &Rule) -> bool {
        rule.owner.split_once(' ') == Some((self.section.noun(), self.name))
    }

    /// The entry with the least change that allows or denies this one subject.
    pub fn switched(&self, subject: Subject, allow: bool) -> Result<Value, String> {
        let target = target_of(subject)?;
        let is_other = |rule: &&Arc<Rule>| {
            !self.owns(rule)
                || rule.target != target
                || rule.when.is_some()
                || rule.read_only.is_some()
        };
        let is_unrestricted = self.rights.gates().next().is_none();
        let mut allows = self.rights.candidates(subject);
        let mut denials = self.rights.denials(subject).filter(|rule| rule.when.is_none());
        let (wanted, unwanted, needs_rule) = if allow {
            if let Some(rule) = denials.find(is_other) {
                let Rule { owner, place, .. } = &**rule;
                return Err(format!(
                    "`{rule}` of {owner} ({place}) beats any allow; change that rule"
                ));
            }
            ("allow", "deny", !is_unrestricted && allows.next().is_none())
        } else {
            let stays_allowed = is_unrestricted || allows.any(|rule| is_other(&rule));
            ("deny", "allow", stays_allowed && denials.next().is_none())
        };
        let mut entry = self.entry.masked();
        if entry.get(unwanted).is_some() {
            let is_it = |rule: &Value| {
                let is_plain = rule.get("when").or(rule.get("read_only")).is_none();
                let text = rule.as_str().or(rule["match"].as_str()).filter(|_| is_plain);
                text.is_some_and(|text| Target::parse(text).is_ok_and(|it| it == target))
            };
            // An empty `allow` stays, because a user without one may be unrestricted.
            entry[unwanted] = rules(&entry[unwanted]).into_iter().filter(|it| !is_it(it)).collect();
        }
        if needs_rule {
            entry[wanted] =
                json!([rules(&entry[wanted]), vec![target.to_string().into()]].concat());
        }
        Ok(entry)
    }
}

fn rules(written: &Value) -> Vec<Value> {
    match written {
        Value::Array(rules) => rules.clone(),
        Value::Null => Vec::new(),
        rule => vec![rule.clone()],
    }
}

/// A template stands for every URI that it expands to.
fn target_of(subject: Subject) -> Result<Target, String> {
    let mut text = subject.to_string();
    if subject.kind == Kind::Resource {
        let literals = text.split('{').map(|part| part.split_once('}').map_or(part, |it| it.1));
        text = literals.collect::<Vec<_>>().join("*");
    }
    // An upstream chooses its names, and must not widen a rule by them.
    let is_exact = |target: &Target| {
        !subject.name.contains('*') && target.entry.as_ref().is_some_and(|it| it.0 == subject.kind)
    };
    let target = Target::parse(&text).ok().filter(is_exact);
    target.ok_or_else(|| format!("no rule can name `{subject}` alone; write one with a wildcard"))
}

impl Admin {
    pub(super) async fn switch(
        &self,
        actor: &Actor,
        holder: &Holder<'_>,
        subject: Subject<'_>,
        allow: bool,
    ) -> Result<(), HttpError> {
        actor.require_admin()?;
        let (section, holder) = (holder.section, holder.name.to_owned());
        let verb = if allow { "allowed" } else { "denied" };
        let what = format!("{verb} `{subject}` to {}", section.label(&holder));
        let Subject { server, kind, name, read_only } = subject;
        let (server, name) = (server.to_owned(), name.to_owned());
        self.edit(actor, what, move |managed| {
            let found =
                Holder::find(managed.before, section, &holder).filter(|it| it.entry.managed);
            let found = found.ok_or_else(|| managed.absence(section, &holder))?;
            let subject = Subject { server: &server, kind, name: &name, read_only };
            managed.put(section, found.switched(subject, allow).map_err(config::Refusal::Conflict)?)
        })
        .await
    }
}
