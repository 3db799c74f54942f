//! HTTP clients, with their TLS settings and credentials.

mod client;
mod connector;
mod credentials;
mod failure;
pub mod oauth;
mod pool;
mod redirect;
mod tls;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use url::{Origin, Url};

pub use client::Client;
use connector::{Connector, Proxies};
use pool::Pool;

use crate::config::{HttpOptions, Tls};
use crate::protocol::CallError;
use crate::secret::Secret;
use crate::store::StateFolder;

/// What is escaped in one path segment or query field: all but RFC 3986's unreserved characters.
pub const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Version {
    Http1,
    Http2,
}

/// MCP has rules of its own for OAuth.
#[derive(Clone, Copy, PartialEq)]
enum Peer {
    Mcp,
    Backend,
}

/// Connections are shared between clients that agree on this. Plain HTTP has no TLS settings.
type PoolKey = (Origin, Option<Tls>, Version);

/// Makes [`Client`]s, and lets them share connections.
#[derive(Clone)]
pub struct Outbound {
    proxies: Arc<Proxies>,
    pools: Arc<Mutex<HashMap<PoolKey, Weak<Pool>>>>,
    accounts: Arc<oauth::Accounts>,
}

impl Outbound {
    pub fn new(state: &StateFolder) -> Self {
        let accounts = Arc::new(oauth::Accounts::new(state));
        Self { proxies: Arc::new(Proxies::from_env()), pools: Arc::default(), accounts }
    }

    /// A client for the origin of `url`.
    pub fn client(&self, url: &Secret, http: &Arc<HttpOptions>) -> Result<Client, CallError> {
        Client::new(self, url, http, Version::Http1, Peer::Backend)
    }

    /// A client for the MCP endpoint `url`.
    pub fn mcp_client(&self, url: &Secret, http: &Arc<HttpOptions>) -> Result<Client, CallError> {
        Client::new(self, url, http, Version::Http1, Peer::Mcp)
    }

    /// A client that speaks HTTP/2 alone, with or without TLS, as gRPC needs.
    pub fn http2_client(&self, url: &Secret, http: &Arc<HttpOptions>) -> Result<Client, CallError> {
        Client::new(self, url, http, Version::Http2, Peer::Backend)
    }

    fn pool(&self, url: &Url, tls: Option<&Tls>, version: Version) -> Result<Arc<Pool>, CallError> {
        let key = (url.origin(), tls.cloned(), version);
        let mut pools = self.pools.lock();
        if let Some(pool) = pools.get(&key).and_then(Weak::upgrade) {
            return Ok(pool);
        }
        // Origins share a connector, so that the system's roots are read once.
        let mut alike = pools.iter().filter(|(other, _)| (&other.1, other.2) == (&key.1, version));
        let connector = match alike.find_map(|(_, pool)| pool.upgrade()) {
            Some(pool) => pool.connector.clone(),
            None => {
                Connector::new(tls::client_config(tls, version)?, self.proxies.clone(), version)
            }
        };
        let pool = Arc::new(Pool::new(connector, version));
        pools.retain(|_, pool| pool.strong_count() > 0);
        pools.insert(key, Arc::downgrade(&pool));
        Ok(pool)
    }
}

/// Reads a whole body of at most `limit` bytes.
pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, CallError> {
    Ok(read_body_and_trailers(body, limit).await?.0)
}

/// The next piece of a body that is read as it comes.
pub async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, CallError> {
    let frame = body.frame().await.transpose().map_err(|error| failure::broke_off(&error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

pub async fn read_body_and_trailers(
    mut body: Incoming,
    limit: usize,
) -> Result<(Bytes, Option<HeaderMap>), CallError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(failure::too_large(limit));
    }
    // Most answers are one chunk, which is handed on without a copy.
    let (mut first, mut joined, mut trailers) = (Bytes::new(), Vec::new(), None);
    while let Some(frame) = body.frame().await {
        match frame.map_err(|error| failure::broke_off(&error))?.into_data() {
            Ok(chunk) if first.len() + joined.len() + chunk.len() > limit => {
                return Err(failure::too_large(limit));
            }
            Ok(chunk) if first.is_empty() && joined.is_empty() => first = chunk,
            Ok(chunk) => {
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&chunk);
            }
            Err(frame) => trailers = frame.into_trailers().ok(),
        }
    }
    Ok((if joined.is_empty() { first } else { joined.into() }, trailers))
}
