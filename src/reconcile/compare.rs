//! Telling cheaply whether the servers and backends still offer what the table was compiled from.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::backend::{DeclaredTool, DeclaredTools};
use crate::table::{CatalogSource, UpstreamId};

/// Whether both name the same upstreams, with the same versions of their catalogs.
pub fn same_sources(
    new: &BTreeMap<UpstreamId, CatalogSource>,
    old: &BTreeMap<UpstreamId, CatalogSource>,
) -> bool {
    let upstream_address = |source: &CatalogSource| source.upstream.as_ref().map(Arc::as_ptr);
    new.len() == old.len()
        && new.iter().zip(old).all(|((new_id, new_source), (old_id, old_source))| {
            new_id == old_id
                && upstream_address(new_source) == upstream_address(old_source)
                && new_source.catalogs.version == old_source.catalogs.version
        })
}

/// Whether both have the same declared tools, and the same lists still to come.
pub fn same_tools(new: &DeclaredTools, old: &DeclaredTools) -> bool {
    tool_slots(new).eq(tool_slots(old))
}

/// One place in the lists of declared tools.
#[derive(PartialEq)]
enum ToolSlot {
    /// The backends keep a tool that has not changed, so its address identifies it.
    Tool(*const DeclaredTool),
    /// The rest of this list is still being fetched.
    Pending,
}

/// Everything in `declared` that a table depends on.
fn tool_slots(declared: &DeclaredTools) -> impl Iterator<Item = ToolSlot> {
    let api_lists = declared.apis.values().map(|api| (&api.tools, api.pending));
    api_lists.chain([(&declared.tools, declared.pending)]).flat_map(|(tools, is_pending)| {
        let slots = tools.iter().map(|tool| ToolSlot::Tool(Arc::as_ptr(tool)));
        slots.chain(is_pending.then_some(ToolSlot::Pending))
    })
}
