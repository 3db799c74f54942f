//! Fetching every page of one of a server's lists, within bounds.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::protocol::{CallError, Json, Listing, Object, clip, code};
use crate::upstream::transport::Channel;

/// For all pages together.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ENTRIES: usize = 100_000;
const MAX_PAGES: usize = 10_000;
/// A server may filter a page down to nothing and go on, but only this many times in a row.
const MAX_EMPTY_PAGES: usize = 10;

pub struct FetchedList {
    /// Objects whose keys (name, URI or URI template) are all different.
    pub entries: Vec<Json>,
    /// Why entries may be missing.
    pub error: Option<CallError>,
}

pub async fn fetch_list(channel: &Arc<Channel>, listing: Listing) -> FetchedList {
    let mut collected = CollectedEntries::default();
    let error = fetch_pages(channel, listing, &mut collected).await.err();
    FetchedList { entries: collected.entries, error }
}

async fn fetch_pages(
    channel: &Arc<Channel>,
    listing: Listing,
    collected: &mut CollectedEntries,
) -> Result<(), CallError> {
    let deadline = Instant::now() + FETCH_TIMEOUT;
    let mut cursors = HashSet::new();
    let mut params = Object::new();
    loop {
        let reply = timeout_at(deadline, channel.own_request(listing.method(), params))
            .await
            .map_err(|_| CallError::sent(format!("it took over {FETCH_TIMEOUT:?}")))?;
        let page = match reply? {
            Ok(page) => page,
            Err(error) if error.code == code::METHOD_NOT_FOUND => return Ok(()),
            Err(error) => return Err(CallError::sent(clip(&error.message))),
        };
        collected.add_page(listing, &page);

        let cursor = match page.get("nextCursor") {
            Some(cursor) if !cursor.is_null() => cursor.detached(),
            _ if collected.has_skipped_entry => {
                return collected.incomplete(format!("an entry has no readable {}", listing.key()));
            }
            _ => return Ok(()),
        };
        let is_repeated = !cursors.insert(cursor.clone());
        if is_repeated || collected.empty_pages_in_a_row == MAX_EMPTY_PAGES {
            return collected.incomplete("its pages go round in circles");
        }
        let count = collected.entries.len();
        if count >= MAX_ENTRIES
            || cursors.len() >= MAX_PAGES
            || collected.bytes > channel.state.settings.message_limit()
        {
            return Err(CallError::sent(format!("it was cut off after {count} entries")));
        }
        params = Object::new().with("cursor", cursor);
    }
}

#[derive(Default)]
struct CollectedEntries {
    entries: Vec<Json>,
    keys: HashSet<String>,
    /// The size of `entries` as JSON.
    bytes: usize,
    /// Pages that added no new entry.
    empty_pages_in_a_row: usize,
    /// An entry was left out for having no key.
    has_skipped_entry: bool,
}

impl CollectedEntries {
    fn add_page(&mut self, listing: Listing, page: &Object) {
        let count_before = self.entries.len();
        for entry in page.get(listing.member()).and_then(Json::items).unwrap_or_default() {
            let Some(key) = key_of(&entry, listing) else {
                self.has_skipped_entry = true;
                continue;
            };
            if self.keys.insert(key) {
                self.bytes += entry.as_bytes().len();
                self.entries.push(entry.detached());
            }
        }
        if self.entries.len() == count_before {
            self.empty_pages_in_a_row += 1;
        } else {
            self.empty_pages_in_a_row = 0;
        }
    }

    /// Reports a malformed list, unless it has no entries. It then simply counts as empty, since
    /// an error with no tools at all would fail the whole server.
    fn incomplete(&self, reason: impl Into<String>) -> Result<(), CallError> {
        if self.entries.is_empty() { Ok(()) } else { Err(CallError::sent(reason)) }
    }
}

fn key_of(entry: &Json, listing: Listing) -> Option<String> {
    let key = entry.object().ok()?.text(listing.key())?.into_owned();
    (!key.is_empty()).then_some(key)
}
