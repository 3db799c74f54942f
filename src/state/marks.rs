//! Marks: which labels each key or grant has been given results of.
//!
//! A user's marks are one record. If that cannot be read or is lost, all of theirs count as marked
//! with every label, since a lost mark would let data out.

use std::collections::BTreeSet;
use std::io;
use std::mem::replace;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::grant::{GrantId, GrantTerms, SignedInBy};
use super::handle::State;
use super::record::{Files, Owner, Record};
use super::records::{Change, IsErased, Records};
use crate::policy::{Label, LabelSet};
use crate::secret::hash_key;
use crate::store::AccountNumber;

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

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct UserMarks {
    user: String,
    bearers: Vec<Marked>,
    /// It has replaced a record that could not be read.
    is_incomplete: bool,
    /// Of the user's last call while their marks may have been lost, and up to `STORED_AHEAD` later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    active_after_loss: Option<Timestamp>,
    /// The time of the loss after which a person has cleared them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cleared_loss: Option<Timestamp>,
}

impl Record for UserMarks {
    const KIND: &str = "marks";
    const FILES: Files = Files::Plain;

    fn id(&self) -> String {
        self.user.clone()
    }

    fn expires(&self) -> Option<Timestamp> {
        let times = self.bearers.iter().map(|marked| marked.active_until);
        let last = times.chain(self.active_after_loss).chain(self.cleared_loss).max();
        last.unwrap_or_default().checked_add(LIFETIME).ok().filter(|_| !self.is_incomplete)
    }

    /// A name may hold what a file's name cannot.
    fn file_name(user: &str) -> String {
        hash_key(user)[..32].into()
    }
}

/// Clones share them.
#[derive(Clone)]
pub struct Marks {
    state: State,
    records: Records<UserMarks>,
}

impl Marks {
    /// Blocks.
    pub fn load(state: &State) -> Self {
        Self { state: state.clone(), records: state.records() }
    }

    pub fn of_user(&self, user: &str) -> Vec<Marked> {
        let now = Timestamp::now();
        let Some(of_user) = self.records.get(user) else { return Vec::new() };
        of_user.bearers.iter().filter(|marked| marked.lasts(now)).cloned().collect()
    }

    /// Whether the user's record could not be read, or may have been lost.
    pub fn are_unknown(&self, user: &str) -> bool {
        let of_user = self.records.get(user);
        self.records.is_damaged(user)
            || of_user.as_ref().is_some_and(|of_user| of_user.is_incomplete)
            || may_be_lost(of_user.as_deref(), self.state.lost_at(), Timestamp::now())
    }

    /// The labels, and the calls that are known to have left them.
    pub fn of(&self, user: &str, bearer: Bearer) -> (LabelSet, Vec<Mark>) {
        if self.are_unknown(user) {
            return (LabelSet::ALL, Vec::new());
        }
        let of_user = self.records.get(user);
        let marked = of_user.as_ref().and_then(|it| it.get(bearer, Timestamp::now()));
        let marks = marked.map(|marked| marked.marks.clone()).unwrap_or_default();
        (marks.iter().map(|mark| mark.label).collect(), marks)
    }

    /// Any call makes the bearer's marks last another day. It does not wait for the store.
    pub fn note_call(&self, user: &str, bearer: Bearer) {
        let (of_user, lost_at) = (self.records.get(user), self.state.lost_at());
        if of_user.is_none() && lost_at.is_none() {
            return;
        }
        let call = CallNote { bearer, lost_at, now: Timestamp::now() };
        if !call.is_due(of_user.as_deref()) || self.records.is_damaged(user) {
            return;
        }
        // In memory at once, so that it holds whatever the store does, and is written only once.
        let is_first = self.records.assume(user, |of_user| {
            call.is_due(of_user)
                .then(|| call.add_to(of_user.cloned().unwrap_or(UserMarks::new(user))))
        });
        if is_first {
            let (marks, user) = (self.clone(), user.to_owned());
            tokio::spawn(async move { marks.edit(&user, move |it| Some(call.add_to(it))).await });
        }
    }

    /// Returns once they are stored.
    pub async fn add(&self, recipient: &Recipient<'_>, marks: Vec<Mark>) -> io::Result<()> {
        // Somebody may just have cleared them on another replica.
        self.state.catch_up().await?;
        let new = Marked {
            bearer: recipient.bearer,
            key: recipient.key.map(String::from),
            marks,
            account: recipient.account,
            clients: recipient.client.map(String::from).into_iter().collect(),
            active_until: Timestamp::now() + STORED_AHEAD,
        };
        let of_user = self.records.get(recipient.user);
        let marked = of_user.as_ref().and_then(|it| it.get(new.bearer, Timestamp::now()));
        if marked.is_some_and(|marked| !marked.clone().add(&new)) {
            return Ok(());
        }
        self.edit(recipient.user, move |mut of_user| of_user.add(&new).then_some(of_user)).await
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
        match self.state.lost_at().filter(|time| lasts(*time, Timestamp::now())) {
            None => self.records.remove(user).await,
            cleared_loss => {
                self.records.put(UserMarks { cleared_loss, ..UserMarks::new(user) }).await
            }
        }
    }

