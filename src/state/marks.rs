//! Marks: which labels each key or grant has been given results of.
//!
//! A user's marks are one record. If that cannot be read, all of theirs count as marked with every
//! label, since a lost mark would let data out.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::mem::replace;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::grant::{GrantId, GrantTerms, SignedInBy};
use super::records::{RecordFolder, Records};
use crate::policy::{Label, LabelSet};
use crate::secret::hash_key;
use crate::store::{AccountNumber, StateFolder};

/// With no call for this long, a model's conversation is taken to be over.
const LIFETIME: SignedDuration = SignedDuration::from_hours(24);
/// A call's time is stored this far ahead, so that it need not be written at each call.
const STORED_AHEAD: SignedDuration = SignedDuration::from_mins(10);
/// Of the calls that left one label on one bearer. The first ones are kept.
const MAX_CALLS_PER_LABEL: usize = 5;

/// What a mark is put on. The names here and below are the stored format.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bearer {
    /// By its SHA-256. The grants that were made from it count as it.
    Key([u8; 32]),
    Grant(GrantId),
    /// A user's tokens from a provider, all callers with no key, or a stdio process.
    User,
}

impl Bearer {
    pub fn of(grant: &GrantTerms) -> Self {
        match grant.signed_in_by {
            SignedInBy::Key(sha256) => Self::Key(sha256),
            _ => Self::Grant(grant.id),
        }
    }
}

/// Who is being given something.
pub struct Recipient<'a> {
    pub user: &'a str,
    pub account: AccountNumber,
    pub bearer: Bearer,
    /// As the request log names it.
    pub key: Option<&'a str>,
    /// The id of the OAuth client, if there is one.
    pub client: Option<&'a str>,
}

