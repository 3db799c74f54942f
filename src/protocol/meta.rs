//! What travels in `_meta`, and what a client says about itself.

use serde::{Deserialize, Serialize};

use super::{Json, Method, Object, Revision};

pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
pub const PROGRESS_TOKEN: &str = "progressToken";
/// What a client says to the gateway, and the gateway says anew to a server.
pub const HOP_BY_HOP: [&str; 6] = [
    VERSION,
    CAPABILITIES,
    CLIENT_INFO,
    LOG_LEVEL,
    PROGRESS_TOKEN,
    "io.modelcontextprotocol/related-task",
];

pub const MODERN_VERSION: Json = Json::literal(r#""2026-07-28""#);

macro_rules! implementation {
    () => {
        concat!(r#"{"name":"remora","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#)
    };
}

/// Remora, as `clientInfo` and as `serverInfo`.
pub const IMPLEMENTATION: Json = Json::literal(implementation!());
/// A result's `_meta` that holds nothing else.
pub const ONLY_SERVER_INFO: Json =
    Json::literal(concat!(r#"{"io.modelcontextprotocol/serverInfo":"#, implementation!(), "}"));
/// A modern request's `_meta` that holds nothing but what it must.
pub const LEAST: Json = Json::literal(concat!(
    r#"{"io.modelcontextprotocol/protocolVersion":"2026-07-28","#,
    r#""io.modelcontextprotocol/clientCapabilities":{},"#,
    r#""io.modelcontextprotocol/clientInfo":"#,
    implementation!(),
    "}"
));

/// Ordered by severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// The questions that a client can answer. One byte, so that it fits in a session id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Abilities(pub u8);

impl Abilities {
    pub const NONE: Self = Self(0);
    pub const SAMPLING: Self = Self(1);
    pub const SAMPLING_TOOLS: Self = Self(2);
    pub const SAMPLING_CONTEXT: Self = Self(4);
    pub const FORMS: Self = Self(8);
    pub const URLS: Self = Self(16);
    pub const ROOTS: Self = Self(32);
    pub const ALL: Self = Self(63);

    /// Each ability's capability, and its member there if it has one.
    const PLACES: [(Self, &str, Option<&str>); 6] = [
        (Self::SAMPLING, "sampling", None),
        (Self::SAMPLING_TOOLS, "sampling", Some("tools")),
        (Self::SAMPLING_CONTEXT, "sampling", Some("context")),
        (Self::FORMS, "elicitation", Some("form")),
        (Self::URLS, "elicitation", Some("url")),
        (Self::ROOTS, "roots", None),
    ];

    pub fn declared(capabilities: &Object, revision: Revision) -> Self {
        let mut found = Self::NONE;
        for (ability, name, member) in Self::PLACES {
            let Some(capability) = capabilities.object(name) else { continue };
            // An elicitation capability that names no mode means forms.
            let implied = ability == Self::FORMS && !capability.has("url");
            if implied || member.is_none_or(|member| capability.has(member)) {
                found.0 |= ability.0;
            }
        }
        found.within(revision)
    }

    /// Leaves out what `revision` has no words for.
    pub fn within(self, revision: Revision) -> Self {
        let newer = Self(Self::URLS.0 | Self::SAMPLING_TOOLS.0 | Self::SAMPLING_CONTEXT.0);
        match revision {
            Revision::V2024_11_05 | Revision::V2025_03_26 => {
                self.without(newer).without(Self::FORMS)
            }
            Revision::V2025_06_18 => self.without(newer),
            Revision::V2025_11_25 | Revision::V2026_07_28 => self,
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

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn to_json(self) -> Json {
        if self == Self::NONE {
            return Json::EMPTY_OBJECT;
        }
        let mut capabilities = Object::new();
        for (_, name, member) in Self::PLACES.into_iter().filter(|place| self.has(place.0)) {
            let mut capability = capabilities.object(name).unwrap_or_default();
            if let Some(member) = member {
                capability.set(member, Json::EMPTY_OBJECT);
            }
            capabilities.set(name, capability);
        }
        capabilities.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_meta_is_what_its_members_would_make() {
        let made = Object::new().with(VERSION, MODERN_VERSION);
        let made = made.with(CAPABILITIES, Abilities::NONE.to_json());
        assert_eq!(LEAST, made.with(CLIENT_INFO, IMPLEMENTATION).to_json());
    }
}
