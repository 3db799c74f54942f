//! Keeping a replica's accounts and the fleet's the same, so that a number means one person.
//!
//! Each load starts from the fleet's accounts. Replicas get a commit at different times, so one
//! passes on only what has changed in its own files, and never undoes what it has yet to see.

use jiff::Timestamp;
use serde_json::json;

use super::credential::Credential;
use super::name::Name;
use super::record::Record;
use super::register::Accounts;
use crate::store::AccountNumber;

/// These are called on a replica's own accounts.
impl Accounts {
    /// Every user has a temporary account.
    pub fn unavailable(why: String) -> Self {
        let mut accounts = Self::default();
        accounts.fault = Some(why);
        accounts
    }

    /// For while the fleet cannot be asked.
    pub fn frozen(mut self) -> Self {
        self.is_frozen = true;
        self
    }

    /// Whether a load would come to the same from either.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.is_frozen, &self.fault) == (other.is_frozen, &other.fault)
            && json!(self) == json!(other)
    }

    /// The fleet's accounts, with what only this replica knows of them.
    pub fn adopt(&self, fleet: &Self) -> Self {
        let mut adopted = Self::default();
        adopted.first_number = self.first_number.max(fleet.first_number);
        adopted.names = fleet.names.clone();
        for (user, name) in &mut adopted.names {
            let Some(own) = self.names.get(user) else { continue };
            for known in &own.accounts {
                if name.erased.contains(&known.number) {
                    // Its files here have yet to be removed.
                    name.accounts.push(known.clone());
                } else if let Some(record) = name.record_mut(known.number) {
                    record.is_live = known.is_live;
                    record.sign_ins.clone_from(&known.sign_ins);
                    // One of the two has seen a rotation that the other has not.
                    if record.suspended.is_none() && known.suspended.is_none() {
                        let is_new = |it: &&Credential| !record.credentials.contains(it);
                        let new: Vec<_> =
                            known.credentials.iter().filter(is_new).cloned().collect();
                        record.credentials.extend(new);
                    }
                }
            }
        }
        adopted
    }

    /// The fleet's number for the person who has `number` here.
    pub fn number_in(
        &self,
        fleet: &Self,
        user: &str,
        number: AccountNumber,
    ) -> Option<AccountNumber> {
        let (own, theirs) = (self.names.get(user), fleet.names.get(user));
        if json!(own.map(Name::shared_part)) == json!(theirs) {
            return Some(number);
        }
        let record = own?.kept().find(|record| record.number == number)?;
        Some(theirs?.same_person_as(record)?.number)
    }

    pub fn owner_of_sign_in(&self, id: &str) -> Option<(String, AccountNumber)> {
        self.names.iter().find_map(|(user, name)| {
            let record = name.accounts.iter().find(|record| record.sign_ins.contains(id))?;
            Some((user.clone(), record.number))
        })
    }
}

/// These are called on the fleet's accounts.
impl Accounts {
    /// Takes in the history of a replica that has numbered accounts by itself.
    pub fn join(&mut self, own: &Self, now: Timestamp) {
        self.first_number = self.first_number.max(own.first_number);
        for (user, own) in &own.names {
            match self.names.get_mut(user) {
                Some(name) => name.join(own, now),
                None => drop(self.names.insert(user.clone(), own.shared_part())),
            }
        }
    }

    /// Takes what a replica's load has made of them. `before` is what its last one did, or `None`
    /// if its files are to be believed throughout.
    pub fn take_changes(&mut self, before: Option<&Self>, after: &Self) {
        for (user, name) in &after.names {
            let Some(known) = self.names.get(user) else {
                self.take_name(user, after);
                continue;
            };
            let has_entry_changed = match before {
                Some(before) => before.names.get(user).and_then(Name::entry) != name.entry(),
                // Each replica has its own `managed.yaml`.
                None => name.active().is_some() || known.active().is_none_or(|it| !it.managed),
            };
            let has_new_account = name.kept().any(|record| !known.has_had(record.number));
            if has_entry_changed || has_new_account || name.erased != known.erased {
                self.take_name(user, after);
            }
        }
    }

    pub fn take_name(&mut self, user: &str, own: &Self) {
        self.first_number = self.first_number.max(own.first_number);
        if let Some(name) = own.names.get(user) {
            self.names.insert(user.into(), name.shared_part());
        }
    }
}

impl Name {
    /// Without what is about one replica's process and folder.
    fn shared_part(&self) -> Self {
        let plain =
            |record: &Record| Record { sign_ins: [].into(), is_live: false, ..record.clone() };
        Self { accounts: self.kept().map(plain).collect(), keys: Vec::new(), ..self.clone() }
    }

    /// What the files say of the user, if they list one.
    fn entry(&self) -> Option<(bool, &[Credential])> {
        self.active().map(|record| (record.managed, &record.credentials[..]))
    }

    fn has_had(&self, number: AccountNumber) -> bool {
        self.erased.contains(&number) || self.accounts.iter().any(|record| record.number == number)
    }

    /// `other` is of another register. Two who are listed with no credentials count as one.
    fn same_person_as(&self, other: &Record) -> Option<&Record> {
        let is_bare = |it: &Record| it.suspended.is_none() && it.credentials.is_empty();
        let mut candidates = self.active().into_iter().chain(self.kept());
        candidates.find(|it| it.shares_any(&other.credentials) || (is_bare(it) && is_bare(other)))
    }

    fn join(&mut self, own: &Self, now: Timestamp) {
        self.since = self.since.max(own.since);
        if let Some(active) = self.active().cloned()
            && own.knows_as_another(&active)
        {
            // That replica's request log and console keys would go to the wrong person.
            let wanted = own.active().map(|it| it.number).filter(|number| !self.has_had(*number));
            let unused =
                self.next_number(AccountNumber::ZERO).max(own.next_number(AccountNumber::ZERO));
            let number = wanted.unwrap_or(unused);
            if let Some(retired) = self.record_mut(active.number) {
                retired.credentials.clear();
                retired.suspend(now);
            }
            self.accounts.push(Record { number, ..active });
            self.pass_to(Some(number), now);
        }
        // The numbers that only that replica has used are kept from anybody else.
        for record in own.shared_part().accounts {
            if !self.has_had(record.number) {
                let is_known = self.same_person_as(&record).is_some();
                let credentials = if is_known { Vec::new() } else { record.credentials };
                let suspended = record.suspended.or(Some(now));
                self.accounts.push(Record { credentials, suspended, ..record });
            }
        }
        let unknown: Vec<_> = own.erased.iter().filter(|number| !self.has_had(**number)).collect();
        self.erased.extend(unknown);
    }

    /// Whether the number of `other`, which is of another register, is somebody else's in this one.
    fn knows_as_another(&self, other: &Record) -> bool {
        self.has_had(other.number)
            && self.active().is_none_or(|active| active.number != other.number)
            && self.same_person_as(other).is_none_or(|same| same.number != other.number)
    }
}
