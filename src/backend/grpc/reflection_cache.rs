//! Shares reflected descriptors between the tools of one service, and keeps them across reloads.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::reflection::{ReflectedDescriptors, fetch_descriptors};
use crate::backend::latest::Latest;
use crate::config::Backend;
use crate::outbound::Outbound;

pub struct ReflectionCache {
    outbound: Outbound,
    wake: Arc<Notify>,
    /// By a hash of the address, the HTTP settings and the service.
    services: HashMap<u64, CachedService>,
    hasher: RandomState,
}

struct CachedService {
    descriptors: Arc<Latest<ReflectedDescriptors>>,
    /// Started once a tool's schema depends on the descriptors. Without it, calls fetch them.
    refresh_task: Option<AbortOnDropHandle<()>>,
    /// Whether it was asked for since the last [`ReflectionCache::evict_unused`].
    is_used: bool,
}

impl ReflectionCache {
    /// `wake` is notified when the descriptors of any service change.
    pub fn new(outbound: Outbound, wake: Arc<Notify>) -> Self {
        Self { outbound, wake, services: HashMap::new(), hasher: RandomState::new() }
    }

    /// Where the descriptors of `service` are kept. This fetches nothing.
    pub fn get(&mut self, backend: &Backend, service: &str) -> Arc<Latest<ReflectedDescriptors>> {
        self.entry(backend, service).descriptors.clone()
    }

    /// Like [`ReflectionCache::get`], and has them fetched and refreshed in the background.
    pub fn prefetched(
        &mut self,
        backend: &Backend,
        service: &str,
    ) -> Arc<Latest<ReflectedDescriptors>> {
        let outbound = self.outbound.clone();
        let cached = self.entry(backend, service);
        if cached.refresh_task.is_none() {
            let client = outbound.http2_client(&backend.url, &backend.http);
            let service = service.to_owned();
            cached.refresh_task = Some(cached.descriptors.refresh_in_background(move || {
                let client = client.clone();
                let service = service.clone();
                async move { fetch_descriptors(&client?, &service).await }
            }));
        }
        cached.descriptors.clone()
    }

    /// Keeps the descriptors of `service` through the next [`ReflectionCache::evict_unused`].
    pub fn keep(&mut self, backend: &Backend, service: &str) {
        self.entry(backend, service);
    }

    /// Forgets, and stops refreshing, the services that were not asked for since the last call.
    pub fn evict_unused(&mut self) {
        self.services.retain(|_, cached| cached.is_used);
        for cached in self.services.values_mut() {
            cached.is_used = false;
        }
    }

    fn entry(&mut self, backend: &Backend, service: &str) -> &mut CachedService {
        let key = self.hasher.hash_one((&backend.url, &backend.http, service));
        let cached = self.services.entry(key).or_insert_with(|| CachedService {
            descriptors: Latest::new(self.wake.clone()),
            refresh_task: None,
            is_used: false,
        });
        cached.is_used = true;
        cached
    }
}
