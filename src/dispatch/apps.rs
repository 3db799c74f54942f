//! What MCP Apps ask of a call: finding the tool that a page means, and fitting a result to its client.

use super::call::Call;
use super::caller::Caller;
use crate::protocol::{Json, Listing, Method, Object, RpcError, apps, clip, text_block};
use crate::table::Scope;

impl Caller {
    /// The tool that a page means by its server's own name for it, whether or not the caller may use
    /// it. An error if they could use several of that name.
    pub(super) fn find_for_page(
        &self,
        listing: Listing,
        name: &str,
    ) -> Result<Option<usize>, RpcError> {
        if !self.has_apps || listing != Listing::Tools {
            return Ok(None);
        }
        let entries = &self.table.entries;
        let named = self.table.tools_for_pages(&self.principal, &self.scope, name);
        let named: Vec<_> =
            named.map(|tool| tool.filter(|&index| self.is_in_session(&entries[index]))).collect();
        if let [only] = named[..] {
            return Ok(only);
        }
        let usable = named.iter().flatten().filter(|&&index| self.principal.lists(index));
        let servers: Vec<_> = usable.map(|&index| &*entries[index].server).collect();
        if servers.len() < 2 {
            return Ok(None);
        }
        Err(RpcError::invalid_params(format!(
            "Several apps have a tool {:?}: {}. Connect the client to /mcp/SERVER for each",
            clip(name),
            servers.join(", ")
        )))
    }
}

impl Call<'_> {
    /// Whether a page may read its result: the tool belongs to an app, or is named as a page would
    /// name it. Where that is also its listed name, nothing tells a page's call from a model's.
    pub(super) fn is_for_page(&self) -> bool {
        if !self.caller.has_apps || self.request.method != Method::CallTool {
            return false;
        }
        self.entry().is_some_and(|entry| {
            entry.ui.belongs_to_app
                || (entry.ui.is_for_pages
                    && self.route.group.has_app_for(&self.caller.principal)
                    && *entry.upstream_name == *self.asked_for.name())
        })
    }
}

/// Gives the pages in a result the URIs by which the caller knows them.
pub fn rename_pages(call: &Call, result: &mut Object) {
    if matches!(call.caller.scope, Scope::Server(_)) {
        return;
    }
    let group = &call.route.group;
    let app = group.app.as_ref().filter(|app| app.has_qualified_pages());
    let is_read = call.request.method == Method::ReadResource;
    if app.is_none() && !is_read {
        return;
    }
    let asked = call.asked_for.name();
    let asked_own = apps::unqualify(&asked).map(|(_, own)| own);
    if app.is_none() && asked_own.is_none() {
        return;
    }
    apps::rename_in_result(result, &|uri| {
        if is_read && uri == asked_own.as_deref().unwrap_or(&asked) {
            return Some(asked.to_string());
        }
        apps::qualify(&group.name, uri).filter(|_| app.is_some_and(|app| app.is_qualified(uri)))
    });
}

/// A tool may give its page data and say nothing else. A client without Apps gets that as text.
pub fn add_text_for_model(call: &Call, result: &mut Object) {
    if !call.caller.has_apps
        && call.entry().is_some_and(|entry| entry.ui.belongs_to_app)
        && result.get("content").and_then(Json::items).is_none_or(|blocks| blocks.is_empty())
        && let Some(data) = result.get("structuredContent").filter(|data| !data.is_null())
    {
        result.set("content", Json::array([text_block(&data.to_string())]));
    }
}
