//! Lets clients of the same origin share one pool of connections.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use url::{Origin, Url};

use super::connector::{Connector, Network};
use super::pool::Pool;
use super::proxy::Proxies;
use super::tls::client_config;
use super::tunnel::Tunnel;
use super::version::HttpVersion;
use crate::capacity::Capacity;
use crate::config::Tls;
use crate::protocol::CallError;

/// Every pool that is in use. Clones share them, and a pool is dropped with its last client.
#[derive(Clone)]
pub struct Pools {
    pub(super) network: Network,
    open: Arc<Mutex<HashMap<PoolKey, Weak<Pool>>>>,
}

/// What clients must agree on to share connections.
#[derive(PartialEq, Eq, Hash)]
struct PoolKey {
    origin: Origin,
    /// `None` for plain HTTP.
    tls: Option<Tls>,
    version: HttpVersion,
}

impl Pools {
    pub(super) fn new(capacity: &Capacity) -> Self {
        Self { network: Network::new(capacity), open: Arc::default() }
    }

    /// Other pools, which count against the same sockets and use no proxy.
    pub(super) fn without_proxy(&self, tunnel: Option<Tunnel>) -> Self {
        let network =
            Network { proxies: Arc::new(Proxies::none()), tunnel, ..self.network.clone() };
        Self { network, open: Arc::default() }
    }

    /// The pool for the origin of `url`, which is made if there is none.
    pub(super) fn get_or_create(
        &self,
        url: &Url,
        tls: Option<&Tls>,
        version: HttpVersion,
    ) -> Result<Arc<Pool>, CallError> {
        let key = PoolKey { origin: url.origin(), tls: tls.cloned(), version };
        let mut open = self.open.lock();
        if let Some(pool) = open.get(&key).and_then(Weak::upgrade) {
            return Ok(pool);
        }
        // Origins with the same settings share a connector, so the system's roots are read once.
        let pool_with_same_settings = open
            .iter()
            .filter(|(other, _)| other.tls == key.tls && other.version == version)
            .find_map(|(_, pool)| pool.upgrade());
        let connector = match pool_with_same_settings {
            Some(pool) => pool.connector.clone(),
            None => Connector::new(client_config(tls, version)?, self.network.clone(), version),
        };
        let pool = Pool::new(connector, &self.network.sockets, version);
        open.retain(|_, pool| pool.strong_count() > 0);
        open.insert(key, Arc::downgrade(&pool));
        Ok(pool)
    }
}
