//! Fetching every page of one of a server's lists, within bounds.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::time::{Instant, timeout_at};

use crate::capacity::{Charge, Holder, Share};
use crate::protocol::{Abilities, CallError, Json, Listing, Object, clip, code, meta};
use crate::upstream::loops::{Gateways, asking_meta};
use crate::upstream::transport::{Channel, UpstreamRequest};

/// For all pages together.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ENTRIES: usize = 100_000;
const MAX_ENTRY_BYTES: usize = 4 << 20;
const MAX_CURSOR_BYTES: usize = 64 << 10;
const MAX_PAGES: usize = 10_000;
/// A server may filter a page down to nothing and go on, but only this many times in a row.
const MAX_EMPTY_PAGES: usize = 10;
/// Pages may overlap, so this many times a list's limits are read before it is cut off.
const MAX_REPEATS: usize = 4;
/// What an entry takes in memory beside its JSON.
pub const BYTES_PER_ENTRY: usize = 96;
/// What a member takes once its entry is split. It counts for an entry with unusually many.
const BYTES_PER_MEMBER: usize = 64;
const USUAL_MEMBERS: usize = 16;

pub struct FetchedList {
    /// Objects whose keys (name, URI or URI template) are all different.
    pub entries: Vec<Json>,
    /// For `entries`.
    pub charge: Charge,
    pub gateways: Gateways,
    /// Why entries may be missing.
    pub error: Option<CallError>,
    /// The least `ttlMs` of its pages.
    pub ttl: Option<Duration>,
    /// The request for a page failed, which another try may mend.
    pub is_interrupted: bool,
}

impl FetchedList {
    /// Whether a fault has left it with no entry.
    pub fn has_failed(&self) -> bool {
        self.error.is_some() && self.entries.is_empty()
    }
}

/// A server, as far as its lists need it.
#[derive(Clone, Copy)]
pub struct ListSource<'a> {
    pub channel: &'a Arc<Channel>,
    /// It is a gateway, which can say where its lists come from.
    pub is_gateway: bool,
    /// Whether the requests declare MCP Apps. A legacy server has been told in the handshake.
    pub declares_apps: bool,
    /// What the entries are charged to.
    pub share: &'a Share,
}

impl ListSource<'_> {
    /// All instances of a server take turns at large work, whoever they run for.
    pub async fn before_work(self, size: usize) {
        let settings = &self.channel.state.settings;
        let server = Holder::Server(settings.server.clone());
        settings.context.capacity.memory.share(server).before_work(size).await;
    }
}

pub async fn fetch_list(source: ListSource<'_>, listing: Listing) -> FetchedList {
    let mut collected = CollectedEntries {
        listing,
        max_bytes: source.channel.state.settings.message_limit(),
        entries: Vec::new(),
        charge: source.share.empty_charge(),
        gateways: Gateways::default(),
        hasher: RandomState::new(),
        keys: HashSet::new(),
        bytes: 0,
        items_read: 0,
        empty_pages_in_a_row: 0,
        skipped: None,
        ttl: None,
        is_interrupted: false,
    };
    let error = fetch_pages(source, &mut collected).await.err();
    let CollectedEntries { entries, charge, gateways, ttl, is_interrupted, .. } = collected;
    FetchedList { entries, charge, gateways, error, ttl, is_interrupted }
}

async fn fetch_pages(
    source: ListSource<'_>,
    collected: &mut CollectedEntries,
) -> Result<(), CallError> {
    let deadline = Instant::now() + FETCH_TIMEOUT;
    let mut cursors = HashSet::new();
    let mut bytes_read = 0;
    let mut params = Object::new();
    loop {
        let fetching = fetch_page(source, collected.listing, params);
        let page = timeout_at(deadline, fetching)
            .await
            .unwrap_or_else(|_| Err(CallError::sent(format!("it took over {FETCH_TIMEOUT:?}"))));
        collected.is_interrupted = page.is_err();
        let Some(page) = page? else { return Ok(()) };
        source.before_work(page.size_hint()).await;
        collected.add_page(&page)?;

        let cursor = match (page.get("nextCursor"), &collected.skipped) {
            (Some(cursor), _) if !cursor.is_null() => cursor,
            (_, Some(reason)) => return Err(CallError::sent(reason.as_str())),
            (_, None) => return Ok(()),
        };
        if cursor.as_bytes().len() > MAX_CURSOR_BYTES {
            let limit = ByteSize(MAX_CURSOR_BYTES as u64);
            return Err(collected.cut_off(&format!("a cursor may have at most {limit}")));
        }
        let is_repeated = !cursors.insert(collected.hasher.hash_one(cursor));
        if is_repeated || collected.empty_pages_in_a_row == MAX_EMPTY_PAGES {
            // An empty list with a cursor has lost nothing.
            if collected.items_read == 0 {
                return Ok(());
            }
            return Err(CallError::sent("its pages go round in circles"));
        }
        if cursors.len() >= MAX_PAGES {
            return Err(collected.cut_off(&format!("a list may have at most {MAX_PAGES} pages")));
        }
        bytes_read += page.size_hint();
        if bytes_read / MAX_REPEATS > collected.max_bytes {
            return Err(collected.too_large());
        }
        params = Object::new().with("cursor", cursor.detached());
    }
}

