//! Adding, changing and deleting servers, roles and users, and stopping and starting servers.

use serde_json::Value;

use super::actor::Actor;
use super::describe::DeclaredEntry;
use super::error::{HttpResult, bad_request};
use super::managed::SaveError;
use super::merge_patch::merge_patch;
use super::passwords::replace_password_with_hash;
use super::service::Admin;
use crate::config::{EditError, Section};

/// The fields that responses add to an entry. A request may have them too, and they are ignored,
/// so that a client can send back what it was given.
const RESPONSE_ONLY_FIELDS: [&str; 3] = ["managed", "source", "state"];

#[derive(Clone, Copy, PartialEq)]
pub enum SaveMode {
    Create,
    Replace,
    /// The entry is a JSON merge patch for the stored one.
    Patch,
}

impl Admin {
    pub(super) async fn save_entry(
        &self,
        actor: &Actor,
        section: Section,
        mode: SaveMode,
        mut entry: Value,
    ) -> Result<(), SaveError> {
        actor.require_admin()?;
        let Some(name) = entry["name"].as_str().map(String::from) else {
            return Err(bad_request("An entry is an object with a `name`").into());
        };
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|field, _| !RESPONSE_ONLY_FIELDS.contains(&field.as_str()));
        }
        if section == Section::Users {
            replace_password_with_hash(&mut entry).await?;
            // A key that has a `source` was copied from a response, so it exists already.
            if let Some(Value::Array(keys)) = entry.get_mut("keys") {
                for copied in keys.extract_if(.., |key| key.get("source").is_some()) {
                    self.check_key_rules_unchanged(&name, &copied)?;
                }
            }
        }
        let is_own_user = section == Section::Users && actor.is_user(&name);
        let verb = if mode == SaveMode::Create { "added" } else { "changed" };
        self.edit_managed(actor, format!("{verb} {}", section.label(&name)), move |managed| {
            let entry = match (mode, managed.get(section, &name)) {
                (SaveMode::Create, Some(_)) => {
                    let message = format!("{} exists already", section.label(&name));
                    return Err(EditError::Conflict(message));
                }
                (SaveMode::Create, None) | (SaveMode::Replace, Some(_)) => entry,
                (SaveMode::Patch, Some(stored)) => merge_patch(stored, entry),
                (SaveMode::Replace | SaveMode::Patch, None) => {
                    return Err(managed.not_editable(section, &name));
                }
            };
            if is_own_user && entry["admin"] != true {
                return Err(would_lock_out_actor());
            }
            managed.put(section, entry)
        })
        .await
    }

    pub(super) async fn delete_entry(
        &self,
        actor: &Actor,
        section: Section,
        name: &str,
    ) -> HttpResult<()> {
        actor.require_admin()?;
        let is_own_user = section == Section::Users && actor.is_user(name);
        let name = name.to_owned();
        self.edit_managed(actor, format!("deleted {}", section.label(&name)), move |managed| {
            managed.remove(section, &name)?;
            if is_own_user {
                // A hand-written entry of the same name takes precedence, and it stays.
                let is_also_hand_written = DeclaredEntry::find(managed.before, section, &name)
                    .is_ok_and(|live| !live.entry.managed);
                if !is_also_hand_written {
                    return Err(would_lock_out_actor());
                }
            }
            Ok(())
        })
        .await?;
        Ok(())
    }

    pub(super) async fn start_server(&self, actor: &Actor, server: &str) -> HttpResult<()> {
        self.set_stopped(actor, server, false).await
    }

    pub(super) async fn stop_server(&self, actor: &Actor, server: &str) -> HttpResult<()> {
        self.set_stopped(actor, server, true).await
    }

    async fn set_stopped(&self, actor: &Actor, server: &str, is_stopped: bool) -> HttpResult<()> {
        actor.require_admin()?;
        let verb = if is_stopped { "stopped" } else { "started" };
        let action = format!("{verb} {}", Section::Servers.label(server));
        let server = server.to_owned();
        self.edit_managed(actor, action, move |managed| managed.set_stopped(&server, is_stopped))
            .await?;
        Ok(())
    }
}

fn would_lock_out_actor() -> EditError {
    EditError::Conflict("you cannot take away your own admin rights; another admin can".into())
}
