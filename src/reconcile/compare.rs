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
    new.len() == old.len()
        && new.iter().zip(old).all(|((new_id, new_source), (old_id, old_source))| {
            new_id == old_id && same_source(new_source, old_source)
        })
}

pub fn same_source(new: &CatalogSource, old: &CatalogSource) -> bool {
    same_upstream(new, old) && new.catalogs.version == old.catalogs.version
}

fn same_upstream(new: &CatalogSource, old: &CatalogSource) -> bool {
    new.upstream.as_ref().map(Arc::as_ptr) == old.upstream.as_ref().map(Arc::as_ptr)
}

/// Whether `new` takes back nothing of `old`: it is a first catalog, or confirms a stored one.
///
/// Only a look at all users could tell whether an old entry, drift or warning is still somebody's.
pub fn only_adds(new: &CatalogSource, old: &CatalogSource) -> bool {
    let keeps_catalog = match (&new.catalogs.shared, &old.catalogs.shared) {
        (_, None) => true,
        (None, Some(_)) => false,
        (Some(new), Some(old)) => {
            (&new.lists, &new.capabilities, &new.instructions)
                == (&old.lists, &old.capabilities, &old.instructions)
                && old.warnings.is_empty()
                && old.incomplete.is_empty()
        }
    };
    let has_one_catalog = new.catalogs.by_user.is_empty() && old.catalogs.by_user.is_empty();
    same_upstream(new, old) && has_one_catalog && keeps_catalog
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
