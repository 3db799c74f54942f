//! The top level of the top file and of included files.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use bytesize::ByteSize;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::access::{LabelsEntry, RoleEntry, TestEntry, UserEntry};
use super::approvals::ApprovalsEntry;
use super::collection::{Dict, List};
use super::ignore_warnings::WarningNames;
use super::scalar::Choice;
use super::search::SearchEntry;
use super::section::Section;
use super::server::ServerEntry;
use super::shared_state::SharedStateEntry;
use super::sign_in::{OAuthServerSwitch, OidcEntry};
use super::tool::{Defaults, ToolEntry};
use super::value::{Fixed, Setting, Template};
use crate::config::desired::ResultSize;
use crate::config::yaml::Text;
use crate::secret::PublicKey;

section! {
    /// A file that the configuration includes.
    IncludedFile, "an included file", help misplaced_setting {
        /// Further files, patterns such as `./tools/*.yaml`, or folders, relative to this file.
        include: Option<List<Template>>,
        /// What the tools of this file have unless they say otherwise.
        defaults: Option<Defaults>,
        /// Tools that Remora serves by calling REST, GraphQL or gRPC APIs.
        tools: Option<List<ToolEntry>>,
        /// MCP servers to proxy, and OpenAPI documents to serve.
        servers: Option<List<ServerEntry>>,
        /// Rules that several users share.
        roles: Option<List<RoleEntry>>,
        /// Who may call the gateway.
        users: Option<List<UserEntry>>,
        /// Access decisions that `remora test` checks.
        tests: Option<List<TestEntry>>,
    }
}

impl IncludedFile {
    pub fn tools(&self) -> &[ToolEntry] {
        self.tools.as_deref().unwrap_or_default()
    }

    pub fn servers(&self) -> &[ServerEntry] {
        self.servers.as_deref().unwrap_or_default()
    }

    pub fn roles(&self) -> &[RoleEntry] {
        self.roles.as_deref().unwrap_or_default()
    }

    pub fn users(&self) -> &[UserEntry] {
        self.users.as_deref().unwrap_or_default()
    }

    pub fn tests(&self) -> &[TestEntry] {
        self.tests.as_deref().unwrap_or_default()
    }
}

fn misplaced_setting(key: &str) -> Option<&'static str> {
    let is_setting = TopFile::keys().any(|setting| setting == key);
    is_setting.then_some("it belongs in the top file")
}

section! {
    /// The top file of Remora's configuration.
    TopFile, "the top file", besides IncludedFile {
        /// How clients connect. Default `stdio`.
        transport: Option<Setting<TransportName>>,
        /// The address to serve HTTP on. Default `127.0.0.1:8090`.
        listen: Option<Setting<SocketAddr>>,
        /// The port to serve HTTP on, on loopback, instead of `listen`.
        sse_port: Option<Setting<NonZeroU16>>,
        /// Serve HTTPS, and no plain HTTP.
        tls: Option<ListenerTlsEntry>,
        /// The base of every URL that Remora hands out. Its host and origin are allowed.
        public_url: Option<Template>,
        /// The path of the Streamable HTTP endpoint. Default `/mcp`.
        http_path: Option<Template>,
        /// The origin at which legacy SSE clients are told to post. Default: a relative URL.
        sse_base_url: Option<Template>,
        /// The path before `/message` in what legacy SSE clients are told.
        sse_base_path: Option<Template>,
        /// Further values of the `Host` header to accept.
        allowed_hosts: Option<List<Template>>,
        /// Browser origins to accept, such as `https://app.example.com`.
        allowed_origins: Option<List<Template>>,
        /// Addresses or networks whose forwarding headers are believed.
        trusted_proxies: Option<List<Setting<IpNet>>>,
        /// The role of callers who send no key.
        anonymous: Option<Text>,
        /// What gives private data, gives untrusted text, or can carry data out.
        labels: Option<LabelsEntry>,
        /// Let clients connect with a URL alone: people sign in to Remora itself, by OAuth.
        oauth_server: Option<OAuthServerSwitch>,
        /// An identity provider that people sign in through, or whose tokens are accepted.
        oidc: Option<OidcEntry>,
        /// How calls that match an `ask` rule wait for a person.
        approvals: Option<ApprovalsEntry>,
        /// The Valkey or Redis through which replicas act as one gateway.
        shared_state: Option<SharedStateEntry>,
        /// The age public keys that `remora secret encrypt` encrypts for.
        recipients: Option<List<Fixed<PublicKey>>>,
        /// The admin API and the web console.
        admin: Option<AdminEntry>,
        /// The engine that runs containers.
        docker: Option<DockerEntry>,
        /// Traces and metrics.
        telemetry: Option<TelemetryEntry>,
        /// Remora's own log and the request log.
        log: Option<LogEntry>,
        /// Bounds on sizes, times and instances.
        limits: Option<LimitsEntry>,
        /// How tools are found at `/mcp/_search`.
        search: Option<SearchEntry>,
        /// The warnings to accept in all files, by name.
        ignore_warnings: Option<WarningNames>,
    }
}

