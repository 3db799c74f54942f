//! Changing `managed.yaml`. Every edit made through the API or the console passes through here.

use super::actor::Actor;
use super::error::{HttpResult, forbidden, internal_error};
use super::service::Admin;
use crate::config::{EditError, ManagedEditor};

impl Admin {
    /// Returns once the change is live. `action` follows the actor's name in the daemon's log.
    pub(super) async fn edit_managed(
        &self,
        actor: &Actor,
        action: String,
        change: impl FnOnce(&mut ManagedEditor) -> Result<(), EditError> + Send + 'static,
    ) -> HttpResult<()> {
        if self.desired().settings.admin_read_only {
            let message = "`admin.read_only` is set, so changes are made in the files alone";
            return Err(forbidden(message));
        }
        // Taken before the task is spawned, so that a waiting writer does not occupy a thread.
        let write_guard = self.write_lock.clone().lock_owned().await;
        let control = self.control.clone();
        let actor = actor.clone();
        // The reload is part of the task, so that the change goes live even if the caller hangs up.
        let task = tokio::task::spawn_blocking(move || {
            ManagedEditor::edit(&control.loader, &control.last_good(), change)?;
            tracing::info!("{actor} {action}");
            tokio::runtime::Handle::current().block_on(control.reload());
            drop(write_guard);
            Ok(())
        });
        task.await.map_err(internal_error)?
    }
}
