//! The client capabilities that matter to a gateway: which questions a client can answer, and which
//! extensions it has.
//!
//! A question is a server's request for elicitation, sampling or roots.

use super::{Json, Method, Object, Revision, apps, tasks};

/// A set of client capabilities, as bit flags. The byte is stored in session ids, so no bit may
/// change its meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities(pub u8);

/// Where a client declares one ability in its `capabilities`.
struct Declaration {
    ability: Abilities,
    key: &'static str,
    /// The member of the object under `key`. `None` if that object is enough.
    member: Option<&'static str>,
}

const DECLARATIONS: [Declaration; 6] = [
    Declaration { ability: Abilities::SAMPLING, key: "sampling", member: None },
    Declaration { ability: Abilities::SAMPLING_TOOLS, key: "sampling", member: Some("tools") },
    Declaration { ability: Abilities::SAMPLING_CONTEXT, key: "sampling", member: Some("context") },
    Declaration { ability: Abilities::FORMS, key: "elicitation", member: Some("form") },
    Declaration { ability: Abilities::URLS, key: "elicitation", member: Some("url") },
    Declaration { ability: Abilities::ROOTS, key: "roots", member: None },
];

/// An extension that Remora carries. Any other stays undeclared, in both directions.
struct Extension {
    ability: Abilities,
    /// Its key in `capabilities.extensions`.
    id: &'static str,
    /// Whether a client with these settings has what Remora would promise a server.
    accepts: fn(&Object) -> bool,
    /// What Remora declares to a server.
    settings: &'static str,
}

const EXTENSIONS: [Extension; 2] = [
    Extension {
        ability: Abilities::APPS,
        id: apps::EXTENSION,
        accepts: apps::shows_pages,
        settings: apps::CLIENT_SETTINGS,
    },
    Extension {
        ability: Abilities::TASKS,
        id: tasks::EXTENSION,
        accepts: |_| true,
        settings: "{}",
    },
];

impl Abilities {
    pub const NONE: Self = Self(0);
    pub const SAMPLING: Self = Self(1);
    pub const SAMPLING_TOOLS: Self = Self(2);
    pub const SAMPLING_CONTEXT: Self = Self(4);
    /// Elicitation in form mode.
    pub const FORMS: Self = Self(8);
    /// Elicitation in URL mode.
    pub const URLS: Self = Self(16);
    pub const ROOTS: Self = Self(32);
    /// Every kind of question.
    pub const QUESTIONS: Self = Self(63);
    /// The extension MCP Apps.
    pub const APPS: Self = Self(64);
    /// The extension Tasks.
    pub const TASKS: Self = Self(128);

    /// Reads the `capabilities` of a client that speaks `revision`.
    pub fn declared(capabilities: &Object, revision: Revision) -> Self {
        let mut found = Self::NONE;
        for Declaration { ability, key, member } in DECLARATIONS {
            let Some(capability) = capabilities.object(key) else { continue };
            // An elicitation capability that names no mode means forms.
            let is_implied = ability == Self::FORMS && !capability.has("url");
            if is_implied || member.is_none_or(|member| capability.has(member)) {
                found.0 |= ability.0;
            }
        }
        if let Some(extensions) = capabilities.object("extensions") {
            for Extension { ability, id, accepts, .. } in EXTENSIONS {
                if extensions.object(id).is_some_and(|settings| accepts(&settings)) {
                    found.0 |= ability.0;
                }
            }
        }
        found.within(revision)
    }

    /// Leaves out what does not exist in `revision`.
    pub fn within(self, revision: Revision) -> Self {
        if revision.is_modern() {
            return self;
        }
        let legacy = self.without(Self::TASKS);
        let since_2025_11_25 =
            Self(Self::URLS.0 | Self::SAMPLING_TOOLS.0 | Self::SAMPLING_CONTEXT.0);
        match revision {
            Revision::V2024_11_05 | Revision::V2025_03_26 => {
                legacy.without(since_2025_11_25).without(Self::FORMS)
            }
            Revision::V2025_06_18 => legacy.without(since_2025_11_25),
            Revision::V2025_11_25 | Revision::V2026_07_28 => legacy,
        }
    }

    /// What it takes to answer a question, or `None` if the method is not a question.
    pub fn needed_for(method: &Method, params: &Object) -> Option<Self> {
        Some(match method {
            Method::Elicit if params.text("mode").as_deref() == Some("url") => Self::URLS,
            Method::Elicit => Self::FORMS,
            Method::Sample if params.has("tools") => Self::SAMPLING_TOOLS,
            Method::Sample => Self::SAMPLING,
            Method::Roots => Self::ROOTS,
            _ => return None,
        })
    }

    /// Whether it has all of `other`.
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether it can answer any kind of question.
    pub fn takes_questions(self) -> bool {
        self.0 & Self::QUESTIONS.0 != 0
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The `capabilities` that declare these abilities.
    pub fn to_json(self) -> Json {
        if self == Self::NONE {
            return Json::EMPTY_OBJECT;
        }
        let mut capabilities = Object::new();
        for Declaration { ability, key, member } in DECLARATIONS {
            if !self.has(ability) {
                continue;
            }
            let mut capability = capabilities.object(key).unwrap_or_default();
            if let Some(member) = member {
                capability.set(member, Json::EMPTY_OBJECT);
            }
            capabilities.set(key, capability);
        }
        let mut extensions = Object::new();
        for Extension { ability, id, settings, .. } in EXTENSIONS {
            if self.has(ability) {
                extensions.set(id, Json::literal(settings));
            }
        }
        if !extensions.is_empty() {
            capabilities.set("extensions", extensions);
        }
        capabilities.into()
    }
}
