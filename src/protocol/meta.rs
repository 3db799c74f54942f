//! The keys of `_meta`, and ready-made values that spare a call from building them.

use super::Json;

pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
pub const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
pub const PROGRESS_TOKEN: &str = "progressToken";
/// The keys that describe one hop. A client's values are not forwarded: the gateway sends a server
/// its own.
pub const HOP_BY_HOP: [&str; 6] =
    [VERSION, CAPABILITIES, CLIENT_INFO, LOG_LEVEL, PROGRESS_TOKEN, RELATED_TASK];

/// The value of [`VERSION`] in a modern request.
pub const MODERN_VERSION: Json = Json::literal(r#""2026-07-28""#);

/// A macro, because `concat!` takes no constants.
macro_rules! implementation {
    () => {
        concat!(r#"{"name":"remora","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#)
    };
}

/// Remora, as `clientInfo` and as `serverInfo`.
pub const IMPLEMENTATION: Json = Json::literal(implementation!());
/// A result's `_meta` that holds only [`SERVER_INFO`].
pub const ONLY_SERVER_INFO: Json =
    Json::literal(concat!(r#"{"io.modelcontextprotocol/serverInfo":"#, implementation!(), "}"));
/// A modern request's `_meta` that holds only the required keys.
pub const ONLY_REQUIRED_KEYS: Json = Json::literal(concat!(
    r#"{"io.modelcontextprotocol/protocolVersion":"2026-07-28","#,
    r#""io.modelcontextprotocol/clientCapabilities":{},"#,
    r#""io.modelcontextprotocol/clientInfo":"#,
    implementation!(),
    "}"
));

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Abilities, Object};

    #[test]
    fn the_ready_made_request_meta_equals_one_built_from_its_members() {
        let made = Object::new().with(VERSION, MODERN_VERSION);
        let made = made.with(CAPABILITIES, Abilities::NONE.to_json());
        assert_eq!(ONLY_REQUIRED_KEYS, made.with(CLIENT_INFO, IMPLEMENTATION).to_json());
    }
}
