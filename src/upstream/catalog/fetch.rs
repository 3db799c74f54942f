//! Fetching a connected server's lists, each at its own pace, and making catalogs of them.
//!
//! A *round* begins the fetches that are due. One that is slow outlasts its round, and its list goes
//! into a later catalog. Until then, and after a failure, the last copy of that list stands in.

use std::future::pending;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::lists::Catalog;
use super::schedule::{GRACE, ListSchedule};
use super::tools::ToolsFetcher;
use crate::capacity::{Charge, Share};
use crate::protocol::{CallError, Culprit, Feature, Json, Listing, Object};
use crate::upstream::loops::Gateways;
use crate::upstream::session::{BYTES_PER_ENTRY, Connection, FetchedList, fetch_list};

pub struct CatalogFetcher {
    connection: Arc<Connection>,
    /// What the catalogs are charged to.
    share: Share,
    capabilities: Object,
    /// Those that the server has.
    lists: Vec<List>,
    tools: Arc<ToolsFetcher>,
    /// Each yields its index in `lists`. The mutex is never locked: it only makes this `Sync`.
    running: Mutex<FuturesUnordered<BoxFuture<'static, (usize, FetchedList)>>>,
    round_began: Instant,
}

struct List {
    listing: Listing,
    schedule: ListSchedule,
    /// What has come since the last catalog was made.
    arrived: Option<FetchedList>,
    last_fetch: LastFetch,
    /// A fetch on this connection has brought all of it.
    has_been_whole: bool,
    gateways: Gateways,
}

enum LastFetch {
    /// None has ended on this connection.
    Unanswered,
    Whole,
    Incomplete(CallError),
    Failed(CallError),
}

impl CatalogFetcher {
    /// With `is_polled`, a list is also due once it has grown old.
    pub fn new(connection: Arc<Connection>, share: Share, is_polled: bool) -> Self {
        let capabilities = assumed_capabilities(&connection.capabilities);
        let lists = Listing::ALL
            .into_iter()
            .filter(|listing| capabilities.has(listing.feature().capability()))
            .map(|listing| List {
                listing,
                schedule: ListSchedule::new(is_polled),
                arrived: None,
                last_fetch: LastFetch::Unanswered,
                has_been_whole: false,
                gateways: Gateways::default(),
            })
            .collect();
        let (tools, running) = Default::default();
        Self { connection, share, capabilities, lists, tools, running, round_began: Instant::now() }
    }

    /// Fetches the lists that are due, or else all.
    pub fn begin_round(&mut self, fetches_all: bool) {
        let now = Instant::now();
        self.round_began = now;
        for (index, List { listing, schedule, .. }) in self.lists.iter_mut().enumerate() {
            if fetches_all {
                schedule.expire(now);
            }
            if schedule.due().is_some_and(|due| due <= now) {
                schedule.begin(now);
                let (connection, share) = (self.connection.clone(), self.share.clone());
                let (listing, tools) = (*listing, self.tools.clone());
                self.running.get_mut().push(Box::pin(async move {
                    let fetched = match listing {
                        Listing::Tools => tools.fetch(&connection, &share).await,
                        _ => fetch_list(connection.list_source(&share), listing).await,
                    };
                    (index, fetched)
                }));
            }
        }
    }

    /// Waits briefly for the round's tools. Returns whether they are late, and another list is not.
    pub async fn are_tools_holding_up_others(&mut self) -> bool {
        let tools = self.wait_for(|listing| listing == Listing::Tools);
        timeout(GRACE, tools).await.is_err() && self.has_arrivals()
    }

    /// Waits for the round's tools, and then briefly for its other lists.
    pub async fn finish_round(&mut self) {
        self.wait_for(|listing| listing == Listing::Tools).await;
        timeout(GRACE, self.wait_for(|_| true)).await.ok();
    }

    /// Waits until a list is due, or a late one has come.
    pub async fn until_next_round(&mut self) {
        if self.has_arrivals() {
            return;
        }
        let Some(due) = self.lists.iter().filter_map(|list| list.schedule.due()).min() else {
            return self.receive().await;
        };
        tokio::select! {
            () = sleep_until(due) => {}
            () = self.receive() => {}
        }
    }

    /// Lets the late fetches go on during a pause between rounds.
    pub async fn receive_during(&mut self, pause: impl Future<Output = ()>) {
        let receiving = async {
            loop {
                self.receive().await;
            }
        };
        tokio::select! {
            () = pause => {}
            () = receiving => {}
        }
    }

    async fn wait_for(&mut self, is_wanted: impl Fn(Listing) -> bool) {
        let began = self.round_began;
        while self.lists.iter().any(|it| is_wanted(it.listing) && it.schedule.is_awaited(began)) {
            self.receive().await;
        }
    }

    /// Waits until a fetch ends.
    async fn receive(&mut self) {
        let Some((index, mut fetched)) = self.running.get_mut().next().await else {
            return pending().await;
        };
        let list = &mut self.lists[index];
        // The last copy is better than the first pages of a new one.
        if fetched.is_interrupted && list.has_been_whole {
            fetched.entries.clear();
        }
        list.has_been_whole |= fetched.error.is_none();
        list.schedule.finish(&fetched, Instant::now());
        list.last_fetch = match fetched.error.clone() {
            None => LastFetch::Whole,
            Some(error) if fetched.has_failed() => LastFetch::Failed(error),
            Some(error) => LastFetch::Incomplete(error),
        };
        list.arrived = Some(fetched);
    }

