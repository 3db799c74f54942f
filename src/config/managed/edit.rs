//! One edit of `managed.yaml`: lock, change, check with a trial load, write.

use std::fs::File;
use std::io;

use anyhow::Context;
use serde_json::{Value, json};

use super::accounts::{
    account_for_new_user, account_of, goes_with_managed_user, is_of_erased_account, set_account,
};
use super::approvers::check_not_an_approver;
use super::contents::Contents;
use super::error::EditError;
use super::sanitize::{check_literal, name_of, split_commands};
use super::secrets::{check_receiver, encrypt_secrets};
use super::section::Section;
use crate::config::accounts::Accounts;
use crate::config::desired::{Desired, Key, User};
use crate::config::entry::{masked, text_of};
use crate::config::format::{MANAGED_COPY, MANAGED_FILE, displaced_label};
use crate::config::loader::Loader;
use crate::config::source::{Inputs, MAX_FILE_SIZE};
use crate::policy::Place;
use crate::secret::{check_new_key, hash_key};
use crate::state::remove_shared_sign_ins;
use crate::store::{AccountNumber, StateFolder, remove_server_sign_ins};

/// The file, open for one edit. Entries are JSON in the shape of a hand-written file's.
pub struct ManagedEditor<'a> {
    contents: Contents,
    /// The last good hand-written files with the managed entries, as they were before the edit.
    pub before: &'a Desired,
    state: &'a StateFolder,
    /// The denies and asks that name such a server stay, and are no reason to refuse the edit.
    has_removed_server: bool,
    /// The servers that the edit adds or points elsewhere. Their OAuth sign-ins end with it.
    signed_out: Vec<String>,
    /// The user whose entry this edit has removed, and whose account is therefore to be erased.
    pub deleted_user: Option<String>,
}

