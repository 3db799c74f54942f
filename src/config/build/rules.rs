//! Compiling the `allow` and `deny` lists of roles, users and keys.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::names::Names;
use crate::config::context::Load;
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::{List, RuleEntry, value_of};
use crate::config::yaml::Text;
use crate::policy::{Condition, Effect, Rule, RuleTarget};

#[derive(Default)]
pub struct RuleCompiler {
    /// Every rule so far, for the lints.
    pub all: Vec<PlacedRule>,
    /// The roles that a condition may test for, including those that have not been built yet.
    pub role_names: BTreeSet<String>,
    /// By source text. Compiling is slow, and many users tend to have the same condition.
    conditions: HashMap<String, Result<Arc<Condition>, String>>,
}

pub struct PlacedRule {
    pub span: Span,
    pub rule: Arc<Rule>,
}

/// The rules of one role, user or key.
pub struct Rules {
    /// `None` if there is no `allow` key, which is not the same as an empty list.
    pub allow: Option<Vec<Arc<Rule>>>,
    pub deny: Vec<Arc<Rule>>,
}

impl RuleCompiler {
    /// `owner` is how a decision names whose rule it was, such as "role staff".
    pub fn compile(
        &mut self,
        load: &mut Load,
        names: &Names,
        owner: &str,
        allow: &Option<List<RuleEntry>>,
        deny: &Option<List<RuleEntry>>,
    ) -> Rules {
        let owner = Arc::from(owner);
        let mut compile_list = |list: &List<RuleEntry>, effect| -> Vec<_> {
            list.iter().filter_map(|entry| self.rule(load, names, &owner, entry, effect)).collect()
        };
        Rules {
            allow: allow.as_ref().map(|list| compile_list(list, Effect::Allow)),
            deny: deny.as_ref().map(|list| compile_list(list, Effect::Deny)).unwrap_or_default(),
        }
    }

    fn rule(
        &mut self,
        load: &mut Load,
        names: &Names,
        owner: &Arc<str>,
        RuleEntry(entry): &RuleEntry,
        effect: Effect,
    ) -> Option<Arc<Rule>> {
        let mut when = entry.when.as_ref().and_then(|source| self.condition(load, source));
        let target = target(load, names, &entry.r#match, effect)?;
        if entry.when.is_some() && when.is_none() {
            return None;
        }
        if let (Some(source), Some(condition)) = (&entry.when, &when)
            && !self.check_roles(load, condition, source.span)
        {
            // Like any condition that cannot be evaluated: an allow does not match and a deny does.
            if effect == Effect::Allow {
                return None;
            }
            when = None;
        }
        let span = entry.r#match.span;
        let rule = Arc::new(Rule {
            effect,
            target,
            read_only: value_of(&entry.read_only),
            when,
            owner: owner.clone(),
            place: load.place(span),
        });
        self.all.push(PlacedRule { span, rule: rule.clone() });
        Some(rule)
    }

    /// Returns whether each role that `condition` tests for exists. If one could be deleted
    /// unnoticed, a deny that is meant for its holders would stop applying to them.
    fn check_roles(&self, load: &mut Load, condition: &Condition, span: Span) -> bool {
        let mut unknown = condition.roles_tested();
        unknown.retain(|role| !self.role_names.contains(*role));
        for role in &unknown {
            load.unknown_name(span, "role", role, self.role_names.iter().map(String::as_str));
        }
        unknown.is_empty()
    }

    fn condition(&mut self, load: &mut Load, source: &Text) -> Option<Arc<Condition>> {
        let cached = self.conditions.entry(source.to_string());
        match cached.or_insert_with(|| Condition::compile(source).map(Arc::new)) {
            Ok(condition) => {
                if condition.has_folder_prefix() {
                    let message = "`startsWith` compares text, and does not resolve a path";
                    load.add(Fault::warning(source.span, message).help(
                        "write `within` for a folder, as in `args.path.within(\"/srv/\" + user.name)`",
                    ));
                }
                Some(condition.clone())
            }
            Err(why) => load.fail(source.span, format!("this condition is not usable: {why}")),
        }
    }
}

fn target(load: &mut Load, names: &Names, text: &Text, effect: Effect) -> Option<RuleTarget> {
    if text.contains("${") {
        return load.fail(text.span, "references are not expanded in rules");
    }
    let target = match RuleTarget::parse(text) {
        Ok(target) => target,
        Err(why) => return load.fail(text.span, format!("this is not a rule: {why}")),
    };
    let server = target.server.as_str();
    if target.server.is_literal() && !names.has_server(server) {
        if effect == Effect::Deny && load.is_managed(text.span) {
            // It has outlived its server, and nobody sees its line, so the warning quotes it.
            let message =
                format!("there is no server `{server}`, so `deny {target}` matches nothing");
            load.dangling_names.push(Fault::error(text.span, message));
        } else {
            names.check_server(load, server, text.span);
        }
    }
    Some(target)
}
