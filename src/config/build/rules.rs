//! Compiling the `allow`, `deny` and `ask` lists of roles, users and keys, and those of `labels`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::names::Names;
use crate::config::context::Load;
use crate::config::diagnostics::{Fault, Span, Warning};
use crate::config::format::{LabelsEntry, List, LongRule, RuleEntry, value_of};
use crate::config::yaml::Text;
use crate::policy::{
    Approvers, Condition, Effect, Label, LabelSet, Labels, Pattern, Rule, RuleTarget,
};

/// What a rule's `match` starts with if it names a label.
const LABEL_PREFIX: &str = "label:";

#[derive(Default)]
pub struct RuleCompiler {
    /// Every rule so far, for the lints.
    pub all: Vec<PlacedRule>,
    /// The roles that a rule may name, including those that have not been built yet.
    pub role_names: BTreeSet<String>,
    /// The same for users.
    pub user_names: BTreeSet<String>,
    pub labels: Labels,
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
    /// The denies and the asks.
    pub limits: Vec<Arc<Rule>>,
}

impl RuleCompiler {
    /// Call it before any rule is compiled that could name a label.
    pub fn add_labels(&mut self, load: &mut Load, names: &Names, entry: &LabelsEntry) {
        let lists = [&entry.private, &entry.untrusted, &entry.outbound];
        for (label, list) in Label::ALL.into_iter().zip(lists) {
            let rules = self.list(load, names, &"labels".into(), list, Effect::Label(label));
            self.labels.set(label, rules);
        }
    }

    /// `owner` is how a decision names whose rule it was, such as "role staff".
    pub fn compile(
        &mut self,
        load: &mut Load,
        names: &Names,
        owner: &str,
        [allow, deny, ask]: [&Option<List<RuleEntry>>; 3],
    ) -> Rules {
        let owner = Arc::from(owner);
        let allows = self.list(load, names, &owner, allow, Effect::Allow);
        let mut limits = self.list(load, names, &owner, deny, Effect::Deny);
        limits.extend(self.list(load, names, &owner, ask, Effect::Ask));
        Rules { allow: allow.is_some().then_some(allows), limits }
    }

    fn list(
        &mut self,
        load: &mut Load,
        names: &Names,
        owner: &Arc<str>,
        list: &Option<List<RuleEntry>>,
        effect: Effect,
    ) -> Vec<Arc<Rule>> {
        let mut rules = Vec::new();
        for RuleEntry(entry) in list.iter().flatten() {
            let Some((rule, label)) = self.rule(load, names, owner, entry, effect) else {
                continue;
            };
            let span = entry.r#match.span;
            let first = rules.len();
            match label {
                None => rules.push(Arc::new(rule)),
                Some(label) => {
                    self.check_in_use(load, label, span, "this rule matches nothing");
                    for labelled in self.labels.labelled(label) {
                        let labelled = Some(labelled.clone());
                        rules.push(Arc::new(Rule { labelled, ..rule.clone() }));
                    }
                }
            }
            self.all.extend(rules.get(first).map(|rule| PlacedRule { span, rule: rule.clone() }));
        }
        rules
    }

