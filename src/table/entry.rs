//! One tool, prompt, resource or template, as the files ask for it to be served.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use super::definition::listed_tool;
use super::owners::OwnerId;
use super::scope::Scope;
use super::view::ClientKind;
use crate::backend::{ArgumentContext, DeclaredTool, InputSchema};
use crate::config::{Offer, Override, ResultSize, Server, Tool};
use crate::policy::{Alias, Condition, Pattern, Subject, SubjectKind, fold_case, normalize_uri};
use crate::protocol::apps::{self, ToolUi};
use crate::protocol::headers::ParamHeaders;
use crate::protocol::{GjsonPath, Json, Listing, Object, tasks, translate};
use crate::secret::HIDDEN;
use crate::upstream::{Variant, repair};

pub struct Entry {
    pub listing: Listing,
    pub server: Arc<str>,
    /// Set if it was discovered with a user's own credential or process. Others whose lists are
    /// equal share it: ask `Group::is_own`.
    pub owner: Option<OwnerId>,
    /// What the upstream calls it.
    pub upstream_name: Arc<str>,
    /// The same as a JSON string, so that a call need not encode it.
    pub upstream_name_json: Json,
    /// What it is called at `/mcp/{server}`.
    pub name: Arc<str>,
    /// What it is called at `/mcp`. `None` if that name was taken.
    pub merged_name: Option<Arc<str>>,
    /// As it is listed at `/mcp/{server}`.
    pub definition: Json,
    pub read_only: bool,
    /// Its server, of 2025-11-25, runs it only as a task.
    pub requires_task: bool,
    /// The arguments that `overrides` sets on every call.
    pub fixed_args: Object,
    /// Those that a pattern of `overrides` would set, if the tool had them.
    pub fixed_elsewhere: Vec<String>,
    /// What `overrides` picks from a tool's result.
    pub select: Option<GjsonPath>,
    /// The cap on a tool's result.
    pub result_size: ResultSize,
    /// The arguments that are mirrored in `Mcp-Param-*` headers.
    pub param_headers: ParamHeaders,
    /// What serves it, unless an upstream does.
    pub declared: Option<Arc<DeclaredTool>>,
    /// The item of the files' `tools:` that it comes from.
    pub declaration: Option<Arc<Tool>>,
    /// An offline table has entries that are not on offer, to say why they are refused. So has any
    /// table for the hidden page of a tool.
    pub is_offered: bool,
    /// A tool's place in an MCP App.
    pub ui: ToolUi,
    /// Those of `ui.pages` that `/mcp` lists with the server's name in their URIs.
    pub(super) qualified_pages: Vec<String>,
    /// Whether clients with Apps are listed it. Nobody is listed a page that its server does not list.
    is_for_clients_with_apps: bool,
    is_for_other_clients: bool,
    /// What the latter get, if that is not `definition`.
    definition_without_apps: Option<Json>,
    /// What rules call it: `upstream_name`, and normalized if that is a URI.
    name_in_rules: Arc<str>,
    /// The other names under which a deny holds.
    pub aliases: Arc<[Alias]>,
    /// A tool's `inputSchema` as its server lists it, with the fixed arguments still in it.
    own_schema: Json,
    /// Made from `own_schema` when a condition first reads a call of a proxied tool.
    proxied_input: OnceLock<InputSchema>,
    /// For a template, the URIs that it stands for.
    uri_pattern: Option<Pattern>,
    /// Whether a legacy client needs a translation of `definition`.
    differs_for_legacy: bool,
    /// `definition` under the name at `/mcp`, made when it is first listed there.
    merged_definition: OnceLock<Json>,
    /// As it is listed at `/mcp/{server}`, and at `/mcp`.
    digests: OnceLock<(u64, u64)>,
}

