//! [`Accounts`]: every account that a state folder has had, and whose each one is.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::credential::Credential;
use super::name::{Name, identifies_managed_user};
use super::record::Record;
use super::roster::Roster;
use super::user_account::UserAccount;
use crate::store::AccountNumber;

/// The field names are the file's format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Accounts {
    /// The number of a new name's account. `None` until a daemon has seen all users, who until then
    /// own whatever is stored under their bare names.
    pub(super) first_number: Option<AccountNumber>,
    pub(super) names: BTreeMap<String, Name>,
    /// Why the file cannot be used. Every user then has a temporary account.
    #[serde(skip)]
    pub(super) fault: Option<String>,
    /// A replica cannot ask the others for a number, so whoever needs one has a temporary account.
    #[serde(skip)]
    pub(super) is_frozen: bool,
    #[serde(skip)]
    last_load: LastLoad,
}

/// What [`Accounts::assign`] found.
#[derive(Clone, Default)]
struct LastLoad {
    /// By user, for those whom the files list.
    assigned: HashMap<String, UserAccount>,
    /// The names whose accounts it suspended.
    leavers: Vec<String>,
    saw_all_users: bool,
}

/// An account whose user has left, as the API shows it.
#[derive(Serialize)]
pub struct SuspendedAccount<'a> {
    pub user: &'a str,
    pub account: AccountNumber,
    pub suspended: Timestamp,
    /// When it is erased.
    pub expires: Timestamp,
    /// The names of the keys that were issued to it.
    pub keys: Vec<&'a str>,
    /// The account that has the name, if the files list it.
    pub replaced_by: Option<AccountNumber>,
    /// Whether it is empty, and only keeps a deleted user's name from `roles_claim`.
    pub placeholder: bool,
}

/// An erased account whose keys and files may not have been removed yet.
pub struct ErasedAccount<'a> {
    pub id: String,
    pub has_keys: bool,
    pub sign_ins: &'a BTreeSet<String>,
}

/// What an admin can do to the accounts of a name.
pub enum AccountChange {
    Restore(AccountNumber),
    Erase(AccountNumber),
    /// The name's entry in `managed.yaml` was deleted.
    EraseManaged {
        /// If so, the name stays suspended, or its tokens could get more than the entry allowed.
        has_roles_claim: bool,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    #[error("user `{0}` has no suspended account {1}")]
    NotSuspended(String, AccountNumber),
    #[error("there is no user `{0}` to give the account to; add them first")]
    NotListed(String),
    #[error("{0}")]
    Unavailable(String),
}

/// Whose account is whose.
impl Accounts {
    /// Gives every user an account, suspends all others, and erases those that have expired.
    pub fn assign(&mut self, roster: Roster, now: Timestamp) {
        self.last_load =
            LastLoad { saw_all_users: !roster.lacks_managed_file, ..LastLoad::default() };
        if self.fault.is_some() {
            for user in &roster.users {
                self.last_load.assigned.insert(user.name.clone(), UserAccount::temporary(user));
            }
            return;
        }
        for name in self.names.values_mut() {
            name.keys.clear();
            name.erase(now, |record| record.expires().is_some_and(|expiry| expiry <= now));
        }
        for key in roster.keys {
            self.names.entry(key.user.clone()).or_default().keys.push(key);
        }
        let first = self.first_number.unwrap_or_default();
        for user in roster.users {
            let name = self.names.entry(user.name.clone()).or_default();
            let account = if self.is_frozen && name.find(&user).is_none() {
                UserAccount::temporary(&user)
            } else {
                name.assign(&user, first, now)
            };
            self.last_load.assigned.insert(user.name, account);
        }
        self.suspend_the_rest(now);
    }

    fn suspend_the_rest(&mut self, now: Timestamp) {
        let LastLoad { assigned, leavers, saw_all_users } = &mut self.last_load;
        for (user, name) in &mut self.names {
            name.record_orphaned_keys(now);
            let has_left = |record: &Record| match assigned.get(user) {
                Some(account) => !account.is_temporary() && account.number != record.number,
                None => *saw_all_users || !record.managed,
            };
            for record in &mut name.accounts {
                let is_erased = name.erased.contains(&record.number);
                if !is_erased && record.suspended.is_none() && has_left(record) {
                    record.suspend(now);
                    leavers.push(user.clone());
                }
            }
        }
    }

    /// The account of a listed user, or else of the bearer of a token with that name.
    pub fn of(&self, user: &str) -> UserAccount {
        if let Some(account) = self.last_load.assigned.get(user) {
            return *account;
        }
        let since = self.names.get(user).map(|name| name.since).unwrap_or_default();
        UserAccount { number: AccountNumber::ZERO, since }
    }

    /// Whether somebody may be calling as this account.
    pub fn is_in_use(&self, user: &str, account: UserAccount) -> bool {
        let may_call = self.last_load.assigned.contains_key(user) || !self.is_taken(user);
        may_call && self.of(user) == account
    }

    /// Whether the name has an account, suspended or not. If the file is unusable, any name may.
    pub fn is_taken(&self, user: &str) -> bool {
        self.fault.is_some()
            || self.names.get(user).is_some_and(|name| name.kept().next().is_some())
    }

    pub fn is_erased(&self, user: &str, number: AccountNumber) -> bool {
        self.names.get(user).is_some_and(|name| name.erased.contains(&number))
    }

    /// The same, for what an account made at its issue `time`. Number zero passes on to a token's bearer.
    pub fn was_erased_since(&self, user: &str, number: AccountNumber, time: Timestamp) -> bool {
        let current = self.of(user);
        let is_current = current.number == number && current.owns_token(time.as_second());
        self.is_erased(user, number) && !is_current
    }

