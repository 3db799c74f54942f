//! Fetching a whole catalog from a connected server.

use futures_util::future::join_all;

use super::lists::Catalog;
use crate::protocol::{CallError, Feature, Json, Listing, Object};
use crate::upstream::session::{Connection, FetchedList, fetch_list};

/// Fetches the lists concurrently. An incomplete list only adds a warning, unless the connection
/// has closed or not a single tool could be listed.
pub async fn fetch_catalog(connection: &Connection) -> Result<Catalog, CallError> {
    let mut catalog = Catalog {
        capabilities: assumed_capabilities(&connection.capabilities),
        instructions: connection.instructions.clone(),
        ..Catalog::default()
    };
    let mut listings = Listing::ALL.to_vec();
    listings.retain(|listing| catalog.capabilities.has(listing.feature().capability()));
    let fetches = listings.iter().map(|&listing| fetch_list(&connection.channel, listing));
    let lists = join_all(fetches).await;

    for (listing, FetchedList { entries, error }) in listings.into_iter().zip(lists) {
        if let Some(error) = error {
            if connection.is_closed() {
                return Err(error);
            }
            let method = listing.method();
            if listing == Listing::Tools && entries.is_empty() {
                let message = format!("{} failed: {error}", method.as_str());
                return Err(CallError { message, ..error });
            }
            catalog.warnings.push(format!("{} is incomplete: {error}", method.as_str()));
            catalog.incomplete.push(listing);
        }
        catalog.lists[listing as usize] = entries;
    }
    tracing::debug!(
        server = &*connection.channel.state.settings.server,
        tools = catalog.list(Listing::Tools).len(),
        prompts = catalog.list(Listing::Prompts).len(),
        resources = catalog.list(Listing::Resources).len(),
        templates = catalog.list(Listing::Templates).len(),
        incomplete_lists = catalog.warnings.len(),
        "fetched the catalog"
    );
    Ok(catalog.without_credentials(&connection.channel.state.settings.hider))
}

/// A server that declares no list at all has more likely forgotten to, so it is asked for tools.
fn assumed_capabilities(declared: &Object) -> Object {
    let mut capabilities = declared.clone();
    if !Feature::ALL.iter().any(|feature| declared.has(feature.capability())) {
        capabilities.set("tools", Json::EMPTY_OBJECT);
    }
    capabilities
}