impl Entry {
    /// An entry for a definition, with the `prefix` and `overrides` of `server` applied.
    /// `result_size` holds for a tool whose override has none.
    ///
    /// An error if no client could use it.
    pub(super) fn new(
        listing: Listing,
        group: &Arc<str>,
        server: Option<&Server>,
        mut definition: Object,
        result_size: ResultSize,
    ) -> Result<Self, String> {
        let variant = Variant::take_from(&mut definition);
        let upstream_name = definition.text(listing.key()).unwrap_or_default();
        // Rules could not tell what it is called. A resource's URI is looked up for each read.
        if listing != Listing::Resources && upstream_name.contains(HIDDEN) {
            return Err(format!(
                "{upstream_name:?} is withheld: its name holds a credential; change the credential"
            ));
        }
        let mut entry = Self::named(listing, group, &upstream_name);
        match listing {
            Listing::Tools => {
                entry.ui = ToolUi::of(&definition);
                let schema = definition.get("inputSchema").cloned().unwrap_or(Json::NULL);
                entry.param_headers = ParamHeaders::of(&schema)
                    .map_err(|why| format!("tool {:?} is withheld: {why}", entry.upstream_name))?;
                entry.result_size = result_size;
                let overrides =
                    server.and_then(|server| server.overrides.of(&upstream_name, Some(&schema)));
                entry.own_schema = schema;
                entry.requires_task = tasks::is_required_by(&definition);
                if let Some(overrides) = &overrides {
                    entry.apply(overrides);
                }
                let own = definition;
                definition = entry.listed_tool(own.clone(), overrides.as_deref(), true);
                let annotations = definition.object("annotations").unwrap_or_default();
                entry.read_only = annotations.is_true("readOnlyHint");
                entry.differs_for_legacy = translate::legacy_tool(&definition).is_some();
                if entry.ui.belongs_to_app && entry.has_cap() {
                    let capped = entry.listed_tool(own, overrides.as_deref(), false);
                    entry.definition_without_apps = Some(capped.into());
                }
                entry.set_variant(variant, overrides.as_deref());
            }
            Listing::Prompts => {}
            Listing::Resources => entry.name_in_rules = normalize_uri(&entry.upstream_name).into(),
            Listing::Templates => {
                entry.name_in_rules = normalize_uri(&entry.upstream_name).into();
                entry.uri_pattern = Some(Pattern::for_uri_template(&entry.upstream_name));
            }
        }
        if let Some(server) = server {
            entry.merged_name = Some(server.merged_name(kind_of(listing), &entry.upstream_name));
            entry.aliases = server.aliases(kind_of(listing), &entry.upstream_name);
        } else {
            entry.merged_name = Some(entry.name.clone());
        }
        entry.definition = definition.into();
        Ok(entry)
    }

    fn listed_tool(
        &self,
        mut definition: Object,
        overrides: Option<&Override>,
        has_apps: bool,
    ) -> Object {
        // A strict client refuses a result that does not fit this schema.
        if self.select.is_some() || self.is_capped_for(has_apps) {
            definition.remove("outputSchema");
        }
        listed_tool(definition, overrides)
    }

    /// Settles which clients are listed a tool. One without Apps would show it to its model.
    fn set_variant(&mut self, variant: Variant, overrides: Option<&Override>) {
        self.is_for_other_clients = self.ui.is_for_models;
        match variant {
            Variant::Everybody => {}
            Variant::OnlyWithApps => self.is_for_other_clients = false,
            Variant::OnlyWithoutApps => self.is_for_clients_with_apps = false,
            Variant::Replaced(other) => {
                let usable = repair(&other).map_or(Some(other), |repair| repair.definition);
                let Some(other) = usable.and_then(|other| other.object().ok()) else {
                    self.is_for_other_clients = false;
                    return;
                };
                self.is_for_other_clients = ToolUi::of(&other).is_for_models;
                let other =
                    self.listed_tool(other.with("name", &*self.upstream_name), overrides, false);
                self.differs_for_legacy |= translate::legacy_tool(&other).is_some();
                self.definition_without_apps = Some(other.into());
            }
        }
    }

    /// Makes it an entry that can be found, and is in nobody's list.
    pub(super) fn unlisted(self) -> Self {
        Self { is_for_clients_with_apps: false, is_for_other_clients: false, ..self }
    }

