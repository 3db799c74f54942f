//! The tenant instances of one server, and the limit on their number.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::handle::{Instance, Purpose};
use super::launched::DESCRIPTORS_PER_PROCESS;
use super::lease::Lease;
use super::owner::Owner;
use super::shared::ServerShared;
use crate::config::Accounts;
use crate::protocol::CallError;
use crate::upstream::eviction::{Candidate, Claim};
use crate::upstream::processes::{RunsProcesses, UserProcess};

/// An HTTP session costs far less than a process, so this many are allowed even if
/// `limits.instances_per_server` is lower, as far as the descriptors go.
const MIN_HTTP_SESSION_LIMIT: usize = 1024;

#[derive(Default)]
pub struct Tenants {
    /// Leases are only taken under this lock. So an instance that is found unleased under it, and
    /// removed, can never be leased again.
    instances: Mutex<Instances>,
}

#[derive(Default)]
struct Instances {
    /// By owner without their session, and then by session. No inner map is empty.
    by_user: HashMap<Owner, HashMap<Option<u64>, Arc<Instance>>>,
    /// Of all users together.
    count: usize,
    /// Those that were evicted with calls running, which they finish first.
    finishing: Vec<Arc<Instance>>,
}

/// The instances that a new one has to do with.
pub struct Neighbours<'a> {
    /// It was evicted to make room, and is stopping.
    pub predecessor: Option<Arc<Instance>>,
    /// Another one of the same user.
    pub sibling: Option<&'a Instance>,
}

impl Tenants {
    /// Leases the owner's instance. If there is none, `create` makes one.
    pub fn lease(
        &self,
        shared: &ServerShared,
        owner: &Owner,
        purpose: Purpose,
        create: impl FnOnce(Neighbours) -> Arc<Instance>,
    ) -> Result<Lease, CallError> {
        let user = owner.without_session();
        let mut instances = self.instances.lock();
        if let Some(instance) = instances.by_user.get(&user).and_then(|all| all.get(&owner.session))
        {
            return Ok(Lease::new(instance, purpose));
        }
        let evicted = instances.make_room(shared, &user, purpose)?;
        let sibling = instances.by_user.get(&user).and_then(|all| all.values().next());
        let sibling = sibling.map(Arc::as_ref);
        let instance = create(Neighbours { predecessor: evicted, sibling });
        let lease = Lease::new(&instance, purpose);
        instances.insert(owner, instance);
        Ok(lease)
    }

    pub fn insert(&self, owner: &Owner, instance: Arc<Instance>) {
        self.instances.lock().insert(owner, instance);
    }

    pub fn is_any_ready(&self) -> bool {
        let instances = self.instances.lock();
        let mut all = instances.by_user.values().flat_map(HashMap::values);
        all.any(|instance| instance.status.borrow().open_connection().is_some())
    }

    /// Removes the instance unless it is leased. Returns whether it is out of use for good.
    pub fn remove_if_unleased(&self, instance: &Arc<Instance>) -> bool {
        let mut instances = self.instances.lock();
        let is_unleased = !instance.is_leased();
        if is_unleased {
            instances.remove(instance);
        }
        is_unleased
    }

    pub fn remove(&self, instance: &Arc<Instance>) {
        let mut instances = self.instances.lock();
        instances.remove(instance);
        instances.finishing.retain(|other| !Arc::ptr_eq(other, instance));
    }

    /// Stops and removes the instance that belongs to the owner's session.
    pub fn end_session(&self, owner: &Owner) {
        if let Some(instance) = self.instances.lock().take(owner) {
            tracing::debug!(server = instance.server(), %instance, "its client's session ended");
            instance.stop.cancel();
        }
    }

    /// Removes and retires the instances of the accounts that are no longer in use.
    pub fn retain_accounts(&self, accounts: &Accounts) {
        let Instances { by_user, count, .. } = &mut *self.instances.lock();
        let left = by_user.extract_if(|user, _| user.has_left(accounts));
        for instance in left.flat_map(|(_, all)| all.into_values()) {
            tracing::debug!(server = instance.server(), %instance, "its user has left");
            *count -= 1;
            instance.retire();
        }
    }
}

