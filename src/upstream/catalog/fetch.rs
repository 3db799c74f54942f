//! Fetching a whole catalog from a connected server.

use futures_util::future::join_all;

use super::lists::Catalog;
use crate::capacity::{Charge, Share};
use crate::protocol::{CallError, Culprit, Feature, Json, Listing, Object};
use crate::upstream::session::{Connection, FetchedList, fetch_list};

/// Fetches the lists concurrently, and charges the catalog to `share`. An incomplete list only adds
/// a warning, unless the connection has closed, there is no room or no tool could be listed.
pub async fn fetch_catalog(
    connection: &Connection,
    share: &Share,
) -> Result<(Catalog, Charge), CallError> {
    connection.gateways.refuse_own("it is this gateway itself")?;
    let instructions_size = connection.instructions.as_ref().map_or(0, String::len);
    let mut total_charge = share
        .charge(connection.capabilities.size_hint() + instructions_size)
        .map_err(|no_room| CallError::gateway(format!("there is {no_room}")))?;
    let mut catalog = Catalog {
        capabilities: assumed_capabilities(&connection.capabilities),
        instructions: connection.instructions.clone(),
        warnings: connection.warnings.clone(),
        ..Catalog::default()
    };
    let mut listings = Listing::ALL.to_vec();
    listings.retain(|listing| catalog.capabilities.has(listing.feature().capability()));
    let source = connection.list_source(share);
    let fetches = listings.iter().map(|&listing| fetch_list(source, listing));
    let lists = join_all(fetches).await;

    for (listing, list) in listings.into_iter().zip(lists) {
        let FetchedList { entries, mut charge, gateways, error } = list;
        gateways.refuse_own("it gets its lists from this gateway")?;
        catalog.gateways.extend(&gateways);
        total_charge.absorb(&mut charge);
        if let Some(error) = error {
            if connection.is_closed() {
                return Err(error);
            }
            let method = listing.method();
            if error.culprit == Culprit::Gateway
                || (listing == Listing::Tools && entries.is_empty())
            {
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
        incomplete_lists = catalog.incomplete.len(),
        "fetched the catalog"
    );
    source.before_work(total_charge.amount()).await;
    Ok((catalog.without_credentials(&connection.channel.state.settings.hider), total_charge))
}

/// A server that declares no list at all has more likely forgotten to, so it is asked for tools.
fn assumed_capabilities(declared: &Object) -> Object {
    let mut capabilities = declared.clone();
    if !Feature::ALL.iter().any(|feature| declared.has(feature.capability())) {
        capabilities.set("tools", Json::EMPTY_OBJECT);
    }
    capabilities
}
