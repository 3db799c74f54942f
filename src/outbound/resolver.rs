//! Looks up hosts' addresses with the system's resolver, on a bounded number of threads.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rmcp::transport::auth::OAuthAddressPolicy;
use tokio::sync::Semaphore;
use url::Url;

/// A lookup cannot be cancelled, and keeps a thread and a socket until it ends.
const MAX_LOOKUPS: usize = 32;

/// The ports are 0. They are not `IpAddr`s, which would lose the scope of a link-local address.
type Addresses = Result<Vec<SocketAddr>, Arc<io::Error>>;

/// Those who want a name at the same time share one lookup, so a name that gets no answer takes
/// one thread however often it is asked for. Clones share everything.
#[derive(Clone)]
pub struct Resolver {
    running: Arc<Mutex<HashMap<String, Lookup>>>,
    threads: Arc<Semaphore>,
    pub is_public_only: bool,
}

type Lookup = Shared<BoxFuture<'static, Addresses>>;

impl Resolver {
    pub fn new() -> Self {
        let threads = Arc::new(Semaphore::new(MAX_LOOKUPS));
        Self { running: Arc::default(), threads, is_public_only: false }
    }

    /// It refuses a host that has any other address than public ones. Those that it returns are the
    /// ones that are dialled, so a name cannot change its address in between.
    pub fn public_only() -> Self {
        Self { is_public_only: true, ..Self::new() }
    }

    /// The same threads, for any host.
    pub fn unrestricted(self) -> Self {
        Self { is_public_only: false, ..self }
    }

    /// `host` is as in a URL: a name, or an address, which for IPv6 is in brackets.
    pub async fn resolve(&self, host: &str) -> Addresses {
        let found = self.resolve_any(host).await;
        let are_public = |all: &Vec<SocketAddr>| all.iter().all(|address| is_public(address.ip()));
        if self.is_public_only && !found.as_ref().is_ok_and(are_public) {
            // One message for both, so that nobody learns which names a private network has.
            return Err(Arc::new(io::Error::other("it has no address, or a private one")));
        }
        found
    }

    async fn resolve_any(&self, host: &str) -> Addresses {
        if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(vec![SocketAddr::new(address, 0)]);
        }
        self.share_lookup(host, |name| Ok((name, 0).to_socket_addrs()?.collect())).await
    }

    /// Joins the lookup of `name` that is running, or else starts `look_up`, which blocks.
    fn share_lookup(
        &self,
        name: &str,
        look_up: impl FnOnce(&str) -> io::Result<Vec<SocketAddr>> + Send + 'static,
    ) -> Lookup {
        let mut running = self.running.lock();
        if let Some(lookup) = running.get(name) {
            return lookup.clone();
        }
        let resolver = self.clone();
        let owned_name = name.to_owned();
        // In a task of its own, so that its turn lasts as long as its thread is busy.
        let task = tokio::spawn(async move {
            let _turn = resolver.threads.acquire().await;
            let name = owned_name.clone();
            let found = tokio::task::spawn_blocking(move || look_up(&name)).await;
            resolver.running.lock().remove(&owned_name);
            found?
        });
        let lookup = async { task.await.map_err(io::Error::from).flatten().map_err(Arc::new) };
        let lookup = lookup.boxed().shared();
        running.insert(name.into(), lookup.clone());
        lookup
    }
}

/// Whether it is none of the special-purpose addresses of RFC 6890, nor wraps one in IPv6.
pub fn is_public(address: IpAddr) -> bool {
    let public_server = Url::parse("https://example.com");
    public_server.is_ok_and(|url| OAuthAddressPolicy::new(&url).allows_resolved_ip(address))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures_util::future::join_all;

    use super::*;
    use crate::outbound::testing::wait_until;

    /// Addresses are only judged here; nothing is dialled.
    #[tokio::test]
    async fn a_public_only_resolver_refuses_every_special_address() {
        let resolver = Resolver::public_only();
        let special = "localhost 127.0.0.1 0.0.0.0 10.1.1.1 172.16.0.1 192.168.1.1 100.64.0.1 \
            169.254.1.1 198.18.0.1 224.0.0.1 255.255.255.255 [::] [::1] [::ffff:10.1.1.1] [fd00::1] \
            [fe80::1] [ff02::1] [64:ff9b::a01:101] [2002:a01:101::]";
        for host in special.split_whitespace() {
            assert!(resolver.resolve(host).await.is_err(), "{host}");
        }
        assert!(resolver.resolve("93.184.216.34").await.is_ok());
    }

    #[tokio::test]
    async fn a_silent_name_takes_one_thread_and_all_names_take_32() {
        let resolver = Resolver::new();
        let started = Arc::new(AtomicUsize::new(0));
        let gate = Arc::new(Semaphore::new(0));
        let ask = |name: &str| {
            let (started, gate) = (started.clone(), gate.clone());
            resolver.share_lookup(name, move |_| {
                started.fetch_add(1, Relaxed);
                tokio::runtime::Handle::current().block_on(gate.acquire()).ok();
                Ok(Vec::new())
            })
        };
        let mut lookups: Vec<_> = (0..1000).map(|_| ask("silent")).collect();
        assert!(resolver.share_lookup("other", |_| Ok(Vec::new())).await.is_ok());

        lookups.extend((0..100).map(|number| ask(&number.to_string())));
        wait_until(|| started.load(Relaxed) >= MAX_LOOKUPS).await;
        assert_eq!(started.load(Relaxed), MAX_LOOKUPS);

        gate.close();
        assert!(join_all(lookups).await.iter().all(Result::is_ok));
        assert_eq!(started.load(Relaxed), 101);
        assert!(resolver.running.lock().is_empty());
    }
}