    /// Whether a client that may use it is listed it, by whether that has MCP Apps.
    pub fn is_listed_to(&self, has_apps: bool) -> bool {
        if has_apps { self.is_for_clients_with_apps } else { self.is_for_other_clients }
    }

    /// An entry for an offline table, with only what an access decision needs.
    pub(super) fn without_definition(
        offer: &Offer,
        group: &Arc<str>,
        server: Option<&Server>,
        input_schema: Option<&Json>,
    ) -> Self {
        let listing = match offer.kind {
            SubjectKind::Tool => Listing::Tools,
            SubjectKind::Prompt => Listing::Prompts,
            SubjectKind::Resource => Listing::Resources,
        };
        let mut entry = Self::named(listing, group, &offer.name);
        entry.aliases = offer.aliases.clone();
        entry.read_only = offer.read_only;
        entry.is_offered = !offer.hidden;
        entry.ui.pages.clone_from(&offer.pages);
        if listing == Listing::Tools
            && let Some(overrides) =
                server.and_then(|server| server.overrides.of(&offer.name, input_schema))
        {
            entry.apply(&overrides);
        }
        entry
    }

    fn named(listing: Listing, group: &Arc<str>, name: &str) -> Self {
        let name: Arc<str> = name.into();
        Self {
            listing,
            server: group.clone(),
            owner: None,
            upstream_name: name.clone(),
            upstream_name_json: Json::of(&name),
            name: name.clone(),
            merged_name: None,
            definition: Json::EMPTY_OBJECT,
            read_only: false,
            requires_task: false,
            fixed_args: Object::new(),
            fixed_elsewhere: Vec::new(),
            select: None,
            result_size: ResultSize::Unlimited,
            param_headers: ParamHeaders::default(),
            declared: None,
            declaration: None,
            is_offered: true,
            ui: ToolUi::default(),
            qualified_pages: Vec::new(),
            is_for_clients_with_apps: true,
            is_for_other_clients: true,
            definition_without_apps: None,
            name_in_rules: name,
            aliases: Arc::default(),
            own_schema: Json::NULL,
            proxied_input: OnceLock::new(),
            uri_pattern: None,
            differs_for_legacy: false,
            merged_definition: OnceLock::new(),
            digests: OnceLock::new(),
        }
    }

    fn apply(&mut self, overrides: &Override) {
        if let Some(name) = &overrides.name {
            self.name = name.as_str().into();
        }
        self.fixed_args = Json::of(&overrides.fixed_args).object().unwrap_or_default();
        self.fixed_elsewhere = overrides.fixed_elsewhere.clone();
        self.select = overrides.select.clone().flatten();
        self.result_size = overrides.result_size.unwrap_or(self.result_size);
    }

    pub fn has_cap(&self) -> bool {
        self.result_size != ResultSize::Unlimited
    }

    /// An app's page reads its tools' results, and could not ask for the rest of one.
    fn is_capped_for(&self, has_apps: bool) -> bool {
        self.has_cap() && !(has_apps && self.ui.belongs_to_app)
    }

    /// Whether a client is listed it with a cap, by whether that has MCP Apps.
    pub fn needs_reader(&self, has_apps: bool) -> bool {
        self.is_listed_to(has_apps) && self.is_capped_for(has_apps)
    }

    /// Whether it is one of the tools behind `/mcp/_search`.
    pub fn is_searchable(&self) -> bool {
        self.listing == Listing::Tools && self.merged_name.is_some() && self.is_for_other_clients
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject {
            server: &self.server,
            kind: kind_of(self.listing),
            name: &self.name_in_rules,
            aliases: &self.aliases,
            read_only: self.read_only,
        }
    }

    /// Sets the fixed arguments. The caller's own are dropped in any letter case, since a server
    /// may take `Owner` for `owner`.
    pub fn with_fixed_args(&self, mut arguments: Object) -> Object {
        let fixed: HashSet<_> = self.fixed_args.iter().map(|(name, _)| fold_case(name)).collect();
        arguments.retain(|name| !fixed.contains(&fold_case(name)));
        for (name, value) in self.fixed_args.iter() {
            arguments.insert(name, value.clone());
        }
        arguments
    }

