//! The keys of declared tools, their backends and a file's `defaults`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::argument::Argument;
use super::collection::{Dict, List};
use super::http::{AuthEntry, TlsEntry};
use super::ignore_warnings::WarningNames;
use super::key_rules::{allowed_keys_by_type, check_keys_apply};
use super::mapping::{HeaderEntry, MappingEntry};
use super::scalar::Choice;
use super::value::{Fixed, Setting, Template, value_of};
use crate::config::context::Load;
use crate::config::desired::{Annotations, BodyFormat, Output, ResultSize, UnknownArguments};
use crate::config::yaml::Text;

section! {
    /// A tool that Remora serves by calling an API.
    #[schemars(rename = "Tool")]
    ToolEntry, "a tool" {
        /// What clients call it: up to 64 letters, digits, `_` and `-`.
        #[schemars(extend("pattern" = "^[A-Za-z0-9_-]{1,64}$"))]
        name: Text,
        /// Tells the model what the tool does and when to use it.
        description: Option<Text>,
        /// The group that it is served and ruled under. Default `tools`.
        server: Option<Text>,
        /// The arguments, by name. Without `input`, it takes those that its request has a place for.
        input: Option<Dict<Argument>>,
        /// What becomes of an argument that it does not take. Default `refuse`.
        unknown_arguments: Option<Fixed<UnknownArguments>>,
        /// What the response becomes: `text` (the default), `json` (also structured content) or
        /// `image`.
        output: Option<Fixed<Output>>,
        /// A gjson path that picks from the response, such as `$.results.#.title`.
        select: Option<Text>,
        /// The most text in its result, or `unlimited`, instead of `limits.result_size`.
        result_size: Option<Setting<ResultSize>>,
        /// Hints for clients, and for rules that say `read_only`.
        annotations: Option<AnnotationsEntry>,
        /// The API call behind the tool.
        backend: BackendEntry,
        /// The warnings about it to accept, by name.
        #[allow(dead_code, reason = "`read_section` applies it")]
        ignore_warnings: Option<WarningNames>,
    }
}

section! {
    /// What a tool does to the world.
    #[schemars(rename = "Annotations")]
    AnnotationsEntry, "`annotations`" {
        /// It changes nothing. A REST tool that uses GET is read-only unless this says otherwise.
        read_only: Option<Fixed<bool>>,
        /// It may destroy or overwrite something.
        destructive: Option<Fixed<bool>>,
        /// Calling it again with the same arguments has no further effect.
        idempotent: Option<Fixed<bool>>,
        /// It deals with things outside a closed system, such as the web.
        open_world: Option<Fixed<bool>>,
    }
}

impl AnnotationsEntry {
    pub fn values(&self) -> Annotations {
        Annotations {
            read_only: value_of(&self.read_only),
            destructive: value_of(&self.destructive),
            idempotent: value_of(&self.idempotent),
            open_world: value_of(&self.open_world),
        }
    }
}

section! {
    /// An API call. In a mapping, text that starts with `$.` is a gjson path over
    /// `{"input": arguments}`, `{$cel: EXPRESSION}` is computed, and anything else is a literal.
    #[schemars(rename = "Backend", extend("allOf" = allowed_keys_by_type(BackendType::keys)))]
    BackendEntry, "`backend`" {
        /// The kind of API. Needed unless the file's defaults give it.
        r#type: Option<Fixed<BackendType>>,
        /// For `rest` and `graphql`: the URL, or a path below the defaults' `base_url`. In a REST
        /// path, `{name}` is filled with that argument, or by a `$cel` of that name in `params`.
        url: Option<Template>,
        /// For `rest`: the HTTP method, in any letter case. Default GET.
        http_method: Option<Fixed<http::Method>>,
        /// For `rest`: a mapping of query fields to add. They beat arguments of the same name.
        params: Option<Dict<MappingEntry>>,
        /// For `rest`: a mapping that builds the body. Default: the arguments not used in the path.
        body: Option<MappingEntry>,
        /// For `rest`: how the body is encoded. Default `json`.
        body_format: Option<Fixed<BodyFormat>>,
        /// For `rest`: how lists go into queries and forms. Default `repeat`.
        array_format: Option<Fixed<ArrayFormat>>,
        /// For `rest`: how booleans go into queries and forms. Default `word`.
        bool_format: Option<Fixed<BoolFormat>>,
        /// For `graphql`: the query or mutation.
        query: Option<Text>,
        /// For `graphql`: a mapping that builds the variables. Default: the arguments.
        variables: Option<MappingEntry>,
        /// For `grpc`: `host:port`, or a full http(s) URL.
        address: Option<Template>,
        /// For `grpc`: the service's full name, such as `shop.v1.Orders`.
        service: Option<Text>,
        /// For `grpc`: the method's name.
        method: Option<Text>,
        /// For `grpc`: a mapping that builds the request. Default: the arguments.
        request_mapping: Option<MappingEntry>,
        /// For `grpc`: the wire protocol. Default `connect`.
        protocol: Option<Fixed<Protocol>>,
        /// For `protocol: grpc`: the .proto files that describe the service. Default: ask the
        /// server by reflection.
        proto: Option<List<Text>>,
        /// The credential to send.
        auth: Option<AuthEntry>,
        /// Headers to send. A value may be a `$.` path or `{$cel: EXPRESSION}`.
        headers: Option<Dict<HeaderEntry>>,
        /// Certificates for HTTPS.
        tls: Option<TlsEntry>,
        /// How long a call may take. Default `60s`.
        timeout: Option<Setting<Duration>>,
    }
}

