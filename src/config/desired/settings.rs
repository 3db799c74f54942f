//! The settings of the gateway as a whole.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use rustls::sign::CertifiedKey;
use url::Url;

use super::approvals::ApprovalSettings;
use super::http::{HttpOptions, Tls};
use super::result_size::ResultSize;
use super::sign_in::{OAuthServer, Oidc, OidcClient};
use crate::secret::Secret;

pub struct Settings {
    pub transport: Transport,
    pub listen: SocketAddr,
    /// With this, the listener speaks only HTTPS.
    pub tls: Option<ListenerTls>,
    pub public_url: Option<Url>,
    /// Starts with a slash and does not end with one.
    pub http_path: String,
    /// `sse_base_url` and `sse_base_path` joined, with no trailing slash.
    pub sse_base: Option<String>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub trusted_proxies: Vec<IpNet>,
    /// The role of callers who send no key.
    pub anonymous: Option<String>,
    pub oauth_server: Option<OAuthServer>,
    pub oidc: Option<Oidc>,
    /// Set if people sign in through the provider. An error says which secret is missing.
    pub oidc_client: Option<Result<OidcClient, String>>,
    pub approvals: ApprovalSettings,
    /// An error says which value is missing.
    pub shared_state: Option<Result<SharedStateSettings, String>>,
    pub admin_read_only: bool,
    pub docker: DockerSettings,
    pub telemetry: Telemetry,
    pub embeddings: Option<EmbeddingSettings>,
    pub log: LogSettings,
    pub limits: Limits,
}

impl Settings {
    /// That of the listener itself, whatever a proxy in front of it speaks.
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// What the listener shows to clients, if it speaks HTTPS and can.
    pub fn certificate(&self) -> Option<Arc<CertifiedKey>> {
        self.tls.as_ref()?.certificate.clone().ok()
    }

    /// The provider, if its own tokens are accepted, and the audience that they must have.
    pub fn token_provider(&self) -> Option<(&Oidc, &str)> {
        let oidc = self.oidc.as_ref()?;
        Some((oidc, oidc.audience.as_deref()?))
    }

    /// Whether a client can sign in, here or at the provider, and so needs no key.
    pub fn takes_tokens(&self) -> bool {
        self.oauth_server.is_some() || self.token_provider().is_some()
    }

    /// The provider, if people sign in through it.
    pub fn sign_in_provider(&self) -> Option<&Oidc> {
        self.oidc.as_ref().filter(|_| self.oidc_client.is_some())
    }

    /// What only a restart changes.
    pub fn fixed_at_start(&self) -> (Transport, SocketAddr, Option<String>) {
        let shared = self.shared_state.as_ref();
        let prefix = shared.map(|it| it.as_ref().map(|it| it.prefix.clone()).unwrap_or_default());
        (self.transport, self.listen, prefix)
    }

    /// Whether a token can give roles to somebody whom no file lists.
    pub fn has_roles_claim(&self) -> bool {
        self.oidc.as_ref().is_some_and(|oidc| oidc.roles_claim.is_some())
    }
}

#[derive(Clone, PartialEq)]
pub struct SharedStateSettings {
    pub url: Secret,
    /// It does not end with a colon.
    pub prefix: String,
    pub tls: Tls,
}

pub struct ListenerTls {
    /// The pair in the files, or else the last good one. An error says why there is neither.
    pub certificate: Result<Arc<CertifiedKey>, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Stdio,
    /// Streamable HTTP and legacy SSE.
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub request_size: usize,
    pub message_size: usize,
    pub result_size: ResultSize,
    pub memory: usize,
    pub call_timeout: Duration,
    /// `call_timeout` for declared tools, whose default is shorter.
    pub declared_timeout: Duration,
    pub drain_timeout: Duration,
    pub instances_per_server: usize,
}

#[derive(Clone, Default, PartialEq)]
pub struct DockerSettings {
    pub host: Option<String>,
    pub network: Option<String>,
    pub helper_image: Option<String>,
    /// Credentials by registry host.
    pub registries: BTreeMap<String, RegistryLogin>,
}

#[derive(Clone, PartialEq)]
pub struct RegistryLogin {
    pub username: String,
    pub password: Secret,
}

#[derive(Clone, Default, PartialEq)]
pub struct Telemetry {
    pub otlp_endpoint: Option<String>,
    pub sample_ratio: Option<f64>,
    pub public_metrics: bool,
}

#[derive(Clone, PartialEq)]
pub struct EmbeddingSettings {
    pub model: String,
    /// An error says which secret is missing.
    pub api: Result<EmbeddingsApi, String>,
}

#[derive(Clone, PartialEq)]
pub struct EmbeddingsApi {
    /// What comes before `/embeddings`.
    pub url: Secret,
    pub http: Arc<HttpOptions>,
}

#[derive(Clone, PartialEq)]
pub struct LogSettings {
    pub level: tracing::Level,
    pub json: bool,
    /// How long the request log keeps an entry.
    pub retention: Duration,
    /// The request log's size limit, in bytes.
    pub max_size: u64,
    /// Whether the request log keeps the arguments of calls.
    pub arguments: bool,
}
