//! Clients whose id is the URL of their metadata (OAuth Client ID Metadata Documents).
//!
//! Anybody can name any URL, so fetches are limited in number, time, size and reach.

use std::collections::HashMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::{HeaderMap, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use url::Url;

use super::client::{Client, ClientMetadata};
use crate::config::OAuthServer;
use crate::identity::throttling_key;
use crate::outbound::{Outbound, Reach, UntrustedFetcher};
use crate::policy::RateLimiter;

const MAX_ID_SIZE: usize = 512;
const MAX_DOCUMENT_SIZE: usize = 16 << 10;
/// Includes the wait for a turn.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_FETCHES_AT_ONCE: usize = 16;
const MAX_FETCHES_PER_ADDRESS: NonZeroU32 = NonZeroU32::new(30).unwrap();
const THROTTLE_PERIOD: Duration = Duration::from_secs(60);
const MAX_REDIRECT_URIS: usize = 64;
const MAX_COPIES: usize = 256;
/// How long a copy is used without asking: as `Cache-Control` says, up to the second.
const DEFAULT_FRESHNESS: Duration = Duration::from_mins(5);
const MAX_FRESHNESS: Duration = Duration::from_hours(1);
/// How long the last good copy stands in while its host is down.
const MAX_AGE: Duration = Duration::from_hours(7 * 24);

pub struct ClientDocuments {
    fetcher: UntrustedFetcher,
    turns: Semaphore,
    fetches: RateLimiter<IpAddr>,
    /// By client id.
    copies: Mutex<HashMap<String, KeptCopy>>,
}

#[derive(Clone)]
struct KeptCopy {
    client: Client,
    fetched_at: Instant,
    fresh_for: Duration,
    /// Somebody has signed in with it, so strangers' documents do not push it out.
    is_in_use: bool,
}

/// Each completes the sentence "The client's document cannot be used: …".
enum Failure {
    /// Its host has not answered with a document, which says nothing about the client.
    Outage(String),
    Refused(String),
}

pub fn is_document_url(client_id: &str) -> bool {
    client_id.contains("://")
}

impl ClientDocuments {
    pub fn new(outbound: &Outbound) -> Self {
        Self {
            fetcher: UntrustedFetcher::new(outbound.pools()),
            turns: Semaphore::new(MAX_FETCHES_AT_ONCE),
            fetches: RateLimiter::default(),
            copies: Mutex::default(),
        }
    }

    /// `asker` is the address of the browser. An error completes the same sentence as a [`Failure`].
    pub async fn get(
        &self,
        server: &OAuthServer,
        id: &str,
        asker: IpAddr,
    ) -> Result<Client, String> {
        let url = document_url(id).ok_or("its URL must be plain https://, with a path")?;
        let copy = self.copies.lock().get(id).cloned();
        let copy = copy.filter(|copy| copy.fetched_at.elapsed() < MAX_AGE);
        if let Some(copy) = &copy
            && copy.fetched_at.elapsed() < copy.fresh_for
        {
            return Ok(copy.client.clone());
        }
        let fetched = self.fetch(server, &url, asker).await;
        match fetched.and_then(|response| read_document(id, &url, &response)) {
            Ok(new) => {
                let client = new.client.clone();
                self.keep(id, KeptCopy { is_in_use: copy.is_some_and(|old| old.is_in_use), ..new });
                Ok(client)
            }
            Err(Failure::Outage(why)) => copy.map(|copy| copy.client).ok_or(why),
            Err(Failure::Refused(why)) => {
                self.copies.lock().remove(id);
                Err(why)
            }
        }
    }

    pub fn note_sign_in(&self, id: &str) {
        if let Some(copy) = self.copies.lock().get_mut(id) {
            copy.is_in_use = true;
        }
    }

    async fn fetch(
        &self,
        server: &OAuthServer,
        url: &Url,
        asker: IpAddr,
    ) -> Result<Response<Bytes>, Failure> {
        self.fetches
            .take(throttling_key(asker), MAX_FETCHES_PER_ADDRESS, THROTTLE_PERIOD)
            .map_err(|_| Failure::Outage("too many were asked for; try again shortly".into()))?;
        let is_named = server.private_hosts.iter().any(|host| host == url.authority());
        let reach = if is_named { Reach::AnyAddress } else { Reach::PublicOnly };
        let fetch = async {
            let _turn = self.turns.acquire().await;
            self.fetcher.get_json(url, reach, MAX_DOCUMENT_SIZE).await
        };
        match timeout(FETCH_TIMEOUT, fetch).await {
            Ok(result) => result.map_err(|error| Failure::Outage(format!("{error:#}"))),
            Err(_) => Err(Failure::Outage(format!("it did not come within {FETCH_TIMEOUT:?}"))),
        }
    }

    fn keep(&self, id: &str, copy: KeptCopy) {
        let mut copies = self.copies.lock();
        copies.insert(id.into(), copy);
        if copies.len() > MAX_COPIES
            && let Some((least_needed, _)) =
                copies.iter().min_by_key(|(_, copy)| (copy.is_in_use, copy.fetched_at))
        {
            let least_needed = least_needed.clone();
            copies.remove(&least_needed);
        }
    }
}

/// It must be spelled as a parser would spell it, which rules out dot segments.
fn document_url(id: &str) -> Option<Url> {
    let url = Url::parse(id).ok().filter(|url| id.len() <= MAX_ID_SIZE && url.as_str() == id)?;
    let is_plain = url.fragment().is_none() && !url.authority().contains('@');
    (url.scheme() == "https" && is_plain && url.path() != "/").then_some(url)
}

fn read_document(id: &str, url: &Url, response: &Response<Bytes>) -> Result<KeptCopy, Failure> {
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND | StatusCode::GONE => {
            return Err(refused("there is none at its URL"));
        }
        status => return Err(Failure::Outage(format!("its host answered {status}"))),
    }
    // A host that is down may answer with a page.
    let document: Value = serde_json::from_slice(response.body())
        .map_err(|_| Failure::Outage("it is not JSON".into()))?;
    let metadata: ClientMetadata =
        serde_json::from_value(document).map_err(|_| refused("it is not a client's metadata"))?;
    if metadata.client_id.as_deref() != Some(id) {
        return Err(refused("its `client_id` is not its own URL"));
    }
    if !metadata.uses_code_flow() || !metadata.can_be_public() {
        return Err(refused("it must allow the grant `authorization_code` and the method `none`"));
    }
    let publisher = url.authority().to_owned();
    let client = Client {
        name: metadata.name().unwrap_or_else(|| publisher.clone()),
        redirect_uris: metadata
            .redirect_uris
            .ok_or_else(|| refused("it has no `redirect_uris`"))?,
        publisher: Some(publisher),
    };
    if client.redirect_uris.len() > MAX_REDIRECT_URIS {
        return Err(refused(&format!("it has over {MAX_REDIRECT_URIS} `redirect_uris`")));
    }
    let fresh_for = freshness(response.headers());
    Ok(KeptCopy { client, fetched_at: Instant::now(), fresh_for, is_in_use: false })
}

fn refused(why: &str) -> Failure {
    Failure::Refused(why.into())
}

fn freshness(headers: &HeaderMap) -> Duration {
    let values = headers.get_all(CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    let limits =
        values.flat_map(|value| value.split(',')).filter_map(|directive| {
            match directive.trim().to_ascii_lowercase().as_str() {
                "no-cache" | "no-store" => Some(Duration::ZERO),
                other => other.strip_prefix("max-age=")?.parse().ok().map(Duration::from_secs),
            }
        });
    limits.min().unwrap_or(DEFAULT_FRESHNESS).min(MAX_FRESHNESS)
}
