//! The tenant instances of one server, and the limit on their number.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::handle::Instance;
use super::lease::Lease;
use super::owner::Owner;
use super::shared::ServerShared;
use crate::config::Accounts;
use crate::protocol::CallError;

/// An HTTP session costs far less than a process, so this many are allowed even if
/// `limits.instances_per_server` is lower.
const MIN_HTTP_SESSION_LIMIT: usize = 1024;

type InstancesByOwner = HashMap<Owner, Arc<Instance>>;

#[derive(Default)]
pub struct Tenants {
    /// Leases are only taken under this lock. So an instance that is found unleased under it, and
    /// removed, can never be leased again.
    instances: Mutex<InstancesByOwner>,
}

impl Tenants {
    /// Leases the owner's instance. If there is none, `create` makes one, and is given the instance
    /// that was evicted to make room for it.
    pub fn lease(
        &self,
        shared: &ServerShared,
        owner: &Owner,
        create: impl FnOnce(Option<Arc<Instance>>) -> Arc<Instance>,
    ) -> Result<Lease, CallError> {
        let mut instances = self.instances.lock();
        if let Some(instance) = instances.get(owner) {
            return Ok(Lease::new(instance));
        }
        let instance = create(make_room(&mut instances, instance_limit(shared))?);
        let lease = Lease::new(&instance);
        instances.insert(owner.clone(), instance);
        Ok(lease)
    }

    pub fn insert(&self, owner: Owner, instance: Arc<Instance>) {
        if let Some(replaced) = self.instances.lock().insert(owner, instance) {
            replaced.retire();
        }
    }

    pub fn is_any_ready(&self) -> bool {
        let instances = self.instances.lock();
        instances.values().any(|instance| instance.status.borrow().open_connection().is_some())
    }

    /// Removes the instance unless it is leased. Returns whether it is out of use for good.
    pub fn remove_if_unleased(&self, instance: &Arc<Instance>) -> bool {
        let mut instances = self.instances.lock();
        let is_unleased = !instance.is_leased();
        if is_unleased {
            remove(&mut instances, instance);
        }
        is_unleased
    }

    pub fn remove(&self, instance: &Arc<Instance>) {
        remove(&mut self.instances.lock(), instance);
    }

    /// Stops and removes the instances that belong to a client's session.
    pub fn end_session(&self, session: u64) {
        let mut instances = self.instances.lock();
        for (_, instance) in instances.extract_if(|owner, _| owner.session == Some(session)) {
            tracing::debug!(server = instance.server(), %instance, "its client's session ended");
            instance.stop.cancel();
        }
    }

    /// Removes and retires the instances of the accounts that are no longer in use.
    pub fn retain_accounts(&self, accounts: &Accounts) {
        let mut instances = self.instances.lock();
        for (_, instance) in instances.extract_if(|owner, _| owner.has_left(accounts)) {
            tracing::debug!(server = instance.server(), %instance, "its user has left");
            instance.retire();
        }
    }
}

fn instance_limit(shared: &ServerShared) -> usize {
    let limit = shared.context.limits.load().instances_per_server;
    if shared.speaks_stdio() { limit } else { limit.max(MIN_HTTP_SESSION_LIMIT) }
}

/// At the limit, stops and returns the instance that has gone unused for longest.
fn make_room(
    instances: &mut InstancesByOwner,
    limit: usize,
) -> Result<Option<Arc<Instance>>, CallError> {
    if instances.len() < limit {
        return Ok(None);
    }
    let least_recently_used = instances
        .values()
        .filter_map(|instance| Some((instance.unused_since()?, instance)))
        .min_by_key(|(unused_since, _)| *unused_since)
        .map(|(_, instance)| instance.clone());
    let Some(instance) = least_recently_used else {
        return Err(CallError::gateway(format!(
            "all {limit} of its instances are busy (limits.instances_per_server)"
        )));
    };
    tracing::debug!(server = instance.server(), %instance, limit, "evicting an unused instance");
    remove(instances, &instance);
    instance.stop.cancel();
    Ok(Some(instance))
}

/// Leaves the entry alone if the owner has a newer instance by now.
fn remove(instances: &mut InstancesByOwner, instance: &Arc<Instance>) {
    if let Some(tenancy) = &instance.tenancy
        && instances.get(&tenancy.owner).is_some_and(|current| Arc::ptr_eq(current, instance))
    {
        instances.remove(&tenancy.owner);
    }
}
