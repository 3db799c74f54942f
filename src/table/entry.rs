//! One tool, prompt, resource or template, shaped as the files ask.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest::{SHA256, digest};

use crate::backend::{DeclaredTool, hints};
use crate::config::{Override, Server};
use crate::policy::{Kind, Pattern, Subject, normalize_uri};
use crate::protocol::headers::Mirrors;
use crate::protocol::{Json, Listing, Object, translate};
use crate::util::hex;

/// The longest name that every well-known client takes.
const MAX_NAME: usize = 64;

pub struct Entry {
    pub listing: Listing,
    pub server: Arc<str>,
    /// The user with whose own credential or process it was discovered.
    pub owner: Option<Arc<str>>,
    /// What the upstream calls it.
    pub original: Arc<str>,
    pub original_json: Json,
    /// What it is called at `/mcp/{server}`.
    pub name: Arc<str>,
    /// What it is called at `/mcp`. `None` if that name was taken.
    pub merged: Option<Arc<str>>,
    /// As it is listed at `/mcp/{server}`.
    pub definition: Json,
    pub read_only: bool,
    pub fixed_args: Object,
    pub mirrors: Mirrors,
    /// `None` for what an upstream serves.
    pub declared: Option<Arc<DeclaredTool>>,
    /// What rules know it by.
    ruled_as: Arc<str>,
    /// For a template, the URIs that it stands for.
    expansions: Option<Pattern>,
    differs_for_legacy: bool,
    merged_definition: OnceLock<Json>,
    digest: OnceLock<u64>,
}

impl Entry {
    /// `Ok(None)` if `expose` or `hide` leaves it out, and an error if no client could use it.
    pub fn shape(
        listing: Listing,
        group: &Arc<str>,
        server: Option<&Server>,
        mut definition: Object,
    ) -> Result<Option<Self>, String> {
        let original: Arc<str> = definition.text(listing.key()).unwrap_or_default().into();
        if server.is_some_and(|server| server.hides(kind_of(listing), &original)) {
            return Ok(None);
        }
        let changes = server.and_then(|server| server.overrides.get(&*original));
        let changes = changes.filter(|_| listing == Listing::Tools);
        let mut mirrors = Mirrors::default();
        if listing == Listing::Tools {
            let schema = definition.get("inputSchema").cloned().unwrap_or(Json::NULL);
            mirrors = Mirrors::of(&schema)
                .map_err(|why| format!("tool {original:?} is withheld: {why}"))?;
            definition = tool(definition, changes);
        }
        let name =
            changes.and_then(|it| it.name.as_deref()).map_or_else(|| original.clone(), Arc::from);
        let (merged, ruled_as) = match (listing, server) {
            (Listing::Resources | Listing::Templates, _) => {
                (name.clone(), normalize_uri(&name).into())
            }
            (_, None) => (name.clone(), original.clone()),
            (_, Some(server)) => (portable(format!("{}{name}", server.prefix)), original.clone()),
        };
        Ok(Some(Self {
            listing,
            server: group.clone(),
            owner: None,
            expansions: (listing == Listing::Templates).then(|| expansions(&original)),
            original_json: Json::of(&original),
            original,
            name,
            merged: Some(merged),
            read_only: listing == Listing::Tools
                && definition.object("annotations").is_some_and(|it| it.is_true("readOnlyHint")),
            fixed_args: changes
                .and_then(|it| Json::of(&it.fixed_args).object().ok())
                .unwrap_or_default(),
            mirrors,
            declared: None,
            ruled_as,
            differs_for_legacy: listing == Listing::Tools
                && translate::legacy_tool(&definition).is_some(),
            definition: definition.into(),
            merged_definition: OnceLock::new(),
            digest: OnceLock::new(),
        }))
    }

    pub fn subject(&self) -> Subject<'_> {
        let kind = kind_of(self.listing);
        Subject { server: &self.server, kind, name: &self.ruled_as, read_only: self.read_only }
    }

    /// How much of `uri` a template spells out, if it stands for it.
    pub(super) fn fit(&self, uri: &str) -> Option<usize> {
        self.expansions.as_ref().filter(|it| it.matches(uri)).map(|it| it.as_str().len())
    }

    pub fn render(&self, is_merged: bool, is_modern: bool) -> Json {
        let definition = match &self.merged {
            Some(merged) if is_merged && *merged != self.name => {
                self.merged_definition.get_or_init(|| {
                    self.definition.object().unwrap_or_default().with("name", &**merged).into()
                })
            }
            _ => &self.definition,
        };
        let older = (self.differs_for_legacy && !is_modern)
            .then(|| translate::legacy_tool(&definition.object().ok()?));
        older.flatten().map_or_else(|| definition.clone(), Json::from)
    }

    pub(super) fn digest(&self) -> u64 {
        *self.digest.get_or_init(|| {
            let mut hasher = DefaultHasher::new();
            self.definition.hash(&mut hasher);
            hasher.finish()
        })
    }

    /// A keyword at the root of a tool's input schema that some clients refuse a whole chat for.
    pub(super) fn awkward_keyword(&self) -> Option<&'static str> {
        let schema = self.definition.object().ok()?.object("inputSchema")?;
        ["anyOf", "oneOf", "allOf"].into_iter().find(|keyword| schema.has(keyword))
    }
}

fn kind_of(listing: Listing) -> Kind {
    match listing {
        Listing::Tools => Kind::Tool,
        Listing::Prompts => Kind::Prompt,
        Listing::Resources | Listing::Templates => Kind::Resource,
    }
}

fn tool(mut definition: Object, changes: Option<&Override>) -> Object {
    // Tasks are not carried, so no tool may promise one.
    definition.remove("execution");
    let mut schema = definition.object("inputSchema").unwrap_or_default();
    let mut is_changed = !schema.has("type");
    if is_changed {
        schema.set("type", "object");
    }
    if let Some(changes) = changes {
        changes.name.iter().for_each(|name| definition.set("name", name.as_str()));
        changes.description.iter().for_each(|text| definition.set("description", text.as_str()));
        let annotations =
            hints(changes.annotations, definition.object("annotations").unwrap_or_default());
        if !annotations.is_empty() {
            definition.set("annotations", annotations);
        }
        for fixed in changes.fixed_args.keys() {
            remove_property(&mut schema, fixed);
            is_changed = true;
        }
    }
    if is_changed { definition.with("inputSchema", schema) } else { definition }
}

fn remove_property(schema: &mut Object, name: &str) {
    if let Some(mut properties) = schema.object("properties") {
        properties.remove(name);
        schema.set("properties", properties);
    }
    if let Some(mut required) = schema.get("required").and_then(Json::items) {
        required.retain(|other| other.as_str().as_deref() != Some(name));
        schema.set("required", Json::array(required));
    }
}

/// A name that every client takes. One that has to change ends in a digest, so it stays distinct.
fn portable(name: String) -> Arc<str> {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    if name.len() <= MAX_NAME && name.chars().all(is_safe) {
        return name.into();
    }
    let tag = hex(&digest(&SHA256, name.as_bytes()).as_ref()[..4]);
    let start = name.chars().map(|letter| if is_safe(letter) { letter } else { '_' });
    format!("{}_{tag}", start.take(MAX_NAME - tag.len() - 1).collect::<String>()).into()
}

fn expansions(template: &str) -> Pattern {
    let literals =
        template.split('{').map(|part| part.split_once('}').map_or(part, |(_, rest)| rest));
    Pattern::new(&literals.collect::<Vec<_>>().join("*"))
}
