//! Building the top file's settings, with their defaults.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytesize::ByteSize;
use url::Url;

use super::scope::Scope;
use super::url::parse_http_url;
use super::{approvals, certificate, search, shared_state, sign_in};
use crate::config::context::{Load, expand_setting};
use crate::config::desired::{
    DockerSettings, Limits, LogSettings, RegistryLogin, Settings, Telemetry, Transport,
};
use crate::config::diagnostics::Fault;
use crate::config::format::{
    DockerEntry, LimitsEntry, LogEntry, LogFormat, LogLevel, TelemetryEntry, Template, TopFile,
    TransportName, value_of,
};

pub const DEFAULT_PORT: u16 = 8090;
/// Remora's other routes, which `http_path` may not be.
const RESERVED_PATHS: [&str; 9] =
    ["sse", "message", "api", "healthz", "readyz", "metrics", "login", "oauth", ".well-known"];

/// The value of an optional key in an optional section.
macro_rules! value_in {
    ($section:expr, $field:ident) => {
        $section.and_then(|section| value_of(&section.$field))
    };
}

pub fn build(load: &mut Load, top: &TopFile) -> Settings {
    let allowed_hosts = top.allowed_hosts.iter().flatten();
    let allowed_origins = top.allowed_origins.iter().flatten();
    let embeddings = top.search.as_ref().and_then(|search| search.embeddings.as_ref());
    let public_url = top.public_url.as_ref().and_then(|value| base_url(load, value, "public_url"));
    Settings {
        transport: match value_of(&top.transport) {
            None | Some(TransportName::Stdio) => Transport::Stdio,
            Some(TransportName::Http | TransportName::Sse) => Transport::Http,
        },
        listen: listen(load, top),
        tls: top.tls.as_ref().map(|entry| certificate::build(load, entry)),
        oauth_server: sign_in::oauth_server(load, top, public_url.as_ref()),
        public_url,
        http_path: http_path(load, top).unwrap_or_else(|| "/mcp".into()),
        sse_base: sse_base(load, top),
        allowed_hosts: allowed_hosts.filter_map(|value| host(load, value)).collect(),
        allowed_origins: allowed_origins.filter_map(|value| origin(load, value)).collect(),
        trusted_proxies: top.trusted_proxies.iter().flatten().map(|network| network.0).collect(),
        anonymous: top.anonymous.as_ref().map(ToString::to_string),
        oidc: top.oidc.as_ref().and_then(|entry| sign_in::oidc(load, entry)),
        oidc_client: top.oidc.as_ref().and_then(|entry| sign_in::oidc_client(load, entry)),
        approvals: approvals::settings(load, top.approvals.as_ref()),
        shared_state: top.shared_state.as_ref().and_then(|entry| shared_state::build(load, entry)),
        admin_read_only: value_in!(top.admin.as_ref(), read_only).unwrap_or(false),
        docker: top.docker.as_ref().map(|entry| docker(load, entry)).unwrap_or_default(),
        telemetry: top.telemetry.as_ref().map(|entry| telemetry(load, entry)).unwrap_or_default(),
        embeddings: embeddings.and_then(|entry| search::embeddings(load, entry)),
        log: log(top.log.as_ref()),
        limits: limits(top.limits.as_ref()),
    }
}

/// Expands and trims a setting. One that is empty, as `${NAME:-}` may be, counts as absent.
fn non_empty(load: &mut Load, value: &Template) -> Option<String> {
    expand_setting(load, value).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn listen(load: &mut Load, top: &TopFile) -> SocketAddr {
    if top.node.has("listen") && top.node.has("sse_port") {
        let fault =
            Fault::error(top.node.span_of("sse_port"), "give either `listen` or `sse_port`");
        load.add(fault.help("`listen` holds the port too"));
    }
    let port = value_of(&top.sse_port).map_or(DEFAULT_PORT, u16::from);
    value_of(&top.listen).unwrap_or((Ipv4Addr::LOCALHOST, port).into())
}

fn base_url(load: &mut Load, value: &Template, key: &str) -> Option<Url> {
    let is_bare = |url: &Url| {
        url.query().is_none() && url.fragment().is_none() && !url.authority().contains('@')
    };
    match parse_http_url(&non_empty(load, value)?) {
        Some(url) if is_bare(&url) => Some(url),
        _ => {
            let expected = "an http:// or https:// URL with no query and no password";
            load.fail(value.span, format!("`{key}` should be {expected}"))
        }
    }
}

/// With a slash at the start and none at the end, so the root is the empty string.
fn url_path(load: &mut Load, value: &Template, key: &str) -> Option<String> {
    let text = non_empty(load, value)?;
    if !text.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~".contains(c)) {
        return load.fail(value.span, format!("`{key}` should be a plain path, such as /mcp"));
    }
    let segments = text.split('/').filter(|segment| !segment.is_empty());
    Some(segments.flat_map(|segment| ["/", segment]).collect())
}

