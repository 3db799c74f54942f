//! `search_tools`: ranking the caller's tools for a query, or browsing them without one.

use fixedbitset::FixedBitSet;

use super::arguments::SearchArguments;
use crate::capacity::Share;
use crate::dispatch::caller::Caller;
use crate::dispatch::failure::Failure;
use crate::dispatch::gateway::Gateway;
use crate::outbound::CallSlot;
use crate::protocol::{CallError, Json, Object, clip, text_result};
use crate::search::EmbeddedQuery;
use crate::table::{ClientKind, SEARCH_ENDPOINT, Scope};

/// Room for what an answer has beside its definitions.
const PAGE_FRAME_BYTES: usize = 64;

impl Gateway {
    pub(super) async fn search_tools(
        &self,
        caller: &mut Caller,
        arguments: &Object,
        memory: &Share,
    ) -> Result<Object, Failure> {
        self.count_call(&caller.principal).await?;
        let asked = SearchArguments::read(arguments)?;
        self.wait_for_lists(caller).await?;
        let found = if asked.query.is_empty() {
            browse(caller, &asked, memory).await?
        } else {
            self.best_matches(caller, &asked, memory).await?
        };
        Ok(text_result(&found.to_json().to_string()).with("structuredContent", found))
    }

    async fn best_matches(
        &self,
        caller: &mut Caller,
        asked: &SearchArguments,
        memory: &Share,
    ) -> Result<Object, Failure> {
        let embedded = self.embed_query(caller, &asked.query, memory).await;
        // The caller's rights may have changed while the endpoint was asked.
        caller.refresh(&self.table)?;
        memory.before_work(self.search.work(&caller.table, embedded.is_some())).await;
        let candidates = candidates(caller, asked.server.as_deref())?;
        let count = asked.offset.saturating_add(asked.limit);
        let best =
            self.search.rank(&caller.table, &candidates, &asked.query, embedded.as_ref(), count);
        let wanted = best.get(asked.offset..).unwrap_or_default();
        let page = page_of(caller, wanted.iter().copied(), memory).await?;
        let is_cut = page.len() < wanted.len();
        let next_offset = asked.offset + page.len();
        let mut found = Object::new().with("tools", Json::array(page));
        if is_cut {
            found.set("next_offset", next_offset as u64);
        }
        Ok(found)
    }

    /// `None` if the search has to do without.
    async fn embed_query(
        &self,
        caller: &Caller,
        query: &str,
        memory: &Share,
    ) -> Option<EmbeddedQuery> {
        let embedder = self.search.embedder(&caller.table).filter(|it| it.takes_queries())?;
        let holder = caller.principal.holder();
        let _slot = CallSlot::take(&self.capacity, holder, &SEARCH_ENDPOINT.into()).await.ok()?;
        embedder.embed_query(query, memory).await
    }
}

/// A page of one server's tools, in its own order. With no server, the names of all.
async fn browse(
    caller: &Caller,
    asked: &SearchArguments,
    memory: &Share,
) -> Result<Object, CallError> {
    let Some(server) = &asked.server else {
        let servers = Json::array(caller.findable_groups().map(|group| Json::of(&group.name)));
        return Ok(Object::new().with("tools", Json::array([])).with("servers", servers));
    };
    let tools = candidates(caller, Some(server))?;
    let page = page_of(caller, tools.ones().skip(asked.offset).take(asked.limit), memory).await?;
    let total = tools.count_ones(..);
    let next_offset = asked.offset + page.len();
    let mut found = Object::new().with("tools", Json::array(page)).with("total", total as u64);
    if next_offset < total {
        found.set("next_offset", next_offset as u64);
    }
    Ok(found)
}

/// The tools that the caller may find, on one server or on all.
fn candidates(caller: &Caller, server: Option<&str>) -> Result<FixedBitSet, CallError> {
    let mut candidates = FixedBitSet::with_capacity(caller.table.entries.len());
    for group in caller.table.groups.values() {
        if server.is_none_or(|server| *server == *group.name) {
            candidates.extend(caller.findable(group));
        }
    }
    // The same for a server that does not exist, and for one that the caller may not know of.
    if let Some(server) = server
        && candidates.is_clear()
    {
        return Err(CallError::bad_arguments(format!(
            "no server `{}` has tools; the servers are: {}",
            clip(server),
            caller.server_names_as_text()
        )));
    }
    Ok(candidates)
}

/// The definitions of as many of these entries as fit `limits.result_size`. The first is given
/// whatever its size, since part of a definition is of no use.
async fn page_of(
    caller: &Caller,
    indices: impl Iterator<Item = usize>,
    memory: &Share,
) -> Result<Vec<Json>, CallError> {
    let cap = caller.table.desired.settings.limits.result_size.max_bytes();
    let mut page = Vec::new();
    let mut size = PAGE_FRAME_BYTES;
    for index in indices {
        let entry = &caller.table.entries[index];
        memory.before_work(size + entry.definition.as_bytes().len()).await;
        let definition = entry.render(&Scope::All, ClientKind::MODEL);
        let larger_size = size + definition.as_bytes().len() + ",".len();
        if larger_size > cap && !page.is_empty() {
            break;
        }
        size = larger_size;
        page.push(definition);
    }
    // The answer has the page twice, as text and as `structuredContent`. This refuses one that would
    // not fit before it is made.
    memory.charge_piece(2 * size)?;
    Ok(page)
}