section! {
    /// The listener's certificate. The files are watched, so a renewal needs no restart.
    #[schemars(rename = "ListenerTls")]
    ListenerTlsEntry, "`tls`" {
        /// A PEM file with the certificate, and then those of its issuers.
        cert_file: Template,
        /// A PEM file with its private key, not encrypted. It may be the same file.
        key_file: Template,
    }
}

section! {
    /// The admin API and the web console.
    #[schemars(rename = "Admin")]
    AdminEntry, "`admin`" {
        /// Refuse every change, so that the files are the only way to make one. Default false.
        read_only: Option<Setting<bool>>,
    }
}

section! {
    /// The engine that runs containers.
    #[schemars(rename = "Docker")]
    DockerEntry, "`docker`" {
        /// Where it listens, such as `unix:///run/docker.sock`. Default: `DOCKER_HOST`, then the
        /// usual socket.
        host: Option<Template>,
        /// The network that containers join.
        network: Option<Template>,
        /// An image of Remora that the engine has, for the helpers of containers with `egress`.
        /// Default: one that is made from the running program.
        helper_image: Option<Template>,
        /// Credentials for pulling images, by registry host.
        registries: Option<Dict<RegistryEntry>>,
    }
}

section! {
    /// A sign-in for an image registry.
    #[schemars(rename = "Registry")]
    RegistryEntry, "a registry" {
        /// The user name.
        username: Template,
        /// The password or token, usually as a reference.
        password: Template,
    }
}

section! {
    /// Traces and metrics. The standard `OTEL_*` variables work too.
    #[schemars(rename = "Telemetry")]
    TelemetryEntry, "`telemetry`" {
        /// The collector to send traces to, over OTLP/HTTP.
        otlp_endpoint: Option<Template>,
        /// The share of traces to keep, from 0 to 1.
        sample_ratio: Option<Setting<f64>>,
        /// Serve `/metrics` without a key. Default false.
        public_metrics: Option<Setting<bool>>,
    }
}

section! {
    /// Remora's own log and the request log.
    #[schemars(rename = "Log")]
    LogEntry, "`log`" {
        /// How much Remora writes to stderr. Default `info`.
        level: Option<Setting<LogLevel>>,
        /// How it writes there. Default `text`.
        format: Option<Setting<LogFormat>>,
        /// How long the request log keeps an entry. Default `30d`.
        retention: Option<Setting<Duration>>,
        /// How large the request log may grow. Default `1GiB`.
        max_size: Option<Setting<ByteSize>>,
        /// Whether the request log keeps calls' arguments. Default false.
        arguments: Option<Setting<bool>>,
    }
}

section! {
    /// Bounds on sizes, times and instances.
    #[schemars(rename = "Limits")]
    LimitsEntry, "`limits`" {
        /// The largest request from a client. Default `32MiB`.
        request_size: Option<Setting<ByteSize>>,
        /// The largest message from a server or a backend. Default `64MiB`.
        message_size: Option<Setting<ByteSize>>,
        /// The most text in a tool's result, such as `64KiB`. The rest is kept for the model to ask
        /// for. Default `unlimited`.
        result_size: Option<Setting<ResultSize>>,
        /// The most memory that is held for callers at once. Default `512MiB`.
        memory: Option<Setting<ByteSize>>,
        /// How long a call may take. Default `10m`, and `60s` for declared tools.
        call_timeout: Option<Setting<Duration>>,
        /// How long calls may go on when their server or Remora is stopping. Default `30s`.
        drain_timeout: Option<Setting<Duration>>,
        /// How many processes or sessions one isolated server may have. Default 64.
        instances_per_server: Option<Setting<NonZeroU32>>,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TransportName {
    /// One client, which starts Remora itself.
    Stdio,
    /// Streamable HTTP and legacy SSE.
    Http,
    /// The same as `http`.
    Sse,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

impl Choice for TransportName {}
impl Choice for LogLevel {}
impl Choice for LogFormat {}
