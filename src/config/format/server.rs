//! The keys of a server, and which variant of server takes which.
//!
//! To add a key, add it to the table in `server_keys!`, and copy its value into a field of
//! `desired` in `build`. The reader, the schema, the check that the key applies and the fingerprint
//! all follow from that. `diagnostics::visibility` lists the keys whose value a fault may show, and
//! `entry::mask` those whose value is a secret.

use std::num::NonZeroU16;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::collection::{Dict, List};
use super::http::{AuthEntry, TlsEntry};
use super::ignore_warnings::WarningNames;
use super::key_rules::{allowed_keys_by_type, by_type, check_keys_apply, requires_one_of};
use super::scalar::{Choice, Memory};
use super::section::key_of;
use super::tool::AnnotationsEntry;
use super::value::{Any, Fixed, Setting, Template};
use crate::config::context::Load;
use crate::config::desired::{Isolation, Pull, ResultSize, UnknownArguments};
use crate::config::yaml::Text;

/// The keys that say where an image comes from. A server with one of them is a container.
pub const IMAGE_KEYS: [&str; 3] = ["image", "build", "package"];

/// Characters that only a shell would interpret, which a one-line command may not have.
pub const SHELL_CHARACTERS: [char; 8] = ['"', '\'', '\\', '|', '&', ';', '<', '>'];

/// What a server is, which its `type` and whether it has an image decide together.
#[derive(Clone, Copy, PartialEq)]
pub enum ServerVariant {
    Process,
    StdioContainer,
    HttpContainer,
    Remote,
    OpenApi,
}