/// One call that left a label.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    pub label: Label,
    pub server: String,
    pub name: String,
    pub time: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Marked {
    pub bearer: Bearer,
    /// As the request log names it.
    pub key: Option<String>,
    pub marks: Vec<Mark>,
    /// The one that was last marked through it.
    account: AccountNumber,
    /// The ids of the OAuth clients through which it got them.
    clients: BTreeSet<String>,
    /// Of the last call, and up to `STORED_AHEAD` later.
    active_until: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
struct UserMarks {
    user: String,
    bearers: Vec<Marked>,
    /// It has replaced a record that could not be read.
    is_incomplete: bool,
    /// Counts the changes, and the last that was stored.
    #[serde(skip)]
    changes: u64,
    #[serde(skip)]
    stored_changes: u64,
}

struct Known {
    by_user: HashMap<String, UserMarks>,
    /// The ids of the records that could not be read.
    damaged: BTreeSet<String>,
    /// If the folder could not be read, the users whose marks have been cleared since.
    cleared_of_all: Option<BTreeSet<String>>,
}

/// Clones share them.
#[derive(Clone)]
pub struct Marks {
    known: Arc<Mutex<Known>>,
    records: Records,
}

impl Marks {
    /// Blocks. With no `state`, they end with the process.
    pub fn load(state: Option<StateFolder>) -> Self {
        let folder = RecordFolder { state, name: "marks", version: 1, is_encrypted: false };
        let (records, stored) = Records::open::<UserMarks>(folder);
        let known = Known {
            by_user: stored.records.into_iter().map(|it| (it.user.clone(), it)).collect(),
            damaged: stored.damaged.into_iter().collect(),
            cleared_of_all: stored.is_unreadable.then(BTreeSet::new),
        };
        Self { known: Arc::new(Mutex::new(known)), records }
    }

    pub fn of_user(&self, user: &str) -> Vec<Marked> {
        let now = Timestamp::now();
        let known = self.known.lock();
        let all = known.by_user.get(user).into_iter().flat_map(|of_user| &of_user.bearers);
        all.filter(|marked| marked.lasts(now)).cloned().collect()
    }

    /// Whether the user's record could not be read.
    pub fn are_unknown(&self, user: &str) -> bool {
        self.known.lock().is_unknown(user)
    }

    /// The labels, and the calls that are known to have left them.
    pub fn of(&self, user: &str, bearer: Bearer) -> (LabelSet, Vec<Mark>) {
        let mut known = self.known.lock();
        if known.is_unknown(user) {
            return (LabelSet::ALL, Vec::new());
        }
        let marked = known.by_user.get_mut(user).and_then(|it| it.find(bearer, Timestamp::now()));
        let marks = marked.map(|marked| marked.marks.clone()).unwrap_or_default();
        (marks.iter().map(|mark| mark.label).collect(), marks)
    }

    /// Any call makes the bearer's marks last another day.
    pub fn note_call(&self, user: &str, bearer: Bearer) {
        let mut known = self.known.lock();
        let Some(of_user) = known.by_user.get_mut(user) else { return };
        let now = Timestamp::now();
        let Some(marked) = of_user.find(bearer, now) else { return };
        if now > marked.active_until {
            marked.active_until = now + STORED_AHEAD;
            let (marks, user) = (self.clone(), user.to_owned());
            tokio::spawn(async move { marks.store(user).await });
        }
    }

    /// Returns once they are stored.
    pub async fn add(&self, recipient: &Recipient<'_>, marks: Vec<Mark>) -> io::Result<()> {
        let user = recipient.user;
        let is_stored = {
            let mut known = self.known.lock();
            let is_unknown = known.is_unknown(user);
            let new = || UserMarks { user: user.into(), ..UserMarks::default() };
            let of_user = known.by_user.entry(user.into()).or_insert_with(new);
            of_user.is_incomplete = is_unknown;
            if of_user.add(recipient, marks) {
                of_user.changes += 1;
            }
            of_user.changes == of_user.stored_changes
        };
        if is_stored { Ok(()) } else { self.store(user.into()).await }
    }

    /// For a new grant, since its client may go on with a conversation of its earlier ones.
    pub async fn inherit(&self, heir: &Recipient<'_>) -> io::Result<()> {
        let Some(client) = heir.client else { return Ok(()) };
        let earlier = self.of_user(heir.user).into_iter().filter(|it| it.clients.contains(client));
        let marks: Vec<_> = earlier.flat_map(|marked| marked.marks).collect();
        if marks.is_empty() {
            return Ok(());
        }
        self.add(heir, marks).await
    }

    pub async fn clear(&self, user: &str) -> io::Result<()> {
        let (known, user) = (self.known.clone(), user.to_owned());
        let cleared = self.records.change(move |folder| {
            let id = record_id(&user);
            folder.remove(&id)?;
            let mut known = known.lock();
            known.by_user.remove(&user);
            known.damaged.remove(&id);
            if let Some(cleared) = &mut known.cleared_of_all {
                cleared.insert(user);
            }
            Ok(())
        });
        cleared.await?
    }

    /// Removes the marks that have ended, and those of erased accounts.
    pub async fn remove_dead(
        &self,
        was_erased_since: impl Fn(&str, AccountNumber, Timestamp) -> bool,
    ) -> io::Result<()> {
        let now = Timestamp::now();
        let mut changed = Vec::new();
        for (user, of_user) in &mut self.known.lock().by_user {
            let is_erased = |it: &Marked| {
                it.marks.iter().all(|mark| was_erased_since(user, it.account, mark.time))
            };
            let count = of_user.bearers.len();
            of_user.bearers.retain(|marked| marked.lasts(now) && !is_erased(marked));
            if of_user.bearers.len() < count {
                changed.push(user.clone());
            }
        }
        for user in changed {
            self.store(user).await?;
        }
        Ok(())
    }

    /// Makes the user's record agree with memory.
    async fn store(&self, user: String) -> io::Result<()> {
        let known = self.known.clone();
        let stored = self.records.change(move |folder| {
            let now = Timestamp::now();
            let Some(record) = known.lock().record_of(&user, now) else {
                return folder.remove(&record_id(&user));
            };
            folder.write(&record_id(&user), &record)?;
            if let Some(of_user) = known.lock().by_user.get_mut(&user) {
                of_user.stored_changes = record.changes;
            }
            Ok(())
        });
        stored.await?
    }
}

impl Known {
    fn is_unknown(&self, user: &str) -> bool {
        self.cleared_of_all.as_ref().is_some_and(|cleared| !cleared.contains(user))
            || self.by_user.get(user).is_some_and(|of_user| of_user.is_incomplete)
            || (!self.damaged.is_empty() && self.damaged.contains(&record_id(user)))
    }

    /// What to store. `None` if the user has no marks left, and is forgotten.
    fn record_of(&mut self, user: &str, now: Timestamp) -> Option<UserMarks> {
        let of_user = self.by_user.get_mut(user)?;
        of_user.bearers.retain(|marked| marked.lasts(now));
        if of_user.bearers.is_empty() && !of_user.is_incomplete {
            self.by_user.remove(user);
            return None;
        }
        let bearers = of_user.bearers.clone();
        Some(UserMarks { user: user.into(), bearers, ..*of_user })
    }
}

impl UserMarks {
    fn find(&mut self, bearer: Bearer, now: Timestamp) -> Option<&mut Marked> {
        self.bearers.iter_mut().find(|marked| marked.bearer == bearer && marked.lasts(now))
    }

    /// Returns whether anything is new.
    fn add(&mut self, recipient: &Recipient, marks: Vec<Mark>) -> bool {
        let &Recipient { account, bearer, key, client, .. } = recipient;
        let now = Timestamp::now();
        if self.find(bearer, now).is_none() {
            let key = key.map(String::from);
            let (marks, clients) = Default::default();
            self.bearers.push(Marked {
                bearer,
                key,
                marks,
                account,
                clients,
                active_until: now + STORED_AHEAD,
            });
        }
        let Some(marked) = self.find(bearer, now) else { return false };
        let mut has_news = client.is_some_and(|client| marked.clients.insert(client.into()));
        has_news |= replace(&mut marked.account, account) != account;
        for mark in marks {
            let mut of_label = marked.marks.iter().filter(|known| known.label == mark.label);
            let has_room = of_label.clone().count() < MAX_CALLS_PER_LABEL;
            if has_room && !of_label.any(|it| it.server == mark.server && it.name == mark.name) {
                marked.marks.push(mark);
                has_news = true;
            }
        }
        has_news
    }
}

impl Marked {
    fn lasts(&self, now: Timestamp) -> bool {
        now.duration_since(self.active_until) < LIFETIME
    }
}

/// A name may hold what a file's name cannot.
fn record_id(user: &str) -> String {
    hash_key(user)[..32].into()
}
