//! Restoring and erasing the accounts of users who have left.

use super::actor::Actor;
use super::error::{HttpResult, not_found};
use super::managed::SaveError;
use super::service::Admin;
use crate::config::AccountChange;
use crate::protocol::clip;
use crate::store::AccountNumber;

impl Admin {
    /// Works under `admin.read_only` too: it leaves `managed.yaml` alone, and the files have no way
    /// to say it.
    pub(super) async fn restore_account(
        &self,
        actor: &Actor,
        user: &str,
        number: &str,
    ) -> HttpResult<()> {
        actor.require_admin()?;
        let number = parse_number(number)?;
        let _write_guard = self.write_lock.lock().await;
        self.control.change_account(user, AccountChange::Restore(number)).await?;
        tracing::info!("{actor} restored account {number} of user `{user}`");
        Ok(())
    }

    pub(super) async fn erase_account(
        &self,
        actor: &Actor,
        user: &str,
        number: &str,
    ) -> HttpResult<()> {
        actor.require_admin()?;
        let number = parse_number(number)?;
        if self.desired().settings.admin_read_only {
            return Err(SaveError::ReadOnly.into());
        }
        let _write_guard = self.write_lock.lock().await;
        self.control.change_account(user, AccountChange::Erase(number)).await?;
        tracing::info!("{actor} erased account {number} of user `{user}`");
        Ok(())
    }
}

fn parse_number(text: &str) -> HttpResult<AccountNumber> {
    text.parse().map(AccountNumber).map_err(|_| not_found(format!("account `{}`", clip(text))))
}
