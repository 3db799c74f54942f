//! Everything that a server offers, fetched whole.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::connection::Connection;
use crate::protocol::{CallError, Feature, Json, Listing, Object, clip, code};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ENTRIES: usize = 100_000;
const MAX_PAGES: usize = 10_000;
/// A server may filter a page down to nothing and go on, but not for ever.
const MAX_BARREN_PAGES: usize = 10;

#[derive(Clone, Default, PartialEq)]
pub struct Catalog {
    pub capabilities: Object,
    pub instructions: Option<String>,
    /// In the order of [`Listing::ALL`]. Each entry is an object with a key of its own.
    pub lists: [Vec<Json>; 4],
    pub warnings: Vec<String>,
}

impl Catalog {
    pub fn list(&self, listing: Listing) -> &[Json] {
        &self.lists[listing as usize]
    }

    pub(super) async fn fetch(connection: &Connection) -> Result<Self, CallError> {
        let mut catalog = Self {
            capabilities: connection.capabilities.clone(),
            instructions: connection.instructions.clone(),
            ..Self::default()
        };
        let declares = |feature: Feature| connection.capabilities.has(feature.capability());
        if !Feature::ALL.into_iter().any(declares) {
            // A server that declares nothing is more likely careless than empty.
            catalog.capabilities.set("tools", Json::EMPTY_OBJECT);
        }
        let mut listings = Listing::ALL.to_vec();
        listings.retain(|listing| catalog.capabilities.has(listing.feature().capability()));
        let fetches = listings.iter().map(|&listing| fetch_list(connection, listing));
        for (&listing, fetched) in listings.iter().zip(join_all(fetches).await) {
            let (entries, fault) = fetched;
            let method = listing.method();
            match fault {
                Some(fault) if connection.is_closed() => return Err(fault),
                Some(fault) if listing == Listing::Tools && entries.is_empty() => {
                    let message = format!("{} failed: {fault}", method.as_str());
                    return Err(CallError { message, ..fault });
                }
                Some(fault) => {
                    catalog.warnings.push(format!("{} is incomplete: {fault}", method.as_str()))
                }
                None => {}
            }
            catalog.lists[listing as usize] = entries;
        }
        Ok(catalog)
    }

    pub fn to_json(&self) -> Json {
        let mut all = Object::new().with("capabilities", self.capabilities.clone());
        if let Some(instructions) = &self.instructions {
            all.set("instructions", instructions.as_str());
        }
        for listing in Listing::ALL {
            all.set(listing.member(), Json::array(self.list(listing).iter().cloned()));
        }
        all.into()
    }

    pub fn from_json(all: &Object) -> Self {
        let list = |listing: Listing| all.get(listing.member()).and_then(Json::items);
        Self {
            capabilities: all.object("capabilities").unwrap_or_default(),
            instructions: all.text("instructions").map(String::from),
            lists: Listing::ALL.map(|listing| list(listing).unwrap_or_default()),
            warnings: Vec::new(),
        }
    }
}

/// Every entry once, and why the list may lack some.
pub(super) async fn fetch_list(
    connection: &Connection,
    listing: Listing,
) -> (Vec<Json>, Option<CallError>) {
    let deadline = Instant::now() + FETCH_TIMEOUT;
    let (mut entries, mut keys, mut cursors) = (Vec::new(), HashSet::new(), HashSet::new());
    let (mut params, mut barren, mut size, mut unreadable) = (Object::new(), 0, 0, None);
    let fault = loop {
        let page = match timeout_at(deadline, connection.ask(listing.method(), params)).await {
            Ok(Ok(Ok(page))) => page,
            Ok(Ok(Err(error))) if error.code == code::METHOD_NOT_FOUND => break None,
            Ok(Ok(Err(error))) => break Some(CallError::sent(clip(&error.message))),
            Ok(Err(error)) => break Some(error),
            Err(_) => break Some(CallError::sent(format!("it took over {FETCH_TIMEOUT:?}"))),
        };
        let before = entries.len();
        for entry in page.get(listing.member()).and_then(Json::items).unwrap_or_default() {
            let key = entry.object().ok().and_then(|it| it.text(listing.key()).map(String::from));
            match key.filter(|key| !key.is_empty()).map(|key| keys.insert(key)) {
                Some(true) => {
                    size += entry.as_bytes().len();
                    entries.push(entry.detached());
                }
                Some(false) => {}
                None => unreadable = Some(format!("an entry has no readable {}", listing.key())),
            }
        }
        barren = if entries.len() == before { barren + 1 } else { 0 };
        let cursor = page.get("nextCursor").filter(|cursor| !cursor.is_null());
        let Some(cursor) = cursor.map(Json::detached) else {
            break unreadable.filter(|_| !entries.is_empty()).map(CallError::sent);
        };
        if !cursors.insert(cursor.clone()) || barren == MAX_BARREN_PAGES {
            break (!entries.is_empty()).then(|| CallError::sent("its pages go round in circles"));
        }
        if entries.len() >= MAX_ENTRIES
            || cursors.len() >= MAX_PAGES
            || size > connection.channel.message_limit()
        {
            break Some(CallError::sent(format!("it was cut off after {} entries", entries.len())));
        }
        params = Object::new().with("cursor", cursor);
    };
    (entries, fault)
}
