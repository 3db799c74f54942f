//! The extension MCP Apps, by which a tool names a *page* that the client shows with its result.

use super::{Json, Object};

pub const EXTENSION: &str = "io.modelcontextprotocol/ui";
/// The only kind of page that the specification defines.
const PAGE_TYPE: &str = "text/html;profile=mcp-app";
const SCHEME: &str = "ui://";
/// A server's name follows, and then the rest of its own URI.
const QUALIFIED: &str = "ui://remora/";
/// The members of `_meta` that name a page, beside `ui.resourceUri`: its older form, and ChatGPT's.
const FLAT_PAGE_KEYS: [&str; 2] = ["ui/resourceUri", "openai/outputTemplate"];
pub(super) const CLIENT_SETTINGS: &str = r#"{"mimeTypes":["text/html;profile=mcp-app"]}"#;

/// Whether a client that declares the extension with these settings can show a page. The
/// specification requires `mimeTypes`, but some clients leave it out.
pub(super) fn shows_pages(settings: &Object) -> bool {
    let Some(mut types) = settings.get("mimeTypes").and_then(Json::items) else { return true };
    types
        .any(|it| it.as_str().is_some_and(|it| it.replace(' ', "").eq_ignore_ascii_case(PAGE_TYPE)))
}

/// What a tool's definition says of its place in an app.
pub struct ToolUi {
    /// Their URIs. Only one, unless the keys that can name it disagree.
    pub pages: Vec<String>,
    pub is_for_models: bool,
    pub is_for_pages: bool,
    /// It names a page, or says that it is there for a page to call.
    pub belongs_to_app: bool,
}

impl Default for ToolUi {
    fn default() -> Self {
        Self { pages: Vec::new(), is_for_models: true, is_for_pages: true, belongs_to_app: false }
    }
}

impl ToolUi {
    pub fn of(definition: &Object) -> Self {
        definition.object("_meta").map_or_else(Self::default, |meta| Self::of_meta(&meta))
    }

    pub fn of_meta(meta: &Object) -> Self {
        let ui = meta.object("ui").unwrap_or_default();
        let named = FLAT_PAGE_KEYS.map(|key| meta.text(key)).into_iter();
        let named = named.chain([ui.text("resourceUri")]).flatten();
        let mut pages: Vec<_> = named.filter(|uri| is_page(uri)).map(String::from).collect();
        pages.sort_unstable();
        pages.dedup();
        let visibility: Option<Vec<String>> = ui.get("visibility").and_then(Json::read);
        let names = |audience| visibility.as_ref().map(|all| all.iter().any(|it| it == audience));
        Self {
            is_for_models: names("model").unwrap_or(true),
            is_for_pages: names("app").unwrap_or(true),
            belongs_to_app: !pages.is_empty() || names("app") == Some(true),
            pages,
        }
    }
}

pub fn is_page(uri: &str) -> bool {
    uri.starts_with(SCHEME)
}

/// A URI for a server's page that no other server's can have. `None` if `uri` is not a page's.
pub fn qualify(server: &str, uri: &str) -> Option<String> {
    Some(format!("{QUALIFIED}{server}/{}", uri.strip_prefix(SCHEME)?))
}

/// The server and its own URI. The reverse of [`qualify`].
pub fn unqualify(uri: &str) -> Option<(&str, String)> {
    let (server, rest) = uri.strip_prefix(QUALIFIED)?.split_once('/')?;
    Some((server, format!("{SCHEME}{rest}")))
}

/// Gives a page its new URI, or `None` to keep its own.
pub type Rename<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Renames the pages that the `_meta` of a tool or of a result names. Returns whether there was one.
pub fn rename_in_meta(holder: &mut Object, rename: Rename) -> bool {
    change_object(holder, "_meta", |meta| {
        let mut has_changed = change_object(meta, "ui", |ui| rename_at(ui, "resourceUri", rename));
        for key in FLAT_PAGE_KEYS {
            has_changed |= rename_at(meta, key, rename);
        }
        has_changed
    })
}

/// Renames the pages that a result is, embeds, links to or names.
pub fn rename_in_result(result: &mut Object, rename: Rename) {
    rename_in_meta(result, rename);
    for key in ["contents", "content"] {
        let blocks = result.get(key).filter(|blocks| !blocks.has_too_many_values());
        let Some(blocks) = blocks.and_then(Json::items) else { continue };
        let renamed = Json::array(blocks.map(|block| {
            let mut members = block.object().unwrap_or_default();
            let has_changed = rename_at(&mut members, "uri", rename)
                || change_object(&mut members, "resource", |it| rename_at(it, "uri", rename));
            if has_changed { members.into() } else { block }
        }));
        result.set(key, renamed);
    }
}

fn rename_at(holder: &mut Object, key: &'static str, rename: Rename) -> bool {
    let uri = holder.text(key).filter(|uri| is_page(uri));
    let Some(new_uri) = uri.and_then(|uri| rename(&uri)) else { return false };
    holder.set(key, new_uri.as_str());
    true
}

/// The object under `key` keeps its bytes, unless `change` says that it has changed it.
fn change_object(
    holder: &mut Object,
    key: &'static str,
    change: impl FnOnce(&mut Object) -> bool,
) -> bool {
    let Some(mut object) = holder.object(key) else { return false };
    let has_changed = change(&mut object);
    if has_changed {
        holder.set(key, object);
    }
    has_changed
}
