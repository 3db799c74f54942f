//! Editing the rules of a role or a user to allow or deny one tool, prompt or resource.

use std::sync::Arc;

use serde_json::Value;

use super::actor::Actor;
use super::error::HttpResult;
use super::service::Admin;
use crate::config::{Desired, EditError, Entry, Section};
use crate::policy::{Pattern, Rights, Rule, RuleTarget, Subject, SubjectKind};
use crate::table::{Credential, Principal, Table};

/// A role or a user: a column of the console's access grid.
pub struct RuleOwner<'a> {
    pub section: Section,
    pub name: &'a str,
    pub entry: &'a Entry,
    pub rights: &'a Rights,
}

impl<'a> RuleOwner<'a> {
    pub fn all(desired: &'a Desired, section: Section) -> Vec<Self> {
        let new = |name, entry, rights| Self { section, name, entry, rights };
        if section == Section::Users {
            desired.users.iter().map(|user| new(&user.name, &user.entry, &*user.rights)).collect()
        } else {
            desired.roles.iter().map(|role| new(&role.name, &role.entry, &*role.rights)).collect()
        }
    }

    pub fn find(desired: &'a Desired, section: Section, name: &str) -> Option<Self> {
        Self::all(desired, section).into_iter().find(|owner| owner.name == name)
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

    /// Its entry, with the smallest change to its rules that allows or denies this one subject.
    /// Asks, and denies with `after`, stay as they are.
    pub fn entry_with_access(&self, subject: Subject, allow: bool) -> Result<Value, EditError> {
        let target = exact_target(subject)?;
        if allow {
            self.entry_allowing(subject, &target)
        } else {
            Ok(self.entry_denying(subject, &target))
        }
    }

    fn entry_allowing(&self, subject: Subject, target: &RuleTarget) -> Result<Value, EditError> {
        for rule in self.rights.denies_covering(subject) {
            if !rule.is_conditional() && !self.can_remove(rule, target) {
                return Err(EditError::Conflict(format!(
                    "`{rule}` of {} ({}) beats any allow; change that rule",
                    rule.owner, rule.place
                )));
            }
        }
        let mut entry = self.entry.masked();
        remove_rule(&mut entry, "deny", target);
        if self.rights.allows_covering(subject).next().is_none() {
            add_rule(&mut entry, "allow", target);
        }
        Ok(entry)
    }

    fn entry_denying(&self, subject: Subject, target: &RuleTarget) -> Value {
        let mut entry = self.entry.masked();
        remove_rule(&mut entry, "allow", target);
        let stays_allowed =
            self.rights.allows_covering(subject).any(|rule| !self.can_remove(rule, target));
        let is_denied = self.rights.denies_covering(subject).any(|rule| !rule.is_conditional());
        if stays_allowed && !is_denied {
            add_rule(&mut entry, "deny", target);
        }
        entry
    }

    /// Only a rule that [`add_rule`] could have written is ever removed.
    fn can_remove(&self, rule: &Rule, target: &RuleTarget) -> bool {
        self.owns(rule) && rule.target == *target && rule.when.is_none() && rule.read_only.is_none()
    }
}

impl Admin {
    pub(super) async fn set_access(
        &self,
        actor: &Actor,
        owner: &RuleOwner<'_>,
        subject: Subject<'_>,
        allow: bool,
    ) -> HttpResult<()> {
        actor.require_admin()?;
        let section = owner.section;
        let verb = if allow { "allowed" } else { "denied" };
        let action = format!("{verb} `{subject}` to {}", section.label(owner.name));

        // The edit runs on another thread, so it needs owned names.
        let owner_name = owner.name.to_owned();
        let server = subject.server.to_owned();
        let name = subject.name.to_owned();
        let aliases = subject.aliases.to_vec();
        let Subject { kind, read_only, .. } = subject;
        self.edit_managed(actor, action, move |managed| {
            let owner = match RuleOwner::find(managed.before, section, &owner_name) {
                Some(owner) if owner.entry.managed => owner,
                _ => return Err(managed.not_editable(section, &owner_name)),
            };
            let subject =
                Subject { server: &server, kind, name: &name, aliases: &aliases, read_only };
            managed.put(section, owner.entry_with_access(subject, allow)?)
        })
        .await?;
        Ok(())
    }
}

/// The target of a rule about this subject alone. A URI template stands for all its URIs.
fn exact_target(subject: Subject) -> Result<RuleTarget, EditError> {
    let mut text = subject.to_string();
    if subject.kind == SubjectKind::Resource {
        text = Pattern::for_uri_template(&text).as_str().into();
    }
    // An upstream chooses its names. One that reads as a wildcard or as another kind of subject
    // would make the rule cover something else.
    if let Ok(target) = RuleTarget::parse(&text)
        && matches!(&target.entry, Some((kind, _)) if *kind == subject.kind)
        && !subject.name.contains('*')
    {
        return Ok(target);
    }
    Err(EditError::Conflict(format!(
        "no rule can name `{subject}` alone; write one with a wildcard"
    )))
}

/// `list` is `allow` or `deny`.
fn add_rule(entry: &mut Value, list: &str, target: &RuleTarget) {
    let mut rules = as_list(&entry[list]);
    rules.push(target.to_string().into());
    entry[list] = rules.into();
}

fn remove_rule(entry: &mut Value, list: &str, target: &RuleTarget) {
    let Some(written) = entry.get_mut(list) else { return };
    let mut rules = as_list(written);
    rules.retain(|rule| !is_plain_rule_for(rule, target));
    *written = rules.into();
}

/// Whether a rule, as the file has it, names exactly `target` and has no condition.
fn is_plain_rule_for(rule: &Value, target: &RuleTarget) -> bool {
    let is_plain = ["when", "read_only", "after"].iter().all(|key| rule.get(key).is_none());
    let text = rule.as_str().or(rule["match"].as_str());
    is_plain && text.is_some_and(|text| RuleTarget::parse(text).as_ref() == Ok(target))
}

/// A single rule may be written without a list.
fn as_list(written: &Value) -> Vec<Value> {
    match written {
        Value::Array(rules) => rules.clone(),
        Value::Null => Vec::new(),
        rule => vec![rule.clone()],
    }
}
