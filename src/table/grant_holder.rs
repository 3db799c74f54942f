//! The [`Principal`] of a grant: its user as the files have them now, narrowed as the person chose.

use std::sync::Arc;

use jiff::Timestamp;
use url::Url;

use super::principal::Principal;
use super::snapshot::Table;
use crate::policy::{Effect, Pattern, Place, Rights, Rule, RuleTarget};
use crate::state::{Grant, GrantTerms, Narrowing, SignedInBy};

/// Past it, the cache starts anew, which drops the grants that have ended.
const MAX_CACHED: usize = 16_384;

impl Table {
    pub(super) fn grant_holder(&self, grant: &Grant) -> Option<Arc<Principal>> {
        if grant.has_ended() {
            return None;
        }
        let cache = match self.desired.user_position(&grant.terms.user) {
            Some(position) => &self.user_principals[position].grant_holders,
            None => &self.principals.unlisted_grant_holders,
        };
        if let Some(principal) = cache.read().get(&grant.terms.id) {
            return Some(principal.clone());
        }
        let principal = Arc::new(self.holder_of(&grant.terms)?);
        let mut cache = cache.write();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(grant.terms.id, principal.clone());
        Some(principal)
    }

    /// Whom these terms stand for, even if they have expired. `None` if the files do not bear
    /// them out.
    pub fn holder_of(&self, terms: &GrantTerms) -> Option<Principal> {
        let server = self.desired.settings.oauth_server.as_ref()?;
        let whole = self.signed_in_user(terms)?;
        let redirect_uri = Url::parse(&terms.client.redirect_uri).ok()?;
        if whole.account.number != terms.account || !server.allows_redirect(&redirect_uri) {
            return None;
        }
        let by_lifetime = terms.created.checked_add(server.sign_in_lifetime);
        let expires = terms.expires.min(by_lifetime.unwrap_or(Timestamp::MAX));
        let mut holder = Principal {
            key: whole.key.clone().or_else(|| Some(format!("oauth:{}", terms.client.name).into())),
            admin: false,
            scopes: Principal::ONLY_MCP,
            expires: Some(whole.expires.map_or(expires, |of_key| of_key.min(expires))),
            ..Principal::clone(&whole)
        };
        if let Some(narrowing) = rights_of(&terms.narrowing) {
            self.narrow(&mut holder, &narrowing);
        }
        Some(holder)
    }

    /// The user, if the way in which they signed in still stands for them.
    fn signed_in_user(&self, terms: &GrantTerms) -> Option<Arc<Principal>> {
        let user = terms.user.as_str();
        if !self.desired.bears_out(user, &terms.signed_in_by) {
            return None;
        }
        match (&terms.signed_in_by, terms.signed_in_by.unlisted()) {
            (SignedInBy::Key(sha256), _) => self.key_holder(sha256).cloned(),
            (_, Some(unlisted)) => Some(self.unlisted_user(user, &unlisted.roles)),
            (_, None) => self.listed_user(user).cloned(),
        }
    }

    /// The resolver knows only the rules of the files, so the entries are asked one by one.
    fn narrow(&self, who: &mut Principal, by: &Rights) {
        let is_kept =
            |index: usize| by.allows_covering(self.entries[index].subject()).next().is_some();
        let permissions = self.principals.resolver.narrow(&who.permissions, is_kept);
        who.view =
            self.view_of(permissions.listed(), &who.rights, who.user.as_deref(), &who.owners);
        who.permissions = Arc::new(permissions);
        who.rights = Arc::new(who.rights.narrowed(by));
    }
}

/// `None` if it narrows nothing.
fn rights_of(narrowing: &Narrowing) -> Option<Rights> {
    let rule = |server: &str| {
        let target = RuleTarget { server: Pattern::new(server), entry: None };
        let place = Place { file: "consent".into(), line: 0 };
        Arc::new(Rule {
            read_only: narrowing.read_only.then_some(true),
            ..Rule::new(Effect::Allow, target, "the client's grant".into(), place)
        })
    };
    let rules = match narrowing {
        Narrowing { servers, .. } if !servers.is_empty() => {
            servers.iter().map(|it| rule(it)).collect()
        }
        Narrowing { read_only: true, .. } => vec![rule("*")],
        _ => return None,
    };
    Some(Rights::new(Some(rules), Vec::new()))
}