impl RunsProcesses for Tenants {
    fn processes(self: Arc<Self>) -> Vec<UserProcess> {
        let instances = self.instances.lock();
        let all = instances.by_user.values().flat_map(HashMap::values);
        let running = all.filter(|instance| {
            !instance.is_primary() && instance.status.borrow().open_connection().is_some()
        });
        let to_process = |instance: &Arc<Instance>| {
            let (activity, last_used) = instance.activity();
            let holder = instance.holder()?;
            let (tenants, instance) = (self.clone(), instance.clone());
            let evict = Box::new(move || {
                tracing::debug!(server = instance.server(), %instance, "evicting for descriptors");
                tenants.remove(&instance);
                instance.retire();
                instance.stopped.clone()
            });
            Some(UserProcess { holder, activity, last_used, evict })
        };
        running.filter_map(to_process).collect()
    }
}

impl Instances {
    fn insert(&mut self, owner: &Owner, instance: Arc<Instance>) {
        let all = self.by_user.entry(owner.without_session()).or_default();
        match all.insert(owner.session, instance) {
            Some(replaced) => replaced.retire(),
            None => self.count += 1,
        }
    }

    fn take(&mut self, owner: &Owner) -> Option<Arc<Instance>> {
        let user = owner.without_session();
        let all = self.by_user.get_mut(&user)?;
        let instance = all.remove(&owner.session)?;
        if all.is_empty() {
            self.by_user.remove(&user);
        }
        self.count -= 1;
        Some(instance)
    }

    /// Leaves the entry alone if the owner has a newer instance by now.
    fn remove(&mut self, instance: &Arc<Instance>) {
        let Some(owner) = instance.tenancy.as_ref().map(|tenancy| &tenancy.owner) else { return };
        let all = self.by_user.get(&owner.without_session());
        let current = all.and_then(|all| all.get(&owner.session));
        if current.is_some_and(|current| Arc::ptr_eq(current, instance)) {
            self.take(owner);
        }
    }

    /// Evicts an instance if `user` could not have another. Returns it, if it stops at once.
    fn make_room(
        &mut self,
        shared: &ServerShared,
        user: &Owner,
        purpose: Purpose,
    ) -> Result<Option<Arc<Instance>>, CallError> {
        let limit = instance_limit(shared);
        // A start that lacks descriptors evicts a process of any server, which a renewal may not.
        let lacks_descriptors = purpose == Purpose::Renewal && !has_descriptors(shared, user);
        if self.count < limit && !lacks_descriptors {
            return Ok(None);
        }
        let claim = Claim {
            held: self.by_user.get(user).map_or(0, HashMap::len),
            limit,
            may_overlap: self.finishing.len() < limit,
        };
        // Two users' renewals would otherwise evict each other's instances for ever.
        let chosen = match purpose {
            Purpose::Call | Purpose::Subscription => claim.choose(self.candidates(user)).cloned(),
            Purpose::Renewal => {
                shared.has_waiting_subscription.store(true, Relaxed);
                None
            }
        };
        let Some(instance) = chosen else {
            return Err(CallError::gateway(format!(
                "all {limit} of its instances are busy, or are other users' share \
                 (limits.instances_per_server)"
            )));
        };
        tracing::debug!(server = instance.server(), %instance, limit, "evicting an instance");
        self.remove(&instance);
        instance.retire();
        if instance.stop.is_cancelled() {
            return Ok(Some(instance));
        }
        self.finishing.push(instance);
        Ok(None)
    }

    fn candidates(&self, claimant: &Owner) -> impl Iterator<Item = (Candidate, &Arc<Instance>)> {
        self.by_user.iter().flat_map(move |(user, all)| {
            let (held, is_own) = (all.len(), user == claimant);
            all.values().filter(|instance| !instance.is_primary()).map(move |instance| {
                let (activity, last_used) = instance.activity();
                (Candidate { activity, last_used, held, is_own }, instance)
            })
        })
    }
}

fn instance_limit(shared: &ServerShared) -> usize {
    let limit = shared.context.limits.load().instances_per_server;
    if shared.speaks_stdio() {
        return limit;
    }
    // Each may keep a stream open, and an origin's streams get little more than a third.
    let most_streams = shared.context.capacity.outbound_by_server.limit() / 3;
    limit.max(MIN_HTTP_SESSION_LIMIT.min(most_streams))
}

fn has_descriptors(shared: &ServerShared, user: &Owner) -> bool {
    let share = shared.context.capacity.outbound.share(user.holder());
    !shared.speaks_stdio() || share.charge(DESCRIPTORS_PER_PROCESS).is_ok()
}