    /// Removes the marks that have ended, and those of erased accounts.
    pub async fn sweep(&self, is_erased: IsErased<'_>) -> io::Result<()> {
        let now = Timestamp::now();
        for seen in self.records.matching(|_| true) {
            let is_dead = |it: &Marked| {
                let owner =
                    |mark: &Mark| Owner { user: &seen.user, account: it.account, since: mark.time };
                !it.lasts(now) || it.marks.iter().map(owner).all(is_erased)
            };
            if seen.bearers.iter().any(is_dead) {
                let mut swept = UserMarks::clone(&seen);
                swept.bearers.retain(|marked| !is_dead(marked));
                self.records.replace(&seen.user, Some(seen.clone()), Some(swept.into())).await?;
            }
        }
        self.records.sweep(is_erased).await.map(drop)
    }

    /// Adds a folder's marks to the fleet's. `renumber` gives an account's number there.
    pub(super) async fn carry_over(
        &self,
        mut own: UserMarks,
        renumber: impl Fn(&str, AccountNumber) -> Option<AccountNumber>,
    ) -> io::Result<()> {
        for marked in &mut own.bearers {
            marked.account = renumber(&own.user, marked.account).unwrap_or(marked.account);
        }
        let user = own.user.clone();
        self.edit(&user, move |mut of_user| {
            of_user.is_incomplete |= own.is_incomplete;
            of_user.active_after_loss = of_user.active_after_loss.max(own.active_after_loss);
            for marked in &own.bearers {
                of_user.add(marked);
            }
            Some(of_user)
        })
        .await
    }

    /// `edit` gives `None` to leave the user's record as it is.
    async fn edit(
        &self,
        user: &str,
        edit: impl Fn(UserMarks) -> Option<UserMarks> + Send + 'static,
    ) -> io::Result<()> {
        let (records, name) = (self.records.clone(), user.to_owned());
        let edited = self.records.update(user, move |known| {
            let mut of_user = known.as_deref().cloned().unwrap_or(UserMarks::new(&name));
            of_user.is_incomplete |= records.is_damaged(&name);
            (edit(of_user).map_or(Change::Keep, Change::put), ())
        });
        edited.await
    }
}

/// One call, by which marks are kept.
#[derive(Clone, Copy)]
struct CallNote {
    bearer: Bearer,
    lost_at: Option<Timestamp>,
    now: Timestamp,
}

impl CallNote {
    fn is_due(self, of_user: Option<&UserMarks>) -> bool {
        let Self { bearer, lost_at, now } = self;
        let active_after_loss = of_user.and_then(|it| it.active_after_loss);
        of_user.and_then(|it| it.get(bearer, now)).is_some_and(|marked| marked.active_until < now)
            || (may_be_lost(of_user, lost_at, now) && active_after_loss < Some(now))
    }

    fn add_to(self, mut of_user: UserMarks) -> UserMarks {
        if may_be_lost(Some(&of_user), self.lost_at, self.now) {
            of_user.active_after_loss = Some(self.now + STORED_AHEAD);
        }
        if let Some(marked) = of_user.get_mut(self.bearer, self.now) {
            marked.active_until = self.now + STORED_AHEAD;
        }
        of_user
    }
}

impl UserMarks {
    fn new(user: &str) -> Self {
        Self { user: user.into(), ..Self::default() }
    }

    fn get(&self, bearer: Bearer, now: Timestamp) -> Option<&Marked> {
        self.bearers.iter().find(|marked| marked.bearer == bearer && marked.lasts(now))
    }

    fn get_mut(&mut self, bearer: Bearer, now: Timestamp) -> Option<&mut Marked> {
        self.bearers.iter_mut().find(|marked| marked.bearer == bearer && marked.lasts(now))
    }

    /// Returns whether anything is new.
    fn add(&mut self, new: &Marked) -> bool {
        if let Some(marked) = self.get_mut(new.bearer, Timestamp::now()) {
            return marked.add(new);
        }
        let mut marked = Marked { marks: Vec::new(), ..new.clone() };
        marked.add(new);
        self.bearers.push(marked);
        true
    }
}

impl Marked {
    fn lasts(&self, now: Timestamp) -> bool {
        lasts(self.active_until, now)
    }

    /// Returns whether anything is new.
    fn add(&mut self, new: &Self) -> bool {
        let mut has_news = replace(&mut self.account, new.account) != new.account;
        self.active_until = self.active_until.max(new.active_until);
        for client in &new.clients {
            has_news |= self.clients.insert(client.clone());
        }
        for mark in &new.marks {
            let mut of_label = self.marks.iter().filter(|known| known.label == mark.label);
            let has_room = of_label.clone().count() < MAX_CALLS_PER_LABEL;
            if has_room && !of_label.any(|it| it.server == mark.server && it.name == mark.name) {
                self.marks.push(mark.clone());
                has_news = true;
            }
        }
        has_news
    }
}

fn lasts(last_active: Timestamp, now: Timestamp) -> bool {
    now.duration_since(last_active) < LIFETIME
}

/// A loss counts as a mark of every label on every user, and lasts and is cleared like any other.
fn may_be_lost(of_user: Option<&UserMarks>, lost_at: Option<Timestamp>, now: Timestamp) -> bool {
    let uncleared = lost_at.filter(|time| of_user.is_none_or(|it| it.cleared_loss != Some(*time)));
    let last_active = uncleared.max(of_user.and_then(|it| it.active_after_loss));
    last_active.is_some_and(|time| lasts(time, now))
}
