//! Setting a user's console password.

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::actor::Actor;
use super::error::{HttpResult, bad_request, internal_error};
use super::merge_patch::merge_patch;
use super::service::Admin;
use crate::config::Section;
use crate::secret;

impl Admin {
    pub(super) async fn set_password_hash(
        &self,
        actor: &Actor,
        user: &str,
        hash: &str,
    ) -> HttpResult<()> {
        actor.require_admin_or_user(user)?;
        let user = user.to_owned();
        let patch = json!({"password_hash": hash});
        self.edit_managed(actor, format!("set the password of user `{user}`"), move |managed| {
            let Some(stored) = managed.get(Section::Users, &user) else {
                return Err(managed.not_editable(Section::Users, &user));
            };
            managed.put(Section::Users, merge_patch(stored, patch))
        })
        .await?;
        Ok(())
    }
}

/// Replaces `password` in a user's entry with `password_hash`.
pub async fn replace_password_with_hash(entry: &mut Value) -> HttpResult<()> {
    let password = match entry.as_object_mut().and_then(|fields| fields.shift_remove("password")) {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::String(password)) => password,
        Some(_) => return Err(bad_request("`password` should be text")),
    };
    entry["password_hash"] = hash_password(password).await?.into();
    Ok(())
}

/// Runs on one blocking thread at a time, because bcrypt is slow by design.
pub async fn hash_password(password: String) -> HttpResult<String> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let turn = ONE_AT_A_TIME.lock().await;
    let task = tokio::task::spawn_blocking(move || {
        // The thread holds the lock, because it runs on if the request is dropped.
        let _turn = turn;
        secret::hash_password(&password)
    });
    task.await.map_err(internal_error)?.map_err(bad_request)
}
