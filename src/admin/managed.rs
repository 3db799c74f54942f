//! Changing `managed.yaml`. Every edit made through the API or the console passes through here.

use super::actor::Actor;
use super::error::{HttpResult, forbidden, internal_error};
use super::service::Admin;
use crate::config::{AccountChange, EditError, ManagedEditor};
use crate::http::HttpError;

/// Why a change was not saved.
pub enum SaveError {
    /// `admin.read_only` is set.
    ReadOnly,
    Edit(EditError),
    Other(HttpError),
}

impl SaveError {
    /// Whether the same change could be made in a hand-written file instead.
    pub fn needs_hand_written_file(&self) -> bool {
        matches!(self, Self::ReadOnly | Self::Edit(EditError::NeedsHandWrittenFile(_)))
    }
}

impl From<HttpError> for SaveError {
    fn from(error: HttpError) -> Self {
        Self::Other(error)
    }
}

impl From<SaveError> for HttpError {
    fn from(error: SaveError) -> Self {
        match error {
            SaveError::ReadOnly => {
                forbidden("`admin.read_only` is set, so changes are made in the files alone")
            }
            SaveError::Edit(error) => error.into(),
            SaveError::Other(error) => error,
        }
    }
}

impl Admin {
    /// Returns once the change is live. `action` follows the actor's name in the daemon's log.
    pub(super) async fn edit_managed(
        &self,
        actor: &Actor,
        action: String,
        change: impl FnOnce(&mut ManagedEditor) -> Result<(), EditError> + Send + 'static,
    ) -> Result<(), SaveError> {
        if self.desired().settings.admin_read_only {
            return Err(SaveError::ReadOnly);
        }
        // Taken before the task is spawned, so that a waiting writer does not occupy a thread.
        let write_guard = self.write_lock.clone().lock_owned().await;
        self.require_same_account(actor)?;
        let control = self.control.clone();
        let actor = actor.clone();
        // The reload is part of the task, so that the change goes live even if the caller hangs up.
        let task = tokio::task::spawn_blocking(move || {
            let deleted_user =
                ManagedEditor::edit(&control.loader, &control.last_good(), |managed| {
                    change(managed)?;
                    Ok(managed.deleted_user.take())
                })?;
            tracing::info!("{actor} {action}");
            let runtime = tokio::runtime::Handle::current();
            match deleted_user {
                Some(user) => {
                    let has_roles_claim = control.table.load().desired.settings.has_roles_claim();
                    let change = AccountChange::EraseManaged { has_roles_claim };
                    runtime.block_on(control.change_account(&user, change))?;
                }
                None => runtime.block_on(control.reload()),
            }
            drop(write_guard);
            Ok(())
        });
        task.await.map_err(internal_error)?.map_err(SaveError::Edit)
    }

    /// Fails if the actor's name has passed to another account since their request began, which a
    /// client can drag out by sending its body slowly.
    pub(super) fn require_same_account(&self, actor: &Actor) -> HttpResult<()> {
        match &actor.user {
            Some(user) if self.desired().accounts.of(user) != actor.account => {
                Err(forbidden("Your access has ended"))
            }
            _ => Ok(()),
        }
    }
}