    /// With the label that it is still to be narrowed to, if it names one.
    fn rule(
        &mut self,
        load: &mut Load,
        names: &Names,
        owner: &Arc<str>,
        entry: &LongRule,
        effect: Effect,
    ) -> Option<(Rule, Option<Label>)> {
        let mut when = entry.when.as_ref().and_then(|source| self.condition(load, source));
        let after = self.after(load, entry, effect);
        let approvers = self.approvers(load, entry, effect);
        let (target, label) = target(load, names, &entry.r#match, effect)?;
        if entry.when.is_some() && when.is_none() {
            return None;
        }
        if let (Some(source), Some(condition)) = (&entry.when, &when)
            && !self.check_roles(load, condition, source.span)
        {
            // Like any condition that cannot be evaluated: an allow does not match, and any other does.
            if effect == Effect::Allow {
                return None;
            }
            when = None;
        }
        let rule = Rule {
            read_only: value_of(&entry.read_only),
            when,
            after,
            approvers,
            ..Rule::new(effect, target, owner.clone(), load.place(entry.r#match.span))
        };
        Some((rule, label))
    }

    fn after(&self, load: &mut Load, entry: &LongRule, effect: Effect) -> LabelSet {
        let Some(written) = &entry.after else { return LabelSet::default() };
        let span = entry.node.span_of("after");
        if !matches!(effect, Effect::Ask | Effect::Deny) {
            load.error(span, "`after` belongs in a rule of `ask` or `deny`");
            return LabelSet::default();
        }
        let after: LabelSet = written.iter().map(|label| label.0).collect();
        for label in after.iter() {
            self.check_in_use(load, label, span, "this rule never holds");
        }
        after
    }

    fn check_in_use(&self, load: &mut Load, label: Label, span: Span, outcome: &str) {
        if self.labels.rules(label).is_empty() {
            let fault = Fault::warning(
                Warning::UnusedLabel,
                span,
                format!("nothing has the label `{label}`, so {outcome}"),
            );
            load.add(fault.help(format!("list what is {label} under the top-level key `labels`")));
        }
    }

    /// A name that does not exist is left out, so that no token can bring it along. The admin API
    /// gives it to no new user or role while a rule holds it, but a hand-written file may.
    fn approvers(&self, load: &mut Load, entry: &LongRule, effect: Effect) -> Option<Approvers> {
        let written = entry.approvers.as_ref()?;
        if effect != Effect::Ask {
            let span = entry.node.span_of("approvers");
            return load.fail(span, "`approvers` belongs in a rule of `ask`");
        }
        let (mut users, mut roles) = (BTreeSet::new(), BTreeSet::new());
        for text in written {
            let (what, name, known, found) = match text.strip_prefix("role:") {
                Some(role) => ("role", role, &self.role_names, &mut roles),
                None => ("user", text.as_str(), &self.user_names, &mut users),
            };
            if known.contains(name) {
                found.insert(name.to_owned());
            } else {
                load.unknown_name(text.span, what, name, known.iter().map(String::as_str));
            }
        }
        Some(Approvers { users: Vec::from_iter(users), roles: Vec::from_iter(roles) })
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
                    load.add(Fault::warning(Warning::PathPrefix, source.span, message).help(
                        "write `within` for a folder, as in `args.path.within(\"/srv/\" + user.name)`",
                    ));
                }
                Some(condition.clone())
            }
            Err(why) => load.fail(source.span, format!("this condition is not usable: {why}")),
        }
    }
}

/// A `label:NAME` gives `*` and the label.
fn target(
    load: &mut Load,
    names: &Names,
    text: &Text,
    effect: Effect,
) -> Option<(RuleTarget, Option<Label>)> {
    if text.contains("${") {
        return load.fail(text.span, "references are not expanded in rules");
    }
    if let Some(name) = text.strip_prefix(LABEL_PREFIX) {
        if matches!(effect, Effect::Label(_)) {
            return load.fail(text.span, "a label cannot name another; repeat that one's rules");
        }
        return match Label::named(name) {
            Ok(label) => Some((RuleTarget { server: Pattern::new("*"), entry: None }, Some(label))),
            Err(why) => load.fail(text.span, format!("there is no such label: {why}")),
        };
    }
    let target = match RuleTarget::parse(text) {
        Ok(target) => target,
        Err(why) => return load.fail(text.span, format!("this is not a rule: {why}")),
    };
    let server = target.server.as_str();
    if target.server.is_literal() && !names.has_server(server) {
        if effect != Effect::Allow && load.is_managed(text.span) {
            // It has outlived its server, and nobody sees its line, so the warning quotes it.
            let message =
                format!("there is no server `{server}`, so `{effect} {target}` matches nothing");
            load.dangling_names.push(Fault::error(text.span, message));
        } else {
            names.check_server(load, server, text.span);
        }
    }
    Some((target, None))
}