    fn has_arrivals(&self) -> bool {
        self.lists.iter().any(|list| list.arrived.is_some())
    }

    /// Whether any entry has come since the last catalog was made.
    pub fn has_new_entries(&self) -> bool {
        self.lists.iter().flat_map(|list| &list.arrived).any(|list| !list.entries.is_empty())
    }

    /// Why the last fetch of the tools brought none.
    pub fn tools_failure(&self) -> Option<CallError> {
        let tools = self.lists.iter().find(|list| list.listing == Listing::Tools)?;
        let LastFetch::Failed(error) = &tools.last_fetch else { return None };
        Some(failure_of(Listing::Tools, error))
    }

    pub fn has_seen_app(&self) -> bool {
        self.tools.has_seen_app()
    }

    /// Whether the server has been told, once and for all, that its client lacks MCP Apps.
    pub fn lacks_apps(&self) -> bool {
        !self.connection.revision().is_modern() && !self.connection.declares_apps()
    }

    pub fn has_unanswered_list(&self) -> bool {
        self.lists.iter().any(|list| matches!(list.last_fetch, LastFetch::Unanswered))
    }

    /// A catalog of the lists that have come, with the others as `previous` has them. A list's
    /// fault only adds a warning, unless the connection has closed or there is no room.
    pub async fn catalog(
        &mut self,
        previous: Option<Arc<Catalog>>,
    ) -> Result<(Catalog, Charge), CallError> {
        let arrivals: Vec<_> = self.lists.iter_mut().map(|list| list.arrived.take()).collect();
        let connection = &self.connection;
        let mut catalog = Catalog {
            capabilities: self.capabilities.clone(),
            instructions: connection.instructions.clone(),
            warnings: connection.warnings.clone(),
            has_unanswered_list: self.has_unanswered_list(),
            ..Catalog::default()
        };
        let mut charge = self.share.empty_charge();
        let mut kept_listings = Vec::new();
        for (list, arrived) in self.lists.iter_mut().zip(arrivals) {
            if let Some(fetched) = &arrived {
                check_usable(connection, list.listing, fetched)?;
            }
            match arrived {
                Some(mut fetched) if !fetched.has_failed() => {
                    charge.absorb(&mut fetched.charge);
                    catalog.lists[list.listing as usize] = fetched.entries;
                    list.gateways = fetched.gateways;
                }
                _ => kept_listings.push(list.listing),
            }
            catalog.gateways.extend(&list.gateways);
            if let Some(warning) = list.warning() {
                catalog.warnings.push(warning);
                catalog.incomplete.push(list.listing);
            }
        }

        let settings = &connection.channel.state.settings;
        connection.list_source(&self.share).before_work(charge.amount()).await;
        let mut catalog = catalog.without_credentials(&settings.hider);
        let mut size = catalog.capabilities.size_hint();
        size += catalog.instructions.as_ref().map_or(0, String::len);
        if let Some(previous) = previous {
            for listing in kept_listings {
                catalog.copy_list(listing, &previous);
                let entries = previous.list(listing).iter();
                size += entries.map(|it| it.as_bytes().len() + BYTES_PER_ENTRY).sum::<usize>();
            }
        }
        charge.grow(size).map_err(|no_room| CallError::gateway(format!("there is {no_room}")))?;
        tracing::debug!(
            server = &*settings.server,
            tools = catalog.list(Listing::Tools).len(),
            prompts = catalog.list(Listing::Prompts).len(),
            resources = catalog.list(Listing::Resources).len(),
            templates = catalog.list(Listing::Templates).len(),
            incomplete_lists = catalog.incomplete.len(),
            "fetched the catalog"
        );
        Ok((catalog, charge))
    }
}

impl List {
    fn warning(&self) -> Option<String> {
        let method = self.listing.method();
        let method = method.as_str();
        match &self.last_fetch {
            LastFetch::Whole => None,
            LastFetch::Unanswered => Some(format!("{method} has not been answered yet")),
            LastFetch::Incomplete(error) => Some(format!("{method} is incomplete: {error}")),
            LastFetch::Failed(error) => Some(failure_of(self.listing, error).message),
        }
    }
}

/// Fails for what is not the fault of this one list.
fn check_usable(
    connection: &Connection,
    listing: Listing,
    fetched: &FetchedList,
) -> Result<(), CallError> {
    fetched.gateways.refuse_own("it gets its lists from this gateway")?;
    match &fetched.error {
        Some(error) if connection.is_closed() => Err(error.clone()),
        Some(error) if error.culprit == Culprit::Gateway => Err(failure_of(listing, error)),
        _ => Ok(()),
    }
}

fn failure_of(listing: Listing, error: &CallError) -> CallError {
    let message = format!("{} failed: {error}", listing.method().as_str());
    CallError { message, ..error.clone() }
}

/// A server that declares no list at all has more likely forgotten to, so it is asked for tools.
fn assumed_capabilities(declared: &Object) -> Object {
    let mut capabilities = declared.clone();
    if !Feature::ALL.iter().any(|feature| declared.has(feature.capability())) {
        capabilities.set("tools", Json::EMPTY_OBJECT);
    }
    capabilities
}
