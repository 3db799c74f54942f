//! The daemon's part in accounts: recording what a load assigned, and removing what was erased.

use std::collections::HashSet;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use percent_encoding::utf8_percent_encode;

use super::name_list::name_list;
use super::replica::Replica;
use crate::config::{
    AccountChange, AccountError, Accounts, Desired, Inputs, Loader, MANAGED_FILE, ManagedEditor,
};
use crate::outbound::oauth::personal_sign_ins;
use crate::store::{
    CatalogFile, StateFolder, has_sign_ins, is_signed_in, remove_sign_ins, split_account_id,
};
use crate::util::COMPONENT;

/// How long after a failed erasure it is tried again.
const RETRY_AFTER: SignedDuration = SignedDuration::from_hours(1);

/// Only a daemon has one, so no other process suspends or erases an account.
pub struct AccountKeeper {
    state: StateFolder,
    /// Its loads start from the accounts that were last recorded here.
    loader: Loader,
    /// Whether the folder held anything of any user's when the daemon started.
    was_in_use: bool,
    next_erasure: Option<Timestamp>,
}

impl AccountKeeper {
    pub fn new(state: &StateFolder, loader: &Loader, has_served_users: bool) -> Self {
        let was_in_use = has_served_users || has_sign_ins(state) || state.may_have(MANAGED_FILE);
        Self { state: state.clone(), loader: loader.clone(), was_in_use, next_erasure: None }
    }

    /// Makes the accounts of a configuration that is being applied last. Returns warnings.
    pub fn record(&mut self, desired: &Desired, inputs: &Inputs) -> Vec<String> {
        // A file that cannot be used is left as it is, and each load reads it again.
        if desired.accounts.fault().is_some() {
            return Vec::new();
        }
        let mut accounts = Accounts::clone(&desired.accounts);
        if !accounts.leavers().is_empty() {
            tracing::info!("suspended the account of {}", name_list(accounts.leavers()));
        }
        // Release 0.1.0 stored things under bare names, and so do the bearers of tokens.
        let is_upgrade = self.was_in_use && !accounts.has_closed_bare_names();
        accounts.close_bare_names(is_upgrade || desired.settings.oidc.is_some());
        self.note_sign_ins(&mut accounts, desired);

        let mut warnings = newcomer_warnings(&accounts);
        self.next_erasure = accounts.suspended().iter().map(|account| account.expires).min();
        match self.remove_erased(&accounts, inputs) {
            Ok(()) => accounts.forget_erased(),
            Err(error) => {
                warnings.push(format!("what an erased account had is still stored: {error:#}"));
                self.erase_by(Timestamp::now() + RETRY_AFTER);
            }
        }
        if let Err(error) = accounts.save(&self.state) {
            warnings.push(format!("changes to accounts will not outlive a restart: {error:#}"));
        }
        self.loader.set_live_accounts(accounts);
        warnings
    }

    /// Takes effect with the next load.
    pub fn change(
        &self,
        user: &str,
        change: &AccountChange,
        replica: Option<&Replica>,
    ) -> Result<(), AccountError> {
        let mut accounts = self.loader.accounts();
        accounts.change(user, change, Timestamp::now())?;
        let published = replica.map_or(Ok(()), |replica| replica.publish_name(user, &accounts));
        let saved = published.and_then(|()| accounts.save(&self.state));
        saved.map_err(|error| AccountError::Unavailable(format!("{error:#}")))?;
        self.loader.set_live_accounts(accounts);
        Ok(())
    }

    /// Whether a load would erase an account. Once it has said so, it waits for that load.
    pub fn take_due_erasure(&mut self, now: Timestamp) -> bool {
        let is_due = self.next_erasure.is_some_and(|due| due <= now);
        if is_due {
            self.next_erasure = Some(now + RETRY_AFTER);
        }
        is_due
    }

    fn erase_by(&mut self, time: Timestamp) {
        self.next_erasure = Some(self.next_erasure.map_or(time, |due| due.min(time)));
    }

    /// Notes each sign-in before it can be made, since its user may leave while no daemon runs.
    fn note_sign_ins(&self, accounts: &mut Accounts, desired: &Desired) {
        let mut possible = personal_sign_ins(desired);
        for user in &desired.users {
            let Some(noted) = accounts.sign_ins_mut(&user.name) else { continue };
            let mut ids = possible.remove(user.name.as_str()).unwrap_or_default();
            noted.retain(|id| !ids.contains(id) && is_signed_in(&self.state, id));
            noted.append(&mut ids);
        }
    }

    fn remove_erased(&self, accounts: &Accounts, inputs: &Inputs) -> anyhow::Result<()> {
        let erased = accounts.erased();
        if erased.is_empty() {
            return Ok(());
        }
        if erased.iter().any(|account| account.has_keys) {
            ManagedEditor::edit(&self.loader, inputs, |managed| {
                managed.remove_keys_of_erased(accounts);
                Ok(())
            })?;
        }
        let sign_ins: HashSet<_> =
            erased.iter().flat_map(|account| account.sign_ins).map(String::as_str).collect();
        remove_sign_ins(&self.state, &sign_ins).context("cannot remove its sign-ins")?;
        let given = self.loader.given_secrets()?;
        given.erase(|user, number| accounts.is_erased(user, number))?;
        let ids = erased.iter().map(|account| account.id.as_str());
        CatalogFile::remove_personal(&self.state, ids.clone())
            .context("cannot remove its catalogs")?;
        let names: Vec<_> = ids.map(|id| split_account_id(id).0).collect();
        tracing::info!("erased the account of {}", name_list(&names));
        Ok(())
    }
}

/// About users who have a temporary account. Every process shows these.
pub fn temporary_account_warnings(desired: &Desired) -> Vec<String> {
    if let Some(fault) = desired.accounts.fault() {
        return vec![fault.into()];
    }
    let errors = desired.users.iter().map(|user| desired.accounts.check_lasts(&user.name));
    errors.filter_map(Result::err).map(|error| error.to_string()).collect()
}

/// A user whose keys were all replaced while no daemon ran looks just like a newcomer.
fn newcomer_warnings(accounts: &Accounts) -> Vec<String> {
    let mut warnings = Vec::new();
    for old in accounts.suspended() {
        if old.replaced_by.is_some_and(|new| new > old.account) {
            warnings.push(format!(
                "user `{}` has a new account, since they share no key or password hash with the \
                 earlier user of that name, whose console keys and sign-ins are kept until {}; if \
                 it is the same person, restore the account on the console's Users page or with \
                 POST /api/users/{}/accounts/{}/restore",
                old.user,
                old.expires.strftime("%F"),
                utf8_percent_encode(old.user, COMPONENT),
                old.account,
            ));
        }
    }
    warnings
}
