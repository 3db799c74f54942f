//! Sends batches of spans to the collector, as OTLP over HTTP.
//!
//! The collector's URL and headers may hold secrets, so no message here quotes them.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow};
use arc_swap::ArcSwapOption;
use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry_otlp::{
    Protocol, SpanExporter as OtlpExporter, WithExportConfig, WithHttpConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use url::Url;

use super::backlog::Backlog;
use super::collector_client::CollectorClientFactory;
use super::environment;

/// Exports to whichever endpoint is configured when a batch is due.
///
/// It runs on the SDK's batch thread, so setting up for a new endpoint delays no request.
pub struct ReloadableExporter {
    /// A reload replaces it.
    endpoint: Arc<ArcSwapOption<Url>>,
    clients: CollectorClientFactory,
    backlog: Arc<Backlog>,
    resource: Resource,
    cached: Mutex<Option<CachedExporter>>,
    /// Whether the last export failed. Only a change of this is logged.
    is_failing: AtomicBool,
    /// The same for spans that found no room in the queue.
    is_dropping: AtomicBool,
}

/// The library's exporter is built for one endpoint, and is kept until that changes.
struct CachedExporter {
    endpoint: Arc<Url>,
    exporter: Arc<OtlpExporter>,
}

impl ReloadableExporter {
    pub fn new(
        endpoint: Arc<ArcSwapOption<Url>>,
        clients: CollectorClientFactory,
        backlog: Arc<Backlog>,
    ) -> Self {
        Self {
            endpoint,
            clients,
            backlog,
            resource: environment::resource(),
            cached: Mutex::default(),
            is_failing: AtomicBool::new(false),
            is_dropping: AtomicBool::new(false),
        }
    }

    async fn send(&self, batch: Vec<SpanData>) -> Result<()> {
        self.current_exporter()?.export(batch).await.map_err(|error| match error {
            // The library keeps the URL and the collector's answer out of this text.
            OTelSdkError::InternalFailure(cause) => anyhow!(cause),
            other => other.into(),
        })
    }

    fn current_exporter(&self) -> Result<Arc<OtlpExporter>> {
        let endpoint = self.endpoint.load_full().context("there is no endpoint")?;
        let mut cached = self.cached.lock();
        if let Some(cached) = &*cached
            && cached.endpoint == endpoint
        {
            return Ok(cached.exporter.clone());
        }
        let exporter = Arc::new(self.build_exporter(&endpoint)?);
        *cached = Some(CachedExporter { endpoint, exporter: exporter.clone() });
        Ok(exporter)
    }

    fn build_exporter(&self, endpoint: &Url) -> Result<OtlpExporter> {
        let mut url = endpoint.clone();
        // The library adds `OTEL_EXPORTER_OTLP_HEADERS` to these, and lets the variable win.
        let mut headers = HashMap::new();
        if let Some(authorization) = take_basic_authorization(&mut url) {
            headers.insert("authorization".to_owned(), authorization);
        }
        // The builders' own errors could quote the URL.
        const UNUSABLE_URL: &str = "its URL cannot be used";
        let client = self.clients.client(&url, environment::export_timeout());
        let client = client.map_err(|_| anyhow!(UNUSABLE_URL))?;
        let mut exporter = OtlpExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_http_client(client)
            .with_endpoint(url)
            .with_headers(headers)
            .build()
            .map_err(|_| anyhow!(UNUSABLE_URL))?;
        exporter.set_resource(&self.resource);
        Ok(exporter)
    }
}

impl SpanExporter for ReloadableExporter {
    /// Reports a failure in the daemon's log, once until it ends, and not to the SDK.
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let has_dropped = self.backlog.release(batch.len());
        if !self.is_dropping.swap(has_dropped, Relaxed) && has_dropped {
            tracing::warn!("spans are dropped: they come faster than the collector takes them");
        }
        let sent = self.send(batch).await;
        let was_failing = self.is_failing.swap(sent.is_err(), Relaxed);
        match sent {
            Err(error) if !was_failing => {
                tracing::warn!("spans do not reach the collector: {error:#}");
            }
            Ok(()) if was_failing => tracing::info!("spans reach the collector again"),
            _ => {}
        }
        Ok(())
    }
}

/// The SDK requires `Debug`. This one leaves out the endpoint.
impl fmt::Debug for ReloadableExporter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ReloadableExporter").finish_non_exhaustive()
    }
}

/// Removes the user name and password from a URL, and returns them as an `Authorization` value.
fn take_basic_authorization(url: &mut Url) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let login: Vec<u8> = percent_decode_str(&login).collect();
    // These fail only for a URL without a host, and an HTTP URL has one.
    url.set_username("").ok();
    url.set_password(None).ok();
    Some(format!("Basic {}", BASE64_STANDARD.encode(login)))
}
