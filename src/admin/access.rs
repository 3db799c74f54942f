//! Editing the rules of a role or a user, so that one tool becomes allowed or denied.

use std::sync::Arc;

use serde_json::Value;

use super::{Actor, Admin};
use crate::config::{self, Desired, Entry, Section};
use crate::http::HttpError;
use crate::policy::{Kind, Pattern, Rights, Rule, Subject, Target};
use crate::table::{Credential, Principal, Table};

/// A role or a user: a column of the console's access grid.
pub struct Holder<'a> {
    pub section: Section,
    pub name: &'a str,
    pub entry: &'a Entry,
    rights: &'a Rights,
}

impl<'a> Holder<'a> {
    pub fn all(desired: &'a Desired, section: Section) -> Vec<Self> {
        let new = |name, entry, rights| Self { section, name, entry, rights };
        if section == Section::Users {
            desired.users.iter().map(|user| new(&user.name, &user.entry, &*user.rights)).collect()
        } else {
            desired.roles.iter().map(|role| new(&role.name, &role.entry, &*role.rights)).collect()
        }
    }

    pub fn find(desired: &'a Desired, section: Section, name: &str) -> Option<Self> {
        Self::all(desired, section).into_iter().find(|holder| holder.name == name)
    }

    /// Whom to ask the table about: the user, or somebody who has only this role.
    pub fn principal(&self, table: &Table) -> Option<Arc<Principal>> {
        if self.section == Section::Users {
            table.principal(&Credential::User(self.name.into())).ok()
        } else {
            Some(table.principal_with_roles(None, &[self.name.to_owned()]))
        }
    }

    /// Whether the rule is written in its own entry, and not in a role that it has.
    pub fn owns(&self, rule: &Rule) -> bool {
        rule.owner.split_once(' ') == Some((self.section.noun(), self.name))
    }

    /// Its entry, with the least change to its rules that allows or denies this one subject.
    pub fn switched(&self, subject: Subject, allow: bool) -> Result<Value, String> {
        let target = target_of(subject)?;
        // A switch only removes the kind of rule that a switch writes.
        let is_removable = |rule: &Rule| {
            self.owns(rule)
                && rule.target == target
                && rule.when.is_none()
                && rule.read_only.is_none()
        };
        let is_unrestricted = self.rights.gates().next().is_none();
        let mut allows = self.rights.candidates(subject);
        let mut denies = self.rights.denials(subject).filter(|rule| rule.when.is_none());
        let mut entry = self.entry.masked();
        if allow {
            if let Some(rule) = denies.find(|rule| !is_removable(rule)) {
                let Rule { owner, place, .. } = &**rule;
                return Err(format!(
                    "`{rule}` of {owner} ({place}) beats any allow; change that rule"
                ));
            }
            remove_rule(&mut entry, "deny", &target);
            if !is_unrestricted && allows.next().is_none() {
                add_rule(&mut entry, "allow", &target);
            }
        } else {
            remove_rule(&mut entry, "allow", &target);
            let stays_allowed = is_unrestricted || allows.any(|rule| !is_removable(rule));
            if stays_allowed && denies.next().is_none() {
                add_rule(&mut entry, "deny", &target);
            }
        }
        Ok(entry)
    }
}

/// `list` is `allow` or `deny`. A list that becomes empty stays, because a user without `allow`
/// may be unrestricted.
fn remove_rule(entry: &mut Value, list: &str, target: &Target) {
    let Some(written) = entry.get_mut(list) else { return };
    let is_for_target = |rule: &Value| {
        let is_plain = rule.get("when").is_none() && rule.get("read_only").is_none();
        let text = rule.as_str().or(rule["match"].as_str());
        is_plain && text.is_some_and(|text| Target::parse(text).as_ref() == Ok(target))
    };
    *written = as_list(written).into_iter().filter(|rule| !is_for_target(rule)).collect();
}

fn add_rule(entry: &mut Value, list: &str, target: &Target) {
    let mut rules = as_list(&entry[list]);
    rules.push(target.to_string().into());
    entry[list] = rules.into();
}

/// A single rule may be written without a list.
fn as_list(written: &Value) -> Vec<Value> {
    match written {
        Value::Array(rules) => rules.clone(),
        Value::Null => Vec::new(),
        rule => vec![rule.clone()],
    }
}

/// The target of a rule about this subject alone. A template stands for every URI that it expands to.
fn target_of(subject: Subject) -> Result<Target, String> {
    let mut text = subject.to_string();
    if subject.kind == Kind::Resource {
        text = Pattern::for_uri_template(&text).as_str().into();
    }
    // An upstream chooses its names, and must not widen a rule by them.
    let is_exact = |target: &Target| {
        let has_same_kind = matches!(&target.entry, Some((kind, _)) if *kind == subject.kind);
        has_same_kind && !subject.name.contains('*')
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
