//! Showing and ending a user's grants: the clients that they have signed in with.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::actor::Actor;
use super::error::{HttpResult, internal_error, not_found};
use super::service::Admin;
use crate::issuer::RedirectUri;
use crate::protocol::clip;
use crate::state::{Grant, GrantId, Narrowing, SignedInBy};
use crate::table::Table;

#[derive(Serialize)]
pub struct GrantDescription {
    pub id: String,
    /// What the client calls itself.
    pub client: String,
    /// The host that it returned to.
    pub host: String,
    pub created: Timestamp,
    pub last_used: Timestamp,
    pub expires: Timestamp,
    /// The key that the person signed in with, if they did.
    pub key: Option<Arc<str>>,
    /// `narrowing`, as the rules of a key would say it.
    allow: Vec<Value>,
    #[serde(skip)]
    pub narrowing: Narrowing,
    /// If not, the files do not bear it out now, and a revert would bring it back.
    #[serde(skip)]
    pub is_in_force: bool,
}

impl Admin {
    /// The newest first.
    pub(super) fn list_grants(
        &self,
        actor: &Actor,
        user: &str,
    ) -> HttpResult<Vec<GrantDescription>> {
        actor.require_admin_or_user(user)?;
        let table = self.table();
        // Through `oidc`, somebody whom no file lists can have grants.
        if table.desired.user(user).is_none() && table.desired.settings.sign_in_provider().is_none()
        {
            return Err(not_found(format!("user `{}`", clip(user))));
        }
        let grants = self.issuer.grants().matching(|grant| {
            grant.terms.user == user && !grant.has_ended() && may_manage(actor, grant)
        });
        let mut all: Vec<_> = grants.iter().filter_map(|grant| describe(&table, grant)).collect();
        all.sort_by_key(|grant| std::cmp::Reverse(grant.created));
        Ok(all)
    }

    /// Works under `admin.read_only` too, since grants are in no file.
    pub(super) async fn end_grant(&self, actor: &Actor, user: &str, id: &str) -> HttpResult<()> {
        actor.require_admin_or_user(user)?;
        let wanted = GrantId::parse(id);
        let mut found = self.issuer.grants().matching(|grant| {
            Some(grant.terms.id) == wanted && grant.terms.user == user && may_manage(actor, grant)
        });
        let grant = found.pop().ok_or_else(|| not_found(format!("grant `{}`", clip(id))))?;
        let ended = self.issuer.end_grant(&grant.terms, &format!("{actor} asked for it")).await;
        ended.map_err(|error| {
            internal_error(format!(
                "The grant has ended here, but would return with a restart, because it cannot be \
                 removed: {error}"
            ))
        })
    }
}

/// Not those of an earlier user of their name.
fn may_manage(actor: &Actor, grant: &Grant) -> bool {
    actor.is_admin || grant.terms.account == actor.account.number
}

/// `None` if it has expired.
fn describe(table: &Table, grant: &Grant) -> Option<GrantDescription> {
    let terms = &grant.terms;
    let holder = table.holder_of(terms);
    let expires = holder.as_ref().and_then(|holder| holder.expires).unwrap_or(terms.expires);
    Some(GrantDescription {
        id: terms.id.to_string(),
        client: terms.client.name.clone(),
        host: RedirectUri::parse(&terms.client.redirect_uri).ok()?.destination().into(),
        created: terms.created,
        last_used: grant.last_used(),
        is_in_force: holder.is_some(),
        expires: Some(expires).filter(|expiry| *expiry > Timestamp::now())?,
        key: holder
            .and_then(|holder| holder.key)
            .filter(|_| matches!(terms.signed_in_by, SignedInBy::Key(_))),
        allow: rules_of(&terms.narrowing),
        narrowing: terms.narrowing.clone(),
    })
}

fn rules_of(Narrowing { servers, read_only }: &Narrowing) -> Vec<Value> {
    let mut targets: Vec<_> = servers.iter().map(|server| format!("{server}/*")).collect();
    if targets.is_empty() {
        targets.push("*".into());
    }
    let rule = |target| {
        if *read_only { json!({"match": target, "read_only": true}) } else { json!(target) }
    };
    targets.into_iter().map(rule).collect()
}
