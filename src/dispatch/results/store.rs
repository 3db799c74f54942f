//! The results that were cut, each kept for an hour under its account and its handle.
//!
//! They only use memory that calls can spare. When some has to go, it is the oldest result of whoever
//! keeps the most.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::body::Body;
use crate::capacity::{Charge, Holder, Ledger, NoRoom, Share};
use crate::table::PastArguments;

/// A handle is this many bytes that nobody can guess, in hexadecimal.
pub const HANDLE_BYTES: usize = 16;
pub const LIFETIME: Duration = Duration::from_hours(1);
/// All results together take at most `limits.memory` divided by this, apart from the newest.
const CEILING_DIVISOR: usize = 4;
/// While they take less than `limits.memory` divided by this, they only make room for their own
/// user. Otherwise one greedy caller could keep everybody else from reading on.
const FLOOR_DIVISOR: usize = 16;
/// What a result takes beside its text: its places in the maps, and its timer.
const OVERHEAD: usize = 1024;

/// An account's id. `None` is all callers without one together.
pub type Account = Option<Arc<str>>;

/// Plain data, which holds on to no table, server or request.
pub struct KeptResult {
    pub origin: Origin,
    /// What made it of another kept result. Empty for a tool's own.
    pub query: Query,
    pub(super) body: Body,
}

/// The call that a result came from. Its reader must still be allowed to make it.
#[derive(Clone)]
pub struct Origin {
    pub server: Arc<str>,
    /// The server's own name for it.
    pub tool: Arc<str>,
    pub arguments: PastArguments,
}

#[derive(Clone, Default, PartialEq)]
pub struct Query {
    pub select: Option<String>,
    pub find: Option<String>,
}

pub struct KeptResults {
    memory: Ledger,
    /// Nothing is charged under this lock, since a charge may come back here for room.
    accounts: Mutex<Accounts>,
}

#[derive(Default)]
struct Accounts {
    /// Has no entry for an account with no results.
    by_id: HashMap<Account, AccountResults>,
    size: usize,
}

struct AccountResults {
    share: Share,
    by_handle: HashMap<Arc<str>, Slot>,
    oldest_first: VecDeque<Arc<str>>,
    size: usize,
}

struct Slot {
    result: Arc<KeptResult>,
    charge: Charge,
    /// The task that removes it.
    _expiry: AbortOnDropHandle<()>,
}

impl KeptResult {
    pub fn size(&self) -> usize {
        let query: usize = self.query.select.iter().chain(&self.query.find).map(String::len).sum();
        OVERHEAD + self.body.size() + self.origin.arguments.size() + query
    }
}

impl KeptResults {
    pub fn new(memory: &Ledger) -> Arc<Self> {
        let store = Arc::new(Self { memory: memory.clone(), accounts: Mutex::default() });
        let weak = Arc::downgrade(&store);
        memory
            .reclaim_with(move |asker| weak.upgrade().is_some_and(|store| store.make_room(asker)));
        store
    }

    pub fn get(&self, account: &Account, handle: &str) -> Option<Arc<KeptResult>> {
        Some(self.accounts.lock().by_id.get(account)?.by_handle.get(handle)?.result.clone())
    }

    /// Charges `result` to the account's share. A handle that is taken keeps its result.
    pub fn keep(
        self: &Arc<Self>,
        account: &Account,
        handle: &str,
        result: &Arc<KeptResult>,
    ) -> Result<(), NoRoom> {
        let charge = self.memory.share(Holder::Caller(account.clone())).charge(result.size())?;
        let handle: Arc<str> = handle.into();
        let expiry = tokio::spawn(self.clone().expire(account.clone(), handle.clone()));
        let slot = Slot { result: result.clone(), charge, _expiry: AbortOnDropHandle::new(expiry) };

        let mut accounts = self.accounts.lock();
        accounts.insert(account, handle.clone(), slot);
        let ceiling = self.memory.limit() / CEILING_DIVISOR + result.size();
        while accounts.size > ceiling
            && let Some((account, oldest)) = accounts.oldest_of_largest(|other| *other != *handle)
        {
            accounts.remove(&account, &oldest);
        }
        Ok(())
    }

    async fn expire(self: Arc<Self>, account: Account, handle: Arc<str>) {
        sleep(LIFETIME).await;
        self.accounts.lock().remove(&account, &handle);
    }

    /// Drops one result for a charge that does not fit. False if none can be spared.
    fn make_room(&self, asker: &Share) -> bool {
        let mut accounts = self.accounts.lock();
        let spared = if accounts.size > self.memory.limit() / FLOOR_DIVISOR {
            accounts.oldest_of_largest(|_| true)
        } else {
            accounts.oldest_of(asker)
        };
        let Some((account, handle)) = spared else { return false };
        accounts.remove(&account, &handle);
        true
    }
}