impl ManagedEditor<'_> {
    /// Applies `change` on top of the last good files, and writes the result unless it has a fault
    /// that was not there before. Blocks, also while another process is editing.
    pub fn edit<T>(
        loader: &Loader,
        last_good: &Inputs,
        change: impl FnOnce(&mut ManagedEditor) -> Result<T, EditError>,
    ) -> Result<T, EditError> {
        const LOAD_FAILED: &str = "the last good files no longer load";
        let state = loader.state().context("there is no state folder")?;
        let _lock = lock_for_writing(state).context("cannot lock the state folder")?;
        let (original, original_text) = Contents::read(state, loader.good_managed().as_deref())?;
        // From the same read, because a second one could fail.
        let before = loader.load_draft(last_good, &original_text).result.context(LOAD_FAILED)?;

        let mut managed = ManagedEditor {
            contents: original.clone(),
            before: &before,
            state,
            has_removed_server: false,
            signed_out: Vec::new(),
            deleted_user: None,
        };
        managed.contents.apply(&before.managed_update);
        let outcome = change(&mut managed)?;
        managed.contents.prune_displaced();
        if managed.contents.is_same_as(&original) {
            return Ok(outcome);
        }

        let text = managed.contents.to_text()?;
        if text.len() as u64 > MAX_FILE_SIZE {
            return Err(EditError::Invalid(format!("{MANAGED_FILE} would be larger than 16 MiB")));
        }
        let after = loader.load_draft(last_good, &text).result.context(LOAD_FAILED)?;
        let mut new_faults = after.managed_faults;
        new_faults.retain(|fault| !before.managed_faults.contains(fault));
        if managed.has_removed_server {
            new_faults.retain(|fault| fault.is_ignored);
        }
        if !new_faults.is_empty() {
            return Err(EditError::from_faults(&new_faults));
        }
        // Before the write, so that no load ever finds the new server beside the old tokens.
        for server in &managed.signed_out {
            let removed = match loader.shared_state() {
                Some(shared) => remove_shared_sign_ins(shared, server),
                None => remove_server_sign_ins(state, server),
            };
            removed.context("cannot remove the server's OAuth sign-ins")?;
        }
        state
            .write(MANAGED_FILE, text.as_bytes())
            .with_context(|| format!("cannot write {}", state.path(MANAGED_FILE).display()))?;
        // An older copy would undo this edit. If neither works, the daemon tries again and warns.
        if state.write(MANAGED_COPY, text.as_bytes()).is_err() {
            state.discard(MANAGED_COPY).ok();
        }
        loader.set_good_managed(text.into());
        Ok(outcome)
    }

    /// Writes down a load's [`Desired::managed_update`], as every edit does, and nothing else.
    pub fn update(loader: &Loader, last_good: &Inputs) -> Result<(), EditError> {
        Self::edit(loader, last_good, |_| Ok(()))
    }

    /// An entry with its secrets masked, even one that a load ignores for a fault.
    pub fn get(&self, section: Section, name: &str) -> Option<Value> {
        let index = self.contents.index_of(section, name)?;
        Some(masked(&self.contents.list(section)[index]))
    }

    /// The error for a name that `get` does not find.
    pub fn not_editable(&self, section: Section, name: &str) -> EditError {
        let what = section.label(name);
        match self.hand_written_at(section, name) {
            Some(place) => EditError::HandWritten { what, place: place.clone() },
            None => EditError::NotFound(what),
        }
    }

    /// Adds or replaces an entry. Secrets are encrypted, and one given as `***` keeps its value,
    /// unless somebody else would receive it.
    /// A user's `keys` are issued in addition to those that they have.
    pub fn put(&mut self, section: Section, mut entry: Value) -> Result<(), EditError> {
        let name = name_of(&entry)?;
        if let Some(place) = self.hand_written_at(section, &name) {
            return Err(EditError::HandWritten {
                what: section.label(&name),
                place: place.clone(),
            });
        }
        let was_displaced = self.contents.displaced.remove(&displaced_label(section.noun(), &name));
        check_literal(&entry)?;
        split_commands(&mut entry)?;
        let mut new_keys = None;
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            if section == Section::Users {
                new_keys = fields.shift_remove("keys");
            }
        }

        if section == Section::Servers {
            let has_new_receiver = match self.contents.index_of(section, &name) {
                Some(index) => {
                    check_receiver(&entry, &self.contents.list(section)[index], self.state)?
                }
                None => true,
            };
            if has_new_receiver {
                self.signed_out.push(name.clone());
            }
        }
        let accounts = &self.before.accounts;
        let mut account = accounts.of(&name).number;
        if let Some(index) = self.contents.index_of(section, &name) {
            let stored = &mut self.contents.list_mut(section)[index];
            encrypt_secrets(&mut entry, Some(stored), self.state)?;
            *stored = entry;
        } else {
            check_not_an_approver(&self.contents, section, &name)?;
            if section == Section::Users {
                accounts.check_lasts(&name)?;
                account = account_for_new_user(accounts, &name, &entry, new_keys.as_ref());
                self.contents.keys.retain(|key| {
                    account_of(key) == account || !goes_with_managed_user(accounts, &name, key)
                });
            }
            encrypt_secrets(&mut entry, None, self.state)?;
            if section == Section::Servers {
                // It must not inherit the allows of an earlier one with its name.
                self.contents.remove_server_dependents(&name);
            }
            self.contents.list_mut(section).push(entry);
        }

        match new_keys {
            None => Ok(()),
            // Which account they get back is only known at the next load.
            Some(Value::Array(keys)) if was_displaced && !keys.is_empty() => {
                Err(EditError::Conflict(format!(
                    "user `{name}` is left out; save them without `keys` first, and then issue those"
                )))
            }
            Some(Value::Array(keys)) => {
                keys.into_iter().try_for_each(|key| self.add_key(&name, account, key))
            }
            Some(_) => Err(EditError::Invalid("`keys` should be a list".into())),
        }
    }

    /// Also removes a user's keys, and the managed allows that name a server.
    pub fn remove(&mut self, section: Section, name: &str) -> Result<(), EditError> {
        let Some(index) = self.contents.index_of(section, name) else {
            return Err(self.not_editable(section, name));
        };
        self.contents.list_mut(section).remove(index);
        self.has_removed_server |= section == Section::Servers;
        if section == Section::Users {
            let accounts = &self.before.accounts;
            accounts.check_usable()?;
            // A hand-written user who shadows this entry may have taken over its account.
            let is_shadowed = self.hand_written_at(section, name).is_some();
            let in_use = is_shadowed.then(|| accounts.of(name).number);
            self.contents.keys.retain(|key| {
                Some(account_of(key)) == in_use || !goes_with_managed_user(accounts, name, key)
            });
            self.deleted_user = Some(name.into());
        }
        // If a hand-written entry shadowed this one, whatever uses the name refers to that.
        if self.hand_written_at(section, name).is_some() {
            return Ok(());
        }
        let has_role = |user: &&User| user.roles.iter().any(|role| role == name);
        if section == Section::Roles
            && let Some(user) = self.before.users.iter().find(has_role)
        {
            let message = format!("user `{}` still has the role `{name}`", user.name);
            return Err(EditError::Conflict(message));
        }
        if section == Section::Servers {
            self.contents.remove_server_dependents(name);
        }
        Ok(())
    }

    /// `key` has the shape of an entry of `keys`. Of its field `key`, only the hash is stored.
    pub fn issue_key(&mut self, user: &str, key: Value) -> Result<(), EditError> {
        if self.loaded_user(user).is_none() {
            return Err(EditError::NotFound(Section::Users.label(user)));
        }
        self.add_key(user, self.before.accounts.of(user).number, key)
    }

    fn add_key(&mut self, user: &str, account: AccountNumber, key: Value) -> Result<(), EditError> {
        let name = name_of(&key)?;
        self.before.accounts.check_lasts(user)?;
        let is_issued = |key: &Value| is_key(key, user, &name) && account_of(key) == account;
        let is_hand_written = self.loaded_keys(user).any(|key| !key.managed && key.name == name);
        if is_hand_written || self.contents.keys.iter().any(is_issued) {
            return Err(EditError::Conflict(format!("user `{user}` already has a key `{name}`")));
        }
        check_literal(&key)?;
        self.contents.keys.push(stored_key(user, account, key)?);
        Ok(())
    }

    /// Revokes a key of the user's own account or, if there is none, of any that has had the name.
    pub fn revoke_key(&mut self, user: &str, name: &str) -> Result<(), EditError> {
        let account = self.loaded_user(user).map(|_| self.before.accounts.of(user));
        let account = account.filter(|account| !account.is_temporary());
        let is_theirs =
            |key: &Value| account.is_none_or(|account| account.number == account_of(key));
        let count_before = self.contents.keys.len();
        self.contents.keys.retain(|key| !(is_key(key, user, name) && is_theirs(key)));
        if self.contents.keys.len() < count_before {
            return Ok(());
        }
        let what = format!("key `{name}` of user `{user}`");
        match self.loaded_keys(user).find(|key| key.name == name) {
            Some(key) => Err(EditError::HandWritten { what, place: key.place.clone() }),
            None => Err(EditError::NotFound(what)),
        }
    }

    pub fn remove_keys_of_erased(&mut self, accounts: &Accounts) {
        self.contents.keys.retain(|key| !is_of_erased_account(accounts, key));
    }

    /// Works for hand-written servers too.
    pub fn set_stopped(&mut self, server: &str, stopped: bool) -> Result<(), EditError> {
        if self.before.server(server).is_none() {
            return Err(EditError::NotFound(Section::Servers.label(server)));
        }
        if stopped {
            self.contents.stopped.insert(server.into());
        } else {
            self.contents.stopped.remove(server);
        }
        Ok(())
    }

    /// Where a hand-written file declares this name, if one does.
    fn hand_written_at(&self, section: Section, name: &str) -> Option<&Place> {
        match section {
            Section::Servers => match self.before.server(name) {
                Some(server) if !server.entry.managed => Some(&server.place),
                // A group of declared tools takes the name too.
                _ => Some(&self.before.tools.iter().find(|tool| tool.server == name)?.place),
            },
            Section::Roles => {
                let role = self.before.roles.iter().find(|role| role.name == name);
                role.filter(|role| !role.entry.managed).map(|role| &role.place)
            }
            Section::Users => {
                self.loaded_user(name).filter(|user| !user.entry.managed).map(|user| &user.place)
            }
        }
    }

    fn loaded_user(&self, name: &str) -> Option<&User> {
        self.before.users.iter().find(|user| user.name == name)
    }

    fn loaded_keys(&self, user: &str) -> std::slice::Iter<'_, Key> {
        self.loaded_user(user).map(|user| user.keys.iter()).unwrap_or_default()
    }
}

/// The lock is held until the file is dropped.
fn lock_for_writing(state: &StateFolder) -> io::Result<File> {
    let file = File::create(state.create_parent_of("managed.lock")?)?;
    file.lock()?;
    Ok(file)
}

fn is_key(stored: &Value, user: &str, name: &str) -> bool {
    stored["user"] == user && stored["name"] == name
}

/// A key as the file holds it: with its user and account, and with `sha256` in place of `key`.
fn stored_key(user: &str, account: AccountNumber, key: Value) -> Result<Value, EditError> {
    let mut stored = json!({"user": user});
    set_account(&mut stored, account);
    let Value::Object(fields) = key else { return Ok(stored) };
    for (field, value) in fields {
        if value.is_null() || field == "user" || field == "account" {
            continue;
        }
        if field != "key" {
            stored[field] = value;
            continue;
        }
        if value.is_array() || value.is_object() {
            return Err(EditError::Invalid("`key` should be text".into()));
        }
        let secret = text_of(&value);
        check_new_key(&secret).map_err(|error| EditError::Invalid(error.to_string()))?;
        stored["sha256"] = hash_key(&secret).into();
    }
    Ok(stored)
}