/// Declares `ServerEntry` and `ServerVariant::keys` from one table, so that there cannot be a key
/// without the variants that take it.
macro_rules! server_keys {
    ($($($variant:ident)|+ => { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {
        section! {
            /// An MCP server to proxy, or an API to serve as one.
            #[schemars(rename = "Server", extend("allOf" = schemas_by_type()))]
            ServerEntry, "a server" {
                $($($(#[$meta])* $field: $type,)*)*
            }
        }

        impl ServerVariant {
            /// The keys that it takes.
            fn keys(self) -> Vec<&'static str> {
                let mut keys = Vec::new();
                $(if [$(Self::$variant),+].contains(&self) {
                    keys.extend([$(key_of(stringify!($field))),*]);
                })*
                keys
            }
        }
    };
}

server_keys! {
    Process | StdioContainer | HttpContainer | Remote | OpenApi => {
        /// Its name in URLs and rules: lowercase letters, digits and `-`.
        #[schemars(extend("pattern" = "^[a-z0-9][a-z0-9-]{0,63}$"))]
        name: Text,
        /// Its name for people.
        display_name: Option<Text>,
        /// How Remora reaches it.
        r#type: Fixed<ServerType>,
        /// Set to false to switch it off and keep its entry and its rules.
        enabled: Option<Setting<bool>>,
        /// What its tools and prompts start with at `/mcp`. Default `NAME__`; may be empty.
        prefix: Option<Text>,
        /// The tools to offer, with `*` as a wildcard. Default: all. For `openapi`, also `tag:NAME`,
        /// `path:PATH` and `method:METHOD`.
        expose: Option<List<Text>>,
        /// The tools to leave out, after `expose`. They can be neither listed nor called.
        /// `prompt:NAME` and `resource:URI` leave out the other kinds. For `openapi`, also `tag:NAME`,
        /// `path:PATH` and `method:METHOD`.
        hide: Option<List<Text>>,
        /// Changes to tools, by the server's own name for them or by a pattern with `*`. Patterns
        /// apply in order, and a tool's own name last.
        overrides: Option<Dict<OverrideEntry>>,
        /// What clients are told about it, instead of its own instructions. `""` drops those.
        instructions: Option<Text>,
        /// How long a call may take, instead of `limits.call_timeout`.
        timeout: Option<Setting<Duration>>,
        /// The most text in a result, or `unlimited`, instead of `limits.result_size`.
        result_size: Option<Setting<ResultSize>>,
        /// The warnings about it to accept, by name.
        #[allow(dead_code, reason = "`read_section` applies it")]
        ignore_warnings: Option<WarningNames>,
    }
    Process | StdioContainer | HttpContainer | Remote => {
        /// The MCP revision to speak with it. Default: find out.
        protocol_version: Option<Fixed<Revision>>,
        /// Whether it may ask clients for their roots. Default false.
        forward_roots: Option<Setting<bool>>,
        /// Who shares a process (stdio) or an upstream session (HTTP). Default `user`, or `shared`
        /// for a container on stdio that has a writable volume.
        isolation: Option<Fixed<Isolation>>,
        /// Stop it after this long without a call, and start it again at the next.
        idle_timeout: Option<Setting<Duration>>,
    }
    Process | StdioContainer | HttpContainer => {
        /// The program and its arguments. In a container they follow the image's entrypoint.
        command: Option<List<Template>>,
        /// The folder to run in. Default: this file's folder, or the image's own.
        working_dir: Option<Template>,
        /// Environment variables. A local process inherits only `PATH`, `HOME` and the like.
        env: Option<Dict<Template>>,
    }
    StdioContainer | HttpContainer => {
        /// The container image to run.
        image: Option<Template>,
        /// Build the image from a Dockerfile.
        build: Option<BuildEntry>,
        /// Build the image from a package: `npm:NAME@VERSION` or `pypi:NAME==VERSION`.
        package: Option<Template>,
        /// For `package`: the image to install it on.
        base_image: Option<Template>,
        /// For `package`: further packages or constraints to install beside it, such as `mcp<2`.
        with: Option<List<Template>>,
        /// When to pull the image. Default `missing`.
        pull: Option<Setting<Pull>>,
        /// Replaces the image's entrypoint.
        entrypoint: Option<List<Template>>,
        /// The Docker network to join, instead of `docker.network`.
        network: Option<Template>,
        /// All that it may reach: `HOST`, `*.DOMAIN` or an IP address, with `:PORT` or else on 80 and
        /// 443. `"*"` is any public host on any port, and `[]` is nothing.
        egress: Option<List<Template>>,
        /// Mounts, as `SOURCE:TARGET[:MODE]`. A source that starts with `.` is relative to this file.
        volumes: Option<List<Template>>,
        /// Names to resolve inside the container, as `HOST:ADDRESS`.
        extra_hosts: Option<List<Template>>,
        /// The user to run as inside the container.
        user: Option<Template>,
        /// The container's memory limit, such as `512m`.
        memory: Option<Setting<Memory>>,
        /// How many processors the container may use, such as `0.5`.
        cpus: Option<Setting<f64>>,
        /// Whether the container's root file system is read-only. Default false.
        read_only: Option<Setting<bool>>,
        /// Linux capabilities to give back. All are dropped by default.
        cap_add: Option<List<Text>>,
    }
    HttpContainer => {
        /// For an HTTP container: the port that it listens on.
        port: Option<Setting<NonZeroU16>>,
        /// For an HTTP container: the path of its MCP endpoint. Default `/mcp`.
        path: Option<Template>,
        /// For an HTTP container: a path that answers with success once it is ready.
        health_check: Option<Template>,
    }
    Remote | OpenApi => {
        /// The MCP endpoint. For `openapi`: the API's base URL, instead of the document's own.
        url: Option<Template>,
    }
    OpenApi => {
        /// For `openapi`: a file or a URL with a Swagger 2.0 or OpenAPI 3 document.
        spec: Option<Template>,
        /// For `openapi`: what becomes of an argument that an operation does not take. Default
        /// `refuse`.
        unknown_arguments: Option<Fixed<UnknownArguments>>,
    }
    HttpContainer | Remote | OpenApi => {
        /// The credential to send.
        auth: Option<AuthEntry>,
        /// Headers to send with every request.
        headers: Option<Dict<Template>>,
    }
    Remote | OpenApi => {
        /// Certificates for HTTPS.
        tls: Option<TlsEntry>,
    }
}

impl ServerEntry {
    pub fn variant(&self) -> ServerVariant {
        let has_image = IMAGE_KEYS.iter().any(|key| self.node.has(key));
        self.r#type.0.variant(has_image)
    }

    /// Reports the keys that its variant does not take.
    pub fn check_keys(&self, load: &mut Load) {
        let variant = self.variant();
        let what = match variant {
            ServerVariant::Process => "a local process, which this is without an `image`",
            ServerVariant::StdioContainer => "a container that speaks stdio",
            ServerVariant::HttpContainer => "a container that speaks HTTP",
            ServerVariant::Remote => "a server that is reached by `url`",
            ServerVariant::OpenApi => "`type: openapi`",
        };
        check_keys_apply::<Self>(load, &self.node, &variant.keys(), what);
    }

    /// Its `prefix`, or the default.
    pub fn prefix(&self) -> String {
        match &self.prefix {
            Some(prefix) => prefix.to_string(),
            None => format!("{}__", self.name),
        }
    }
}

section! {
    /// An image to build.
    #[schemars(rename = "Build")]
    BuildEntry, "`build`" {
        /// A folder, relative to this file, or a Git URL.
        context: Template,
        /// The Dockerfile's path within the context. Default `Dockerfile`.
        dockerfile: Option<Template>,
        /// Build arguments.
        args: Option<Dict<Template>>,
    }
}

section! {
    /// Changes to one of a server's tools.
    #[schemars(rename = "Override")]
    OverrideEntry, "an override" {
        /// A new name. Rules keep using the server's own. Not in a pattern.
        name: Option<Text>,
        /// A new description.
        description: Option<Text>,
        /// Hints that replace the server's own.
        annotations: Option<AnnotationsEntry>,
        /// Arguments that always have these values, and that callers do not see. A pattern sets
        /// each only for the tools that have it.
        fixed_args: Option<Dict<Any>>,
        /// A gjson path that picks from the result, such as `$.#.{id,title}`.
        select: Option<Text>,
        /// The most text in its result, or `unlimited`, instead of the server's `result_size`.
        result_size: Option<Setting<ResultSize>>,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServerType {
    /// A local process or a container that speaks over stdin and stdout.
    Stdio,
    /// A container that speaks HTTP, or a `url`.
    Http,
    /// A `url` that speaks Streamable HTTP or legacy SSE.
    Remote,
    /// A REST API with an OpenAPI document.
    Openapi,
}

impl ServerType {
    fn variant(self, has_image: bool) -> ServerVariant {
        match self {
            Self::Stdio if has_image => ServerVariant::StdioContainer,
            Self::Stdio => ServerVariant::Process,
            Self::Http if has_image => ServerVariant::HttpContainer,
            Self::Http | Self::Remote => ServerVariant::Remote,
            Self::Openapi => ServerVariant::OpenApi,
        }
    }

    /// The keys that it takes, with an image or without.
    fn keys(self) -> Vec<&'static str> {
        let mut keys = self.variant(true).keys();
        for key in self.variant(false).keys() {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        // The published schema lists `spec` last.
        keys.sort_by_key(|key| *key == "spec");
        keys
    }

    /// The keys of which it needs at least one.
    fn required_keys(self) -> &'static [&'static str] {
        match self {
            Self::Stdio => &["command", "image", "build", "package"],
            Self::Http => &["url", "image", "build", "package"],
            Self::Remote => &["url"],
            Self::Openapi => &["spec"],
        }
    }
}

fn schemas_by_type() -> Vec<Value> {
    let required = by_type(|kind: ServerType| requires_one_of(kind.required_keys()));
    [allowed_keys_by_type(ServerType::keys), required].concat()
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
pub enum Revision {
    #[serde(rename = "2024-11-05")]
    November2024,
    #[serde(rename = "2025-03-26")]
    March2025,
    #[serde(rename = "2025-06-18")]
    June2025,
    #[serde(rename = "2025-11-25")]
    November2025,
    #[serde(rename = "2026-07-28")]
    July2026,
}

impl Choice for ServerType {}
impl Choice for Revision {}
impl Choice for Isolation {}
impl Choice for Pull {}