/// `None` if the server has no such list.
async fn fetch_page(
    source: ListSource<'_>,
    listing: Listing,
    params: Object,
) -> Result<Option<Object>, CallError> {
    let mut request = UpstreamRequest::new(listing.method(), params);
    if source.is_gateway {
        request.meta = asking_meta();
    }
    if source.declares_apps {
        request.meta.set(meta::CAPABILITIES, Abilities::APPS.to_json());
    }
    let reply = if source.is_gateway {
        Ok(source.channel.conceal(source.channel.request(&request).await?))
    } else {
        source.channel.send_own(&request).await
    };
    match reply? {
        Ok(page) => Ok(Some(page)),
        Err(error) if error.code == code::METHOD_NOT_FOUND => Ok(None),
        Err(error) => Err(CallError::sent(clip(&error.message))),
    }
}

struct CollectedEntries {
    listing: Listing,
    max_bytes: usize,
    entries: Vec<Json>,
    charge: Charge,
    gateways: Gateways,
    /// Keys and cursors can be long, so only their hashes are kept.
    hasher: RandomState,
    keys: HashSet<u64>,
    /// The size of `entries`.
    bytes: usize,
    /// Also those that were left out.
    items_read: usize,
    /// Pages that added no new entry.
    empty_pages_in_a_row: usize,
    /// Why an entry was left out.
    skipped: Option<String>,
    ttl: Option<Duration>,
    is_interrupted: bool,
}

impl CollectedEntries {
    fn add_page(&mut self, page: &Object) -> Result<(), CallError> {
        self.gateways = Gateways::of_result(page);
        // A negative one counts as 0.
        let ttl = page.get("ttlMs").and_then(Json::read::<f64>);
        let ttl = ttl.map(|millis| Duration::from_millis(millis as u64));
        self.ttl = self.ttl.into_iter().chain(ttl).min();

        let member = self.listing.member();
        let list = page.get(member).cloned().unwrap_or(Json::NULL);
        // Go writes an empty list as `null`, and Lua as `{}`.
        if !list.is_array() && !list.is_null() && !list.is_empty_container() {
            return Err(CallError::sent(format!("its `{member}` is not a list")));
        }
        let count_before = self.entries.len();
        for entry in list.items().unwrap_or_default() {
            self.add(&entry)?;
        }
        if self.entries.len() == count_before {
            self.empty_pages_in_a_row += 1;
        } else {
            self.empty_pages_in_a_row = 0;
        }
        Ok(())
    }

    fn add(&mut self, entry: &Json) -> Result<(), CallError> {
        self.items_read += 1;
        if self.items_read > MAX_REPEATS * MAX_ENTRIES {
            return Err(self.too_many());
        }
        let length = entry.as_bytes().len();
        if length > MAX_ENTRY_BYTES {
            let limit = ByteSize(MAX_ENTRY_BYTES as u64);
            self.skipped.get_or_insert_with(|| format!("an entry is larger than {limit}"));
            return Ok(());
        }
        let members = entry.object().unwrap_or_default();
        let key_name = self.listing.key();
        let Some(key) = members.text(key_name).filter(|key| !key.is_empty()) else {
            self.skipped.get_or_insert_with(|| format!("an entry has no readable {key_name}"));
            return Ok(());
        };
        if !self.keys.insert(self.hasher.hash_one(key)) {
            return Ok(());
        }
        if self.entries.len() == MAX_ENTRIES {
            return Err(self.too_many());
        }
        let size = length + members.iter().skip(USUAL_MEMBERS).count() * BYTES_PER_MEMBER;
        self.bytes += size;
        if self.bytes > self.max_bytes {
            return Err(self.too_large());
        }
        self.charge
            .grow(size + BYTES_PER_ENTRY)
            .map_err(|no_room| CallError::gateway(format!("there is {no_room}")))?;
        self.entries.push(entry.detached());
        Ok(())
    }

    fn too_many(&self) -> CallError {
        self.cut_off(&format!("a list may have at most {MAX_ENTRIES}"))
    }

    fn too_large(&self) -> CallError {
        let limit = ByteSize(self.max_bytes as u64);
        self.cut_off(&format!("it is larger than limits.message_size ({limit})"))
    }

    fn cut_off(&self, why: &str) -> CallError {
        CallError::sent(format!("it was cut off after {} entries: {why}", self.entries.len()))
    }
}
