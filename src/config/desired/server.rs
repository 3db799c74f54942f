//! Upstream servers, and which of their tools are offered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::fingerprint::fingerprint;
use super::http::HttpOptions;
use super::launch::Launch;
use super::overrides::Overrides;
use super::per_user::Personalize;
use super::personal::{PersonalCredentials, UserValues};
use super::places::UnknownArguments;
use super::resolved::Resolved;
use super::result_size::ResultSize;
use crate::config::document::DocumentFiles;
use crate::config::entry::Entry;
use crate::config::lock::Pin;
use crate::policy::{
    Alias, HttpOperation, Pattern, PatternList, Place, SubjectKind, normalize_uri,
    unmatched_selectors,
};
use crate::protocol::apps;
use crate::secret::Secret;

/// Only a change to `kind` restarts a server.
pub struct Server {
    pub name: String,
    pub display_name: Option<String>,
    pub place: Place,
    pub entry: Entry,
    /// What its tools and prompts start with at `/mcp`.
    pub prefix: String,
    /// The names in `expose`. `None` exposes everything.
    pub expose: Option<PatternList>,
    /// The names in `hide`.
    pub hide: PatternList,
    /// The `tag:`, `path:` and `method:` in `expose`.
    pub exposed_operations: PatternList,
    /// The same in `hide`.
    pub hidden_operations: PatternList,
    /// The URIs in `hide`, as loose patterns.
    pub hidden_uris: PatternList,
    pub overrides: Overrides,
    /// The own name of each tool that `overrides` renames, by its new name.
    pub renamed: BTreeMap<String, String>,
    /// Replaces the server's own.
    pub instructions: Option<String>,
    /// Replaces `limits.call_timeout`.
    pub timeout: Option<Duration>,
    /// Replaces `limits.result_size`.
    pub result_size: Option<ResultSize>,
    /// Only for an OpenAPI server.
    pub unknown_arguments: UnknownArguments,
    pub kind: ServerKind,
    /// What the lockfile holds for it. `kind` already has the pinned image.
    pub pin: Option<Arc<Pin>>,
}

/// Where a server's tools come from.
pub enum ServerKind {
    /// An MCP server, which Remora starts or connects to.
    Mcp(Resolved<Launch>),
    /// An OpenAPI document, whose operations Remora serves as declared tools.
    OpenApi(Resolved<OpenApi>),
}

impl Server {
    /// `None` unless it is an MCP server.
    pub fn launch(&self) -> Option<&Resolved<Launch>> {
        match &self.kind {
            ServerKind::Mcp(launch) => Some(launch),
            ServerKind::OpenApi(_) => None,
        }
    }

    /// Why nobody can use it: it is switched off, or a secret is missing.
    pub fn disabled_reason(&self) -> Option<&str> {
        match &self.kind {
            ServerKind::Mcp(launch) => launch.disabled_reason(),
            ServerKind::OpenApi(api) => api.disabled_reason(),
        }
    }

    /// Whether it needs each user's own credential.
    pub fn is_per_user(&self) -> bool {
        self.personal_credentials().is_some()
    }

    pub fn personal_credentials(&self) -> Option<&Arc<PersonalCredentials>> {
        match &self.kind {
            ServerKind::Mcp(launch) => Some(launch.per_user()?.credentials()),
            ServerKind::OpenApi(api) => Some(api.per_user()?.credentials()),
        }
    }

    /// Whether it needs a credential of the user's own, which they do not have.
    pub fn lacks_credential(&self, user: Option<&str>) -> bool {
        match &self.kind {
            ServerKind::Mcp(launch) => launch.lacks_credential(user),
            ServerKind::OpenApi(api) => api.lacks_credential(user),
        }
    }

    /// Whether `expose` or `hide` has a `tag:`, `path:` or `method:`.
    pub fn selects_operations(&self) -> bool {
        !self.exposed_operations.is_empty() || !self.hidden_operations.is_empty()
    }

    /// Whether `expose` and `hide` let this tool through. `tool` is the upstream's own name.
    pub fn exposes(&self, tool: &str, operation: Option<&HttpOperation>) -> bool {
        !self.hides_among(SubjectKind::Tool, tool, operation, &|_| true)
    }