impl BackendEntry {
    /// Reports the keys that `kind` does not take. The type may come from the file's defaults.
    pub fn check_keys(&self, load: &mut Load, kind: BackendType) {
        let what = format!("`type: {}`", kind.name());
        check_keys_apply::<Self>(load, &self.node, &kind.keys(), &what);
    }
}

section! {
    /// What the tools of this file have unless they say otherwise.
    Defaults, "`defaults`" {
        /// The group that they are served and ruled under.
        server: Option<Text>,
        /// What the names of that group's tools start with at `/mcp`. Default: nothing.
        prefix: Option<Text>,
        /// What their responses become.
        output: Option<Fixed<Output>>,
        /// What their backends have in common.
        backend: Option<BackendDefaults>,
    }
}

section! {
    /// What the backends of this file have unless they say otherwise.
    BackendDefaults, "`defaults.backend`" {
        /// The kind of API.
        r#type: Option<Fixed<BackendType>>,
        /// What goes before each `url` that is only a path.
        base_url: Option<Template>,
        /// For `grpc`: `host:port`, or a full http(s) URL.
        address: Option<Template>,
        /// For `grpc`: the service's full name.
        service: Option<Text>,
        /// The credential to send. A tool's own `auth` replaces it whole.
        auth: Option<AuthEntry>,
        /// Headers to send. A tool's own are added, and win where the name is the same.
        headers: Option<Dict<HeaderEntry>>,
        /// Certificates for HTTPS. A tool's own `tls` replaces it whole.
        tls: Option<TlsEntry>,
        /// How long a call may take.
        timeout: Option<Setting<Duration>>,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BackendType {
    /// Any HTTP API.
    Rest,
    /// A GraphQL endpoint.
    Graphql,
    /// ConnectRPC with JSON, or gRPC with `protocol: grpc`.
    Grpc,
}

impl BackendType {
    /// The keys that it takes.
    fn keys(self) -> Vec<&'static str> {
        let own: &[&str] = match self {
            Self::Rest => &[
                "url",
                "http_method",
                "params",
                "body",
                "body_format",
                "array_format",
                "bool_format",
            ],
            Self::Graphql => &["url", "query", "variables"],
            Self::Grpc => &["address", "service", "method", "request_mapping", "protocol", "proto"],
        };
        [&["type", "auth", "headers", "tls", "timeout"], own].concat()
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// ConnectRPC with JSON.
    Connect,
    /// gRPC over HTTP/2.
    Grpc,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ArrayFormat {
    /// `tag=a&tag=b`.
    Repeat,
    /// `tag=a,b`.
    Comma,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BoolFormat {
    /// `true` and `false`.
    Word,
    /// `1` and `0`.
    Int,
}

impl Choice for BackendType {}
impl Choice for Protocol {}
impl Choice for ArrayFormat {}
impl Choice for BoolFormat {}
impl Choice for BodyFormat {}
impl Choice for Output {}
impl Choice for UnknownArguments {}