    /// For preparing the arguments of a call that these conditions will be asked about.
    pub fn argument_context<'a>(&'a self, conditions: &'a [&'a Condition]) -> ArgumentContext<'a> {
        let (fixed, fixed_elsewhere) = (&self.fixed_args, &self.fixed_elsewhere);
        ArgumentContext { fixed, fixed_elsewhere, conditions, is_partial: false }
    }

    /// The schema that a call's arguments are fitted to. `None` where they pass as they are: for a
    /// prompt, and for a proxied tool unless a condition reads them.
    pub fn input(&self, is_conditional: bool) -> Option<&InputSchema> {
        match &self.declared {
            Some(tool) => Some(tool.input()),
            None if is_conditional && self.listing == Listing::Tools => Some(
                self.proxied_input.get_or_init(|| InputSchema::proxied(self.own_schema.clone())),
            ),
            None => None,
        }
    }

    /// The bytes of its definition as `/mcp` lists it.
    pub fn definition_size(&self) -> usize {
        self.render(&Scope::All, ClientKind::FULL).as_bytes().len()
    }

    /// What a route that lists it calls it.
    pub fn name_at(&self, scope: &Scope) -> &str {
        match &self.merged_name {
            Some(merged) if *scope == Scope::All => merged,
            _ => &self.name,
        }
    }

    /// Its definition as a route lists it.
    pub fn render(&self, scope: &Scope, client: ClientKind) -> Json {
        let is_changed = *scope == Scope::All
            && (*self.name_at(scope) != *self.name || !self.qualified_pages.is_empty());
        let definition = match &self.definition_without_apps {
            Some(other) if !client.has_apps && is_changed => self.merged(other),
            Some(other) if !client.has_apps => other.clone(),
            _ if is_changed => {
                self.merged_definition.get_or_init(|| self.merged(&self.definition)).clone()
            }
            _ => self.definition.clone(),
        };
        if self.differs_for_legacy
            && !client.is_modern
            && let Ok(modern) = definition.object()
            && let Some(legacy) = translate::legacy_tool(&modern)
        {
            return legacy.into();
        }
        definition
    }

    /// A definition with the name and the pages that it has at `/mcp`.
    fn merged(&self, definition: &Json) -> Json {
        let mut merged = definition.object().unwrap_or_default();
        merged.set(self.listing.key(), self.name_at(&Scope::All));
        if !self.qualified_pages.is_empty() {
            apps::rename_in_meta(&mut merged, &|uri| {
                let is_qualified = self.qualified_pages.iter().any(|page| page == uri);
                apps::qualify(&self.server, uri).filter(|_| is_qualified)
            });
        }
        merged.into()
    }

    /// If it is a template that matches `uri`, how specific it is: the length of its pattern.
    pub(super) fn template_match(&self, uri: &str) -> Option<usize> {
        let pattern = self.uri_pattern.as_ref()?;
        pattern.matches(uri).then_some(pattern.as_str().len())
    }

    /// A hash of its definition as a route lists it.
    pub(super) fn digest(&self, scope: &Scope, has_apps: bool) -> u64 {
        let digests_of = |definition: &Json| {
            let mut hasher = DefaultHasher::new();
            definition.hash(&mut hasher);
            let own = hasher.finish();
            (&self.merged_name, &self.qualified_pages).hash(&mut hasher);
            (own, hasher.finish())
        };
        let (own, merged) = match &self.definition_without_apps {
            Some(other) if !has_apps => digests_of(other),
            _ => *self.digests.get_or_init(|| digests_of(&self.definition)),
        };
        if *scope == Scope::All { merged } else { own }
    }
}

pub fn kind_of(listing: Listing) -> SubjectKind {
    match listing {
        Listing::Tools => SubjectKind::Tool,
        Listing::Prompts => SubjectKind::Prompt,
        Listing::Resources | Listing::Templates => SubjectKind::Resource,
    }
}
