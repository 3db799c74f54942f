//! The extension MCP Apps, by which a tool names a *page* that the client shows with its result.

use super::{Json, Object};

pub const EXTENSION: &str = "io.modelcontextprotocol/ui";
/// The only kind of page that the specification defines.
const PAGE_TYPE: &str = "text/html;profile=mcp-app";
pub(super) const CLIENT_SETTINGS: &str = r#"{"mimeTypes":["text/html;profile=mcp-app"]}"#;

/// Whether a client that declares the extension with these settings can show a page. The
/// specification requires `mimeTypes`, but some clients leave it out.
pub(super) fn shows_pages(settings: &Object) -> bool {
    let Some(mut types) = settings.get("mimeTypes").and_then(Json::items) else { return true };
    types
        .any(|it| it.as_str().is_some_and(|it| it.replace(' ', "").eq_ignore_ascii_case(PAGE_TYPE)))
}