fn http_path(load: &mut Load, top: &TopFile) -> Option<String> {
    let value = top.http_path.as_ref()?;
    let path = url_path(load, value, "http_path")?;
    let route = path.trim_start_matches('/');
    if route.is_empty() || RESERVED_PATHS.contains(&route) {
        return load.fail(value.span, format!("`/{route}` is one of Remora's own routes"));
    }
    Some(path)
}

fn sse_base(load: &mut Load, top: &TopFile) -> Option<String> {
    let url = top.sse_base_url.as_ref().and_then(|value| base_url(load, value, "sse_base_url"));
    let path = top.sse_base_path.as_ref().and_then(|value| url_path(load, value, "sse_base_path"));
    let origin = url.as_ref().map_or("", |url| url.as_str().trim_end_matches('/'));
    Some(format!("{origin}{}", path.unwrap_or_default())).filter(|base| !base.is_empty())
}

fn host(load: &mut Load, value: &Template) -> Option<String> {
    let host = non_empty(load, value)?.to_ascii_lowercase();
    if host.contains(['/', ' ', ',']) {
        return load.fail(value.span, "a host is one name or address, with no scheme and no path");
    }
    Some(host)
}

fn origin(load: &mut Load, value: &Template) -> Option<String> {
    let text = non_empty(load, value)?;
    if text == "*" {
        return Some(text);
    }
    match Url::parse(&text) {
        Ok(url) if url.has_host() && url.path().len() <= 1 => {
            Some(format!("{}://{}", url.scheme(), url.authority()))
        }
        _ => {
            let message = "an origin is a scheme and a host, such as https://app.example.com";
            load.fail(value.span, message)
        }
    }
}

fn docker(load: &mut Load, entry: &DockerEntry) -> DockerSettings {
    let mut docker = DockerSettings {
        host: entry.host.as_ref().and_then(|value| non_empty(load, value)),
        network: entry.network.as_ref().and_then(|value| non_empty(load, value)),
        helper_image: entry.helper_image.as_ref().and_then(|value| non_empty(load, value)),
        ..DockerSettings::default()
    };
    for (host, login) in entry.registries.iter().flatten() {
        let mut scope = Scope::new(load);
        let username = scope.expand_public(&login.username).text;
        let password = scope.expand(&login.password).into_secret();
        if scope.check_complete(|| format!("the sign-in to `{host}`")).is_ok() {
            docker.registries.insert(host.to_string(), RegistryLogin { username, password });
        }
    }
    docker
}

fn telemetry(load: &mut Load, entry: &TelemetryEntry) -> Telemetry {
    let sample_ratio = value_of(&entry.sample_ratio);
    if sample_ratio.is_some_and(|ratio| ratio > 1.0) {
        load.error(entry.node.span_of("sample_ratio"), "`sample_ratio` should be from 0 to 1");
    }
    Telemetry {
        otlp_endpoint: entry.otlp_endpoint.as_ref().and_then(|value| otlp_endpoint(load, value)),
        sample_ratio,
        public_metrics: value_of(&entry.public_metrics).unwrap_or(false),
    }
}

fn otlp_endpoint(load: &mut Load, value: &Template) -> Option<String> {
    let endpoint = non_empty(load, value)?;
    if parse_http_url(&endpoint).is_none() {
        load.error(value.span, "`otlp_endpoint` should be a URL such as http://localhost:4318");
    }
    Some(endpoint)
}

fn log(entry: Option<&LogEntry>) -> LogSettings {
    LogSettings {
        level: match value_in!(entry, level).unwrap_or(LogLevel::Info) {
            LogLevel::Error => tracing::Level::ERROR,
            LogLevel::Warn => tracing::Level::WARN,
            LogLevel::Info => tracing::Level::INFO,
            LogLevel::Debug => tracing::Level::DEBUG,
            LogLevel::Trace => tracing::Level::TRACE,
        },
        json: value_in!(entry, format) == Some(LogFormat::Json),
        retention: value_in!(entry, retention).unwrap_or(Duration::from_hours(30 * 24)),
        max_size: value_in!(entry, max_size).unwrap_or(ByteSize::gib(1)).0,
        arguments: value_in!(entry, arguments).unwrap_or(false),
    }
}

fn limits(entry: Option<&LimitsEntry>) -> Limits {
    let bytes = |size: ByteSize| usize::try_from(size.0).unwrap_or(usize::MAX);
    Limits {
        request_size: bytes(value_in!(entry, request_size).unwrap_or(ByteSize::mib(32))),
        message_size: bytes(value_in!(entry, message_size).unwrap_or(ByteSize::mib(64))),
        result_size: value_in!(entry, result_size).unwrap_or_default(),
        memory: bytes(value_in!(entry, memory).unwrap_or(ByteSize::mib(512))),
        call_timeout: value_in!(entry, call_timeout).unwrap_or(Duration::from_mins(10)),
        declared_timeout: value_in!(entry, call_timeout).unwrap_or(Duration::from_secs(60)),
        drain_timeout: value_in!(entry, drain_timeout).unwrap_or(Duration::from_secs(30)),
        instances_per_server: value_in!(entry, instances_per_server)
            .map_or(64, |count| count.get() as usize),
    }
}