    /// The ids under which the request log may have requests of that name.
    pub fn ids_of(&self, user: &str) -> Vec<String> {
        let mut numbers = BTreeSet::from([AccountNumber::ZERO, self.of(user).number]);
        if let Some(name) = self.names.get(user) {
            numbers.extend(name.accounts.iter().map(|record| record.number));
            numbers.extend(&name.erased);
        }
        numbers.into_iter().map(|number| number.id(user)).collect()
    }

    pub fn suspended(&self) -> Vec<SuspendedAccount<'_>> {
        let mut all = Vec::new();
        for (user, name) in &self.names {
            for record in name.kept() {
                let Some((suspended, expires)) = record.suspended.zip(record.expires()) else {
                    continue;
                };
                all.push(SuspendedAccount {
                    user,
                    account: record.number,
                    suspended,
                    expires,
                    keys: name.keys_of(record.number).map(|key| key.name.as_str()).collect(),
                    replaced_by: name.active().map(|active| active.number),
                    placeholder: record.is_placeholder,
                });
            }
        }
        all
    }

    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub fn check_usable(&self) -> Result<(), AccountError> {
        match &self.fault {
            Some(fault) => Err(AccountError::Unavailable(fault.clone())),
            None => Ok(()),
        }
    }

    /// Fails if the user's account is temporary, so that what is stored for it would be lost.
    pub fn check_lasts(&self, user: &str) -> Result<(), AccountError> {
        self.check_usable()?;
        if self.of(user).is_temporary() && self.is_frozen {
            return Err(AccountError::Unavailable(format!(
                "user `{user}` has no console keys or sign-ins until the shared state is available, \
                 from which they get their account"
            )));
        }
        if self.of(user).is_temporary() {
            return Err(AccountError::Unavailable(format!(
                "user `{user}` has no console keys or sign-ins until the secret of their key or \
                 password is there, which tells whether they are the earlier user of that name"
            )));
        }
        Ok(())
    }
}

/// For an edit of `managed.yaml`.
impl Accounts {
    /// The account that the next load gives a managed user who is added with these credentials.
    pub fn number_for_new(&self, user: &str, credentials: &[Credential]) -> AccountNumber {
        let first = self.first_number.unwrap_or_default();
        let Some(name) = self.names.get(user) else { return first };
        let regained = name.kept().filter(|record| record.shares_any(credentials));
        match regained.max_by_key(|record| record.suspended) {
            Some(record) => record.number,
            None => name.next_number(first),
        }
    }

    /// Whether an issued key stays with an account whose user was hand-written. Any other key of
    /// that name would pass to a managed user who is added.
    pub fn is_key_of_hand_written(
        &self,
        user: &str,
        number: AccountNumber,
        key: &Credential,
    ) -> bool {
        let mut records = self.names.get(user).into_iter().flat_map(Name::kept);
        records.any(|record| record.number == number && !identifies_managed_user(record, key))
    }
}

/// For the daemon, which makes a load's result last.
impl Accounts {
    /// The names whose accounts the last load suspended.
    pub fn leavers(&self) -> &[String] {
        &self.last_load.leavers
    }

    /// From here on, what is stored under a bare name goes to no new user. `may_have_strays` says
    /// whether anything can be stored under a name that has no account.
    pub fn close_bare_names(&mut self, may_have_strays: bool) {
        if self.last_load.saw_all_users {
            self.first_number = self.first_number.max(Some(AccountNumber(may_have_strays.into())));
        }
    }

    pub fn has_closed_bare_names(&self) -> bool {
        self.first_number.is_some()
    }

    /// The files that may hold the sign-ins of a listed user.
    pub fn sign_ins_mut(&mut self, user: &str) -> Option<&mut BTreeSet<String>> {
        let number = self.last_load.assigned.get(user)?.number;
        Some(&mut self.names.get_mut(user)?.record_mut(number)?.sign_ins)
    }

    pub fn change(
        &mut self,
        user: &str,
        change: &AccountChange,
        now: Timestamp,
    ) -> Result<(), AccountError> {
        self.check_usable()?;
        if let AccountChange::Restore(number) | AccountChange::Erase(number) = *change {
            let mut records = self.names.get(user).into_iter().flat_map(Name::kept);
            if !records.any(|record| record.number == number && record.suspended.is_some()) {
                return Err(AccountError::NotSuspended(user.into(), number));
            }
        }
        if let AccountChange::Restore(_) = change {
            if !self.last_load.assigned.contains_key(user) {
                return Err(AccountError::NotListed(user.into()));
            }
            self.check_lasts(user)?;
        }
        let Some(name) = self.names.get_mut(user) else { return Ok(()) };
        match *change {
            AccountChange::Restore(number) => name.restore(number, now),
            AccountChange::Erase(number) => name.erase(now, |record| record.number == number),
            AccountChange::EraseManaged { has_roles_claim } => {
                name.erase(now, |record| record.managed);
                if has_roles_claim {
                    name.add_placeholder(now);
                }
            }
        }
        Ok(())
    }

    pub fn erased(&self) -> Vec<ErasedAccount<'_>> {
        let mut all = Vec::new();
        for (user, name) in &self.names {
            for record in name.accounts.iter().filter(|record| name.erased.contains(&record.number))
            {
                all.push(ErasedAccount {
                    id: record.number.id(user),
                    has_keys: name.keys_of(record.number).next().is_some(),
                    sign_ins: &record.sign_ins,
                });
            }
        }
        all
    }

    /// Call this once the keys and files of [`Self::erased`] are gone.
    pub fn forget_erased(&mut self) {
        for name in self.names.values_mut() {
            name.accounts.retain(|record| !name.erased.contains(&record.number));
        }
    }
}
