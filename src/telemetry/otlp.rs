//! Sending spans to a collector, as OTLP over HTTP. Its URL and headers may hold secrets.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use arc_swap::ArcSwapOption;
use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;
use url::Url;

const PATH: &str = "/v1/traces";

/// Standard variables, the values of them that Remora honours, and what it does otherwise.
const SUPPORTED: &[(&[&str], &[&str], &str)] = &[
    (
        &["OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"],
        &["http/protobuf"],
        "spans are sent as http/protobuf, which collectors usually take on port 4318",
    ),
    (
        &["OTEL_EXPORTER_OTLP_COMPRESSION", "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION"],
        &["none"],
        "spans are sent uncompressed",
    ),
    (
        &["OTEL_EXPORTER_OTLP_CERTIFICATE", "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE"],
        &[],
        "the collector is checked against the system's roots, which SSL_CERT_FILE replaces",
    ),
    (
        &["OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE"],
        &[],
        "no client certificate is sent",
    ),
    (&["OTEL_TRACES_EXPORTER"], &["otlp", "none"], "the only exporter is otlp"),
    (&["OTEL_METRICS_EXPORTER"], &["none"], "metrics are served at /metrics"),
    (&["OTEL_LOGS_EXPORTER"], &["none"], "the log goes to stderr"),
    (&["OTEL_PROPAGATORS"], &["tracecontext"], "only W3C trace context is passed on"),
    (
        &["OTEL_TRACES_SAMPLER"],
        &[
            "always_on",
            "always_off",
            "traceidratio",
            "parentbased_always_on",
            "parentbased_always_off",
            "parentbased_traceidratio",
        ],
        "parentbased_always_on is used",
    ),
];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn warn_of_unsupported_variables() {
    for (names, honoured, instead) in SUPPORTED {
        for name in *names {
            if let Some(value) = variable(name).filter(|value| !honoured.contains(&&**value)) {
                tracing::warn!("{name}={value} is not supported: {instead}");
            }
        }
    }
}

/// Where spans go, or None if tracing is off. The file wins over the variables.
pub fn endpoint(from_file: Option<&str>) -> Option<Url> {
    let exporters = variable("OTEL_TRACES_EXPORTER");
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || exporters.as_ref().is_some_and(|all| !all.split(',').any(|one| one.trim() == "otlp"))
    {
        return None;
    }
    let named = |name| variable(name).map(|text| (name, text));
    let whole_url = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
    let (source, text) = (from_file.map(|text| ("telemetry.otlp_endpoint", text.to_owned())))
        .or_else(|| named(whole_url))
        .or_else(|| named("OTEL_EXPORTER_OTLP_ENDPOINT"))
        .or_else(|| exporters.map(|_| ("the default", "http://localhost:4318".into())))?;
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let Some(mut url) = url else {
        tracing::warn!("tracing is off: {source} must be a URL such as http://collector:4318");
        return None;
    };
    if source != whole_url && !url.path().ends_with(PATH) {
        url.set_path(&[url.path().trim_end_matches('/'), PATH].concat());
    }
    Some(url)
}

/// Runs on the batch thread, where connecting to a new endpoint holds nobody up.
pub struct Exporter {
    endpoint: Arc<ArcSwapOption<Url>>,
    resource: Resource,
    current: Mutex<Option<(Arc<Url>, Arc<opentelemetry_otlp::SpanExporter>)>>,
    failing: AtomicBool,
}

impl Exporter {
    pub fn new(endpoint: Arc<ArcSwapOption<Url>>, resource: Resource) -> Self {
        Self { endpoint, resource, current: Mutex::default(), failing: AtomicBool::default() }
    }

    fn current(&self) -> Result<Arc<opentelemetry_otlp::SpanExporter>> {
        let wanted = self.endpoint.load_full().context("there is no endpoint")?;
        let mut current = self.current.lock();
        if let Some((_, exporter)) = current.as_ref().filter(|(url, _)| *url == wanted) {
            return Ok(exporter.clone());
        }
        let mut exporter = build(&wanted)?;
        exporter.set_resource(&self.resource);
        Ok(current.insert((wanted, Arc::new(exporter))).1.clone())
    }

    async fn send(&self, batch: Vec<SpanData>) -> Result<()> {
        self.current()?.export(batch).await.map_err(|error| match error {
            // The exporter keeps the URL and the collector's answer out of this text.
            OTelSdkError::InternalFailure(cause) => anyhow!(cause),
            other => other.into(),
        })
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Exporter")
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.send(batch).await;
        match (self.failing.swap(sent.is_err(), Relaxed), sent) {
            (false, Err(error)) => tracing::warn!("spans do not reach the collector: {error:#}"),
            (true, Ok(())) => tracing::info!("spans reach the collector again"),
            _ => {}
        }
        Ok(())
    }
}

fn build(endpoint: &Url) -> Result<opentelemetry_otlp::SpanExporter> {
    let mut url = endpoint.clone();
    let mut headers = HashMap::new();
    if !url.username().is_empty() || url.password().is_some() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login: Vec<u8> = percent_encoding::percent_decode_str(&login).collect();
        headers.insert("authorization".into(), format!("Basic {}", BASE64_STANDARD.encode(login)));
        url.set_username("").and(url.set_password(None)).ok();
    }
    opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .with_http_client(client(&url)?)
        .with_endpoint(url)
        .with_headers(headers)
        .build()
        // The builder's own error would quote the URL.
        .map_err(|_| anyhow!("its URL cannot be used"))
}

fn client(url: &Url) -> Result<reqwest::blocking::Client> {
    let timeout = variable("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT")
        .or_else(|| variable("OTEL_EXPORTER_OTLP_TIMEOUT"))
        .and_then(|millis| millis.parse().ok());
    let mut client = reqwest::blocking::Client::builder()
        .timeout(Duration::from_millis(timeout.unwrap_or(10_000)))
        // A redirect would take the secret headers along.
        .redirect(reqwest::redirect::Policy::none());
    if url.scheme() == "http" {
        // The system's roots take memory, and a small image has none.
        client = client.tls_certs_only([]);
    }
    let is_loopback = url.host_str().is_some_and(crate::util::is_loopback);
    Ok(if is_loopback { client.no_proxy() } else { client }.build()?)
}
