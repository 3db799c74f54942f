//! Fetching a server's tools. One that has an app is asked again, as a client without MCP Apps.

use parking_lot::Mutex;

use super::variants::{has_app, merge};
use crate::capacity::Share;
use crate::protocol::{Json, Listing};
use crate::upstream::session::{Connection, FetchedList, ListSource, TwinUse, fetch_list};

/// For one connection.
#[derive(Default)]
pub struct ToolsFetcher {
    last: Mutex<Option<LastLists>>,
}

/// Those of the last fetch that found an app. Their bytes are mostly the catalog's own.
struct LastLists {
    with_apps: Vec<Json>,
    merged: Vec<Json>,
}

impl ToolsFetcher {
    pub fn has_seen_app(&self) -> bool {
        self.last.lock().is_some()
    }

    pub async fn fetch(&self, connection: &Connection, share: &Share) -> FetchedList {
        let source = connection.list_source(share);
        let mut tools = fetch_list(source, Listing::Tools).await;
        source.before_work(tools.charge.amount()).await;
        if !has_app(&tools.entries) {
            return tools;
        }
        let same_as_last = match &*self.last.lock() {
            Some(last) if last.with_apps == tools.entries => Some(last.merged.clone()),
            _ => None,
        };
        // A twin is not started again only to list what it has listed before.
        let twin_use = if same_as_last.is_some() { TwinUse::ListIfOpen } else { TwinUse::List };
        let without_apps = if connection.revision().is_modern() {
            Some(fetch_list(ListSource { declares_apps: false, ..source }, Listing::Tools).await)
        } else if let Some(twin) = connection.twin(twin_use).await {
            Some(fetch_list(twin.list_source(share), Listing::Tools).await)
        } else {
            None
        };
        let merged = match without_apps {
            Some(mut other) if other.error.is_none() => {
                source.before_work(tools.charge.amount() + other.charge.amount()).await;
                tools.charge.absorb(&mut other.charge);
                merge(&tools.entries, &other.entries)
            }
            Some(other) => {
                // Half a list would take tools away from those clients.
                tools.error = tools.error.or(other.error);
                tools.is_interrupted |= other.is_interrupted;
                same_as_last.unwrap_or_else(|| tools.entries.clone())
            }
            None => same_as_last.unwrap_or_else(|| tools.entries.clone()),
        };
        let with_apps = std::mem::replace(&mut tools.entries, merged.clone());
        *self.last.lock() = Some(LastLists { with_apps, merged });
        tools
    }
}
