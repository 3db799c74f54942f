//! The accounts that have had one name, and the rules for which of them a user is.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::record::{Record, have_one_in_common};
use super::roster::{ListedUser, ManagedKey};
use super::user_account::UserAccount;
use crate::store::AccountNumber;

/// The field names are the file's format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Name {
    /// The account that had the name last, unless that is erased. It may be suspended.
    pub holder: Option<AccountNumber>,
    /// See [`UserAccount::since`].
    pub since: Timestamp,
    /// Includes an erased account until its keys and files are gone.
    pub accounts: Vec<Record>,
    /// These numbers are never used again, because the request log still has them.
    pub erased: BTreeSet<AccountNumber>,
    /// The keys that `managed.yaml` has under the name, for any of its accounts.
    #[serde(skip)]
    pub keys: Vec<ManagedKey>,
}

impl Name {
    /// The accounts that are not erased.
    pub fn kept(&self) -> impl Iterator<Item = &Record> {
        self.accounts.iter().filter(|record| !self.erased.contains(&record.number))
    }

    pub fn record_mut(&mut self, number: AccountNumber) -> Option<&mut Record> {
        self.accounts.iter_mut().find(|record| record.number == number)
    }

    /// The account that has the name, unless it is suspended.
    pub fn active(&self) -> Option<&Record> {
        self.kept().find(|record| Some(record.number) == self.holder && record.suspended.is_none())
    }

    pub fn keys_of(&self, number: AccountNumber) -> impl Iterator<Item = &ManagedKey> {
        self.keys.iter().filter(move |key| key.account == number)
    }

    /// Gives the name to the account that `user` is, which may be a new one. `first` is the number
    /// for a name that has never had an account.
    pub fn assign(
        &mut self,
        user: &ListedUser,
        first: AccountNumber,
        now: Timestamp,
    ) -> UserAccount {
        let number = match self.find(user) {
            Some(record) => record.number,
            // The missing secret may be the one that they share with the account.
            None if user.has_missing_secret() && self.active().is_some() => {
                return UserAccount::temporary(user);
            }
            None => {
                let number = self.next_number(first);
                self.accounts.push(Record { number, ..Record::default() });
                number
            }
        };
        self.accounts.retain(|record| !record.is_placeholder);
        if let Some(record) = self.record_mut(number) {
            let credentials =
                user.credentials.iter().map(|new| new.or_earlier(&record.credentials));
            record.credentials = credentials.collect();
            record.managed = user.managed;
            record.suspended = None;
            record.is_live = true;
        }
        self.pass_to(Some(number), now);
        UserAccount { number, since: self.since }
    }

    pub fn find(&self, user: &ListedUser) -> Option<&Record> {
        let active = self.active();
        // The name has been in the files all along, so new credentials are a rotation.
        let uninterrupted =
            active.filter(|record| record.is_live && record.managed == user.managed);
        if user.managed && uninterrupted.is_some() {
            return uninterrupted;
        }
        let is_user = |record: &&Record| self.recognizes(record, user);
        active
            .filter(is_user)
            // Before a rotation, so that reverting a change of hands gives the account back.
            .or_else(|| self.kept().filter(is_user).max_by_key(|record| record.suspended))
            .or(uninterrupted)
    }

    fn recognizes(&self, record: &Record, user: &ListedUser) -> bool {
        let issued = || self.keys_of(record.number).map(|key| &key.credential);
        record.shares_any(&user.credentials)
            || have_one_in_common(&user.credentials, issued())
            || (user.managed && issued().any(|key| identifies_managed_user(record, key)))
            || record.seems_unchanged(user)
    }

    pub fn next_number(&self, first: AccountNumber) -> AccountNumber {
        let used = self.accounts.iter().map(|record| &record.number).chain(&self.erased);
        match used.max() {
            Some(last) => AccountNumber(last.0.saturating_add(1)),
            // Keys that arrive together with their user, as from a backup, are theirs.
            None => self.keys.iter().map(|key| key.account).max().unwrap_or(first),
        }
    }

    /// Gives a suspended account to each key that has none, so that it is shown, and erased in time.
    pub fn record_orphaned_keys(&mut self, now: Timestamp) {
        let numbers: BTreeSet<_> = self.keys.iter().map(|key| key.account).collect();
        for number in numbers {
            if self.record_mut(number).is_none() {
                self.accounts.push(Record { number, suspended: Some(now), ..Record::default() });
            }
        }
    }

    /// Keeps the name suspended although all its accounts are erased.
    pub fn add_placeholder(&mut self, now: Timestamp) {
        if self.kept().next().is_none() {
            self.accounts.push(Record {
                number: self.next_number(AccountNumber::ZERO),
                suspended: Some(now),
                is_placeholder: true,
                ..Record::default()
            });
        }
    }

    /// Gives the name to the suspended account `number`, and suspends the one that has it.
    pub fn restore(&mut self, number: AccountNumber, now: Timestamp) {
        let Some(replaced) = self.holder.and_then(|holder| self.record_mut(holder)) else { return };
        // They move, or the user would be taken for the replaced account again.
        let credentials = std::mem::take(&mut replaced.credentials);
        let managed = replaced.managed;
        replaced.suspend(now);
        if let Some(record) = self.record_mut(number) {
            record.credentials = credentials;
            record.managed = managed;
            record.suspended = None;
            record.is_live = true;
        }
        self.pass_to(Some(number), now);
    }

    /// Erases the accounts for which `is_due` holds.
    pub fn erase(&mut self, now: Timestamp, is_due: impl Fn(&Record) -> bool) {
        let due = self.accounts.iter().filter(|record| is_due(record));
        self.erased.extend(due.map(|record| record.number));
        if self.holder.is_some_and(|holder| self.erased.contains(&holder)) {
            self.pass_to(None, now);
        }
    }

    /// Voids the tokens of the account that had the name, if that is another.
    pub fn pass_to(&mut self, holder: Option<AccountNumber>, now: Timestamp) {
        if self.holder.is_some() && self.holder != holder {
            // After any issue time so far, even if the name has changed hands within this second.
            let next_second = now.max(self.since).as_second() + 1;
            self.since = Timestamp::from_second(next_second).unwrap_or(Timestamp::MAX);
        }
        self.holder = holder;
    }
}

/// Whether a managed user is `record`'s, given that `key` was issued to it. A managed entry has no
/// keys but those, whereas a hand-written user's say nothing about who else takes the name.
pub fn identifies_managed_user(record: &Record, key: &Credential) -> bool {
    record.managed || record.shares_any([key])
}