    /// A warning for each `tag:`, `path:` and `method:` that matches none of `operations`.
    pub fn selector_warnings(&self, operations: &[&HttpOperation]) -> Vec<String> {
        let mut warnings = Vec::new();
        // The document has not been read or has no tools, which has a warning of its own.
        if operations.is_empty() {
            return warnings;
        }
        for (key, selectors) in
            [("expose", &self.exposed_operations), ("hide", &self.hidden_operations)]
        {
            for position in unmatched_selectors(selectors, operations.iter().copied()) {
                let text = selectors[position].as_str();
                warnings
                    .push(format!("`{key}` names {text:?}, which matches nothing that it offers"));
            }
        }
        warnings
    }

    pub fn locked_operation(&self, tool: &str) -> Option<&HttpOperation> {
        self.pin.as_ref()?.operations.get(tool)
    }

    /// `expose` only applies to tools, by their own names. `hide` holds under every name, and also
    /// takes `prompt:NAME` and `resource:URI`.
    ///
    /// This is the answer without the server's list. [`Server::hides_among`] has it.
    pub fn hides(&self, kind: SubjectKind, name: &str) -> bool {
        self.hides_among(kind, name, self.locked_operation(name), &|_| true)
    }

    /// `has_tool` says whether the server lists a tool of some own name. It is only asked about
    /// the new name of a renamed tool, and only if the server is not locked.
    ///
    /// A tool whose `operation` is not known passes `tag:`, `path:` and `method:`. That only happens
    /// offline.
    pub fn hides_among(
        &self,
        kind: SubjectKind,
        name: &str,
        operation: Option<&HttpOperation>,
        has_tool: &dyn Fn(&str) -> bool,
    ) -> bool {
        if kind == SubjectKind::Tool && !self.passes_expose(name, operation) {
            return true;
        }
        if operation.is_some_and(|operation| operation.is_selected_by(&self.hidden_operations)) {
            return true;
        }
        if self.hide.is_empty() {
            return false;
        }
        if kind == SubjectKind::Resource {
            let uri = normalize_uri(name);
            let qualified = apps::qualify(&self.name, &uri);
            return qualified.iter().chain([&uri]).any(|uri| self.hidden_uris.may_name(uri));
        }
        let listed = self.listed_name(kind, name);
        let own_spellings = self.spellings(name);
        let new_spellings = (listed != name).then(|| self.spellings(listed));
        let has_namesake = || match &self.pin {
            Some(pin) => pin.tools.contains_key(listed),
            None => has_tool(listed),
        };
        let spellings = own_spellings.iter().chain(new_spellings.iter().flatten());
        let candidates =
            self.hide.candidates(spellings.map(|alias| format!("{}{}", kind.prefix(), alias.name)));
        let patterns =
            candidates.iter().filter_map(|pattern| pattern.as_str().strip_prefix(kind.prefix()));
        patterns.map(Pattern::new).any(|pattern| {
            let is_matched = |alias: &Alias| alias.is_matched_by(&pattern);
            // Hiding the tool that had the name makes way for the renamed one.
            let means_namesake = || pattern.matches(listed) && has_namesake();
            own_spellings.iter().any(is_matched)
                || (new_spellings.iter().flatten().any(is_matched) && !means_namesake())
        })
    }

    fn passes_expose(&self, tool: &str, operation: Option<&HttpOperation>) -> bool {
        let Some(names) = &self.expose else { return true };
        names.matches(tool)
            || match operation {
                Some(operation) => operation.is_selected_by(&self.exposed_operations),
                None => !self.exposed_operations.is_empty(),
            }
    }
}

/// An API that is described by an OpenAPI document.
#[derive(Clone, Hash)]
pub struct OpenApi {
    pub spec: Spec,
    /// Replaces the document's own `servers`.
    pub base_url: Option<Secret>,
    pub http: Arc<HttpOptions>,
}

impl OpenApi {
    /// Covers every field, secrets included.
    pub fn fingerprint(&self) -> [u8; 32] {
        fingerprint(self)
    }
}

impl Personalize for OpenApi {
    fn http(&self) -> &Arc<HttpOptions> {
        &self.http
    }

    fn filled(&self, _: &UserValues, http: Arc<HttpOptions>) -> Self {
        Self { http, ..self.clone() }
    }
}

/// Where an OpenAPI document comes from.
#[derive(Clone, Hash)]
pub enum Spec {
    /// The contents of a local file, and of those that it refers to.
    Files(Arc<DocumentFiles>),
    Url(Secret),
}
