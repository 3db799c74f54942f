//! A user's own secrets for a server: which it needs, and storing those that they give.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use http::StatusCode;

use super::actor::Actor;
use super::error::{HttpResult, bad_request, forbidden, internal_error};
use super::service::Admin;
use crate::config::SecretUse;
use crate::http::HttpError;
use crate::secret::Secret;
use crate::table::{Group, Principal, Table};
use crate::util::is_invisible;

/// Each change loads the files again, which one user must not keep the gateway busy with.
const CHANGES_PER_MINUTE: NonZeroU32 = NonZeroU32::new(20).unwrap();

/// One `${user:NAME}` of a server, as it stands for one user. It has no value, so none is shown.
pub struct NeededSecret<'a> {
    pub name: &'a str,
    pub used_as: SecretUse,
    pub is_in_files: bool,
    pub is_given: bool,
    /// Whether what they gave no longer fits where the settings put it.
    pub is_unfit: bool,
}

impl<'a> NeededSecret<'a> {
    pub fn all(table: &'a Table, who: &Principal, group: &'a Group) -> Vec<Self> {
        let user = who.user.as_deref().and_then(|user| table.desired.user_values.get(user));
        let Some(user) = user else { return Vec::new() };
        let mut uses = BTreeMap::new();
        for credentials in table.own_credentials(who, group) {
            for (name, &new) in &credentials.uses {
                let known = uses.entry(name.as_str()).or_insert(new);
                // A tool that has it as a setting does without it, and the others can have it.
                *known = match (known.can_be_given(), new.can_be_given()) {
                    (true, true) => new.max(*known),
                    _ => new.min(*known),
                };
            }
        }
        let needed = uses.into_iter().map(|(name, used_as)| {
            let given = user.given.get(&*group.name).and_then(|given| given.get(name));
            let value = given.and_then(Option::as_ref);
            Self {
                name,
                used_as,
                is_in_files: user.secrets.contains_key(name),
                is_given: given.is_some(),
                is_unfit: value.is_some_and(|value| used_as.check(value.expose()).is_err()),
            }
        });
        needed.collect()
    }

    pub fn can_be_given(&self) -> bool {
        !self.is_in_files && self.used_as.can_be_given()
    }

    pub fn is_missing(&self) -> bool {
        !self.is_in_files && (!self.is_given || self.is_unfit)
    }

    /// What was typed or pasted, without the blanks around it. `None` if that leaves nothing.
    pub fn read(&self, typed: &str) -> HttpResult<Option<Secret>> {
        let value = typed.trim_matches(|c: char| c.is_whitespace() || is_invisible(c));
        let name = self.name;
        if value.is_empty() {
            return Ok(None);
        }
        if self.is_in_files {
            let message = format!("`{name}` is set in the gateway's files, and that value wins");
            return Err(HttpError::new(StatusCode::CONFLICT, message));
        }
        self.used_as.check(value).map_err(|why| bad_request(format!("`{name}` {why}")))?;
        Ok(Some(Secret::new(value)))
    }
}

impl Admin {
    /// Stores the actor's values, removes the names that have none, and returns once that is live.
    /// It works under `admin.read_only`, since it leaves `managed.yaml` alone.
    pub(super) async fn set_given_secrets(
        &self,
        actor: &Actor,
        server: &str,
        values: Vec<(String, Option<Secret>)>,
    ) -> HttpResult<()> {
        let (Some(user), Some(account_id)) = (actor.user.clone(), actor.account_id()) else {
            return Err(forbidden("Only a user can have secrets of their own"));
        };
        let minute = Duration::from_secs(60);
        if let Err(wait) = self.secret_changes.take(account_id, CHANGES_PER_MINUTE, minute) {
            let message = format!("Too many changes; try again in {} s", wait.as_secs() + 1);
            return Err(HttpError::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        // An account is erased under this lock too, so nothing is stored for one that is gone.
        let write_guard = self.write_lock.clone().lock_owned().await;
        let desired = self.desired();
        if !desired.accounts.is_in_use(&user, actor.account) {
            return Err(forbidden("Your access has ended"));
        }
        desired.accounts.check_lasts(&user)?;
        let (control, account, server) = (self.control.clone(), actor.account, server.to_owned());
        // The reload is part of the task, so that the change goes live even if the caller hangs up.
        let task = tokio::task::spawn_blocking(move || {
            control.loader.given_secrets()?.set(&user, account.number, &server, &values)?;
            for (name, value) in &values {
                let verb = if value.is_some() { "gave" } else { "removed" };
                tracing::info!("{user} {verb} their secret `{name}` for {server}");
            }
            tokio::runtime::Handle::current().block_on(control.reload());
            drop(write_guard);
            anyhow::Ok(())
        });
        task.await.map_err(internal_error)?.map_err(|error| {
            // The cause names a path on this machine, which is not for every user.
            tracing::error!("cannot store a secret of {actor}: {error:#}");
            internal_error("The change could not be stored; an admin finds the cause in the log")
        })
    }
}
