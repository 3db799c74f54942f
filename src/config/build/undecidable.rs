//! Warning of an `ask` that nobody could decide, which refuses every call that it holds.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::rules::PlacedRule;
use crate::config::context::Load;
use crate::config::desired::{Desired, Transport, User};
use crate::config::diagnostics::{Fault, Warning};
use crate::policy::{ANONYMOUS, Approvers, Effect, Rights, Rule, distinct_lists};

const MEND: &str = "an approver needs a `password_hash`, a sign-in through `oidc`, or a key with \
                    the `admin` scope";

pub fn check(load: &mut Load, desired: &Desired, rules: &[PlacedRule]) {
    let deciders = Deciders::new(desired);
    let mut asks: HashMap<_, _> = rules
        .iter()
        .filter(|placed| placed.rule.effect == Effect::Ask && !load.is_managed(placed.span))
        .filter(|placed| !deciders.include_one_of(placed.rule.approvers.as_ref()))
        .map(|placed| (Arc::as_ptr(&placed.rule), placed.span))
        .collect();
    if asks.is_empty() {
        return;
    }
    // Only the callers themselves are left.
    let mut report = |caller: &str, rights: &[&Arc<Rights>], decides: &dyn Fn(&Rule) -> bool| {
        let lists = distinct_lists(rights.iter().flat_map(|rights| rights.guard_list().parts()));
        for rule in lists.flat_map(|list| list.rules()).filter(|rule| !decides(rule)) {
            if let Some(span) = asks.remove(&Arc::as_ptr(rule)) {
                let message = format!("nobody could decide this for {caller}, so it only refuses");
                load.add(Fault::warning(Warning::NoApprover, span, message).help(MEND));
            }
        }
    };
    // There the client asks, so an approver need not sign in.
    let is_stdio = desired.settings.transport == Transport::Stdio;
    for user in &desired.users {
        let rights: Vec<_> =
            user.keys.iter().map(|key| &key.rights).chain([&user.rights]).collect();
        let has_a_way = is_stdio || deciders.users.contains(user.name.as_str());
        report(&format!("`{}`", user.name), &rights, &|rule| has_a_way && is_approver(user, rule));
    }
    let settings = &desired.settings;
    for role in &desired.roles {
        if settings.anonymous.as_ref() == Some(&role.name) {
            report(&format!("`{ANONYMOUS}`"), &[&role.rights], &|_| false);
        } else if settings.has_roles_claim() {
            let can_sign_in = settings.sign_in_provider().is_some();
            let decides = |rule: &Rule| can_sign_in && rule.approvers.is_none();
            report("somebody whose token has this role", &[&role.rights], &decides);
        }
    }
}

/// Of their own calls.
fn is_approver(user: &User, rule: &Rule) -> bool {
    rule.approvers.as_ref().is_none_or(|named| {
        named.users.contains(&user.name) || named.roles.iter().any(|role| user.roles.contains(role))
    })
}

/// Those who can sign in, or have an admin key.
#[derive(Default)]
struct Deciders<'a> {
    users: HashSet<&'a str>,
    roles: HashSet<&'a str>,
    has_admin: bool,
}

impl<'a> Deciders<'a> {
    fn new(desired: &'a Desired) -> Self {
        let has_provider = desired.settings.sign_in_provider().is_some();
        let mut deciders = Self::default();
        for user in &desired.users {
            // As written, since a reference may find nothing here.
            let has_password = user.entry.written.get("password_hash").is_some();
            if has_provider || has_password || user.keys.iter().any(|key| key.scopes.admin) {
                deciders.users.insert(&user.name);
                deciders.roles.extend(user.roles.iter().map(String::as_str));
                deciders.has_admin |= user.admin;
            }
        }
        if has_provider && desired.settings.has_roles_claim() {
            deciders.roles.extend(desired.roles.iter().map(|role| role.name.as_str()));
        }
        deciders
    }

    /// With no list, it is the admins who can decide for every caller.
    fn include_one_of(&self, approvers: Option<&Approvers>) -> bool {
        let Some(Approvers { users, roles }) = approvers else { return self.has_admin };
        users.iter().any(|user| self.users.contains(user.as_str()))
            || roles.iter().any(|role| self.roles.contains(role.as_str()))
    }
}