impl Accounts {
    fn insert(&mut self, account: &Account, handle: Arc<str>, slot: Slot) {
        let results = self.by_id.entry(account.clone()).or_insert_with(|| AccountResults {
            share: slot.charge.share().clone(),
            by_handle: HashMap::new(),
            oldest_first: VecDeque::new(),
            size: 0,
        });
        if results.by_handle.contains_key(&handle) {
            return;
        }
        self.size += slot.charge.amount();
        results.size += slot.charge.amount();
        results.oldest_first.push_back(handle.clone());
        results.by_handle.insert(handle, slot);
    }

    fn remove(&mut self, account: &Account, handle: &str) {
        let Some(results) = self.by_id.get_mut(account) else { return };
        let Some(slot) = results.by_handle.remove(handle) else { return };
        // It is the oldest, or nearly.
        if let Some(index) = results.oldest_first.iter().position(|other| **other == *handle) {
            results.oldest_first.remove(index);
        }
        self.size -= slot.charge.amount();
        results.size -= slot.charge.amount();
        if results.by_handle.is_empty() {
            self.by_id.remove(account);
        }
    }

    /// Of the accounts whose oldest handle `may_go`, the one that keeps the most, and that handle.
    fn oldest_of_largest(&self, may_go: impl Fn(&str) -> bool) -> Option<(Account, Arc<str>)> {
        let oldest = self.by_id.iter().filter_map(|(account, results)| {
            let handle = results.oldest_first.front().filter(|handle| may_go(handle))?;
            Some((results.size, account, handle))
        });
        let (_, account, handle) = oldest.max_by_key(|(size, ..)| *size)?;
        Some((account.clone(), handle.clone()))
    }

    fn oldest_of(&self, share: &Share) -> Option<(Account, Arc<str>)> {
        let (account, results) = self.by_id.iter().find(|(_, results)| results.share.is(share))?;
        Some((account.clone(), results.oldest_first.front()?.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::Resource;
    use crate::protocol::Json;

    const LIMIT: usize = 16 << 20;

    fn store() -> (Ledger, Arc<KeptResults>) {
        let memory = Ledger::new(Resource::Memory, LIMIT);
        let store = KeptResults::new(&memory);
        (memory, store)
    }

    fn keep(store: &Arc<KeptResults>, user: &str, handle: &str, size: usize) {
        let arguments = PastArguments::Kept(Json::EMPTY_OBJECT);
        let origin = Origin { server: "a".into(), tool: "b".into(), arguments };
        let body = Body::of_text("x".repeat(size));
        let result = Arc::new(KeptResult { origin, query: Query::default(), body });
        store.keep(&Some(user.into()), handle, &result).unwrap();
    }

    fn has(store: &KeptResults, user: &str, handle: &str) -> bool {
        store.get(&Some(user.into()), handle).is_some()
    }

    fn take_all(memory: &Ledger, user: &str) -> Charge {
        let mut charge = memory.share(Holder::Caller(Some(user.into()))).empty_charge();
        while charge.grow(4096).is_ok() {}
        charge
    }

    #[tokio::test(start_paused = true)]
    async fn a_result_lasts_an_hour_and_then_its_memory_comes_back_unasked() {
        let (memory, store) = store();
        keep(&store, "ann", "first", 100_000);
        sleep(Duration::from_secs(3599)).await;
        assert!(has(&store, "ann", "first") && !has(&store, "bob", "first"));
        assert!(memory.used() > 100_000);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(memory.used(), 0);
        assert!(!has(&store, "ann", "first"));
    }

    #[tokio::test]
    async fn whoever_keeps_the_most_loses_their_oldest() {
        let (memory, store) = store();
        keep(&store, "bob", "early", 100_000);
        for number in 0..40 {
            keep(&store, "ann", &number.to_string(), 1_000_000);
        }
        let left: Vec<_> =
            (0..40).filter(|number| has(&store, "ann", &number.to_string())).collect();
        assert_eq!(left, [35, 36, 37, 38, 39]);
        assert!(has(&store, "bob", "early"));
        assert!(memory.used() < LIMIT / 3);
    }

    #[tokio::test]
    async fn calls_get_the_room_back_but_cannot_take_the_little_that_another_user_keeps() {
        let (memory, store) = store();
        keep(&store, "bob", "small", 100_000);
        keep(&store, "eve", "large", 3_000_000);
        keep(&store, "ann", "own", 100_000);
        assert_eq!(take_all(&memory, "ann").amount() * 100 / LIMIT, 85);
        assert!(has(&store, "bob", "small"));
        assert!(!has(&store, "eve", "large") && !has(&store, "ann", "own"));
    }

    #[tokio::test]
    async fn nothing_is_dropped_for_a_charge_that_could_never_fit() {
        let (memory, store) = store();
        keep(&store, "ann", "large", 3_000_000);
        assert!(memory.share(Holder::Caller(Some("ann".into()))).charge(LIMIT).is_err());
        assert!(has(&store, "ann", "large"));
    }
}
