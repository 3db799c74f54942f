//! The tracer, which a reload can switch on or off, or point at another collector.
//!
//! The SDK's batch thread starts when the first span ends, so with tracing off there is no thread.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use opentelemetry::trace::{Link, SpanKind, Status as SpanStatus, TraceId, TracerProvider};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Config, Sampler, SamplingResult, SdkTracer,
    SdkTracerProvider, ShouldSample, Span, SpanData, SpanProcessor,
};
use tracing::Subscriber;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;
use url::Url;

use super::backlog::Backlog;
use super::collector_client::CollectorClientFactory;
use super::environment::{queue_size, traces_endpoint};
use super::exporter::ReloadableExporter;
use crate::outbound::Outbound;
use crate::telemetry::settings::TelemetrySettings;

/// How long an exit waits for the collector to take the last spans.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// Clones share their settings. Tracing is off until [`Traces::configure`] finds an endpoint.
#[derive(Clone)]
pub struct Traces {
    pub(super) tracer: SdkTracer,
    pipeline: Arc<Pipeline>,
}

/// What decides where spans go. The SDK is set up only once, so it reaches these through a
/// [`PipelineProxy`].
struct Pipeline {
    is_enabled: AtomicBool,
    endpoint: Arc<ArcSwapOption<Url>>,
    clients: CollectorClientFactory,
    sampler: ArcSwap<Box<dyn ShouldSample>>,
    backlog: Arc<Backlog>,
    batch_processor: OnceLock<BatchSpanProcessor>,
}

impl Traces {
    /// Must be called inside the tokio runtime.
    pub fn new(outbound: Outbound) -> Self {
        let pipeline = Arc::new(Pipeline {
            is_enabled: AtomicBool::new(false),
            endpoint: Arc::default(),
            clients: CollectorClientFactory::new(outbound),
            sampler: ArcSwap::from_pointee(Sampler::AlwaysOff.into()),
            backlog: Arc::new(Backlog::new(queue_size())),
            batch_processor: OnceLock::new(),
        });
        let proxy = PipelineProxy { pipeline: pipeline.clone() };
        let provider = SdkTracerProvider::builder()
            .with_sampler(proxy.clone())
            .with_span_processor(proxy)
            .build();
        let scope = InstrumentationScope::builder("remora").with_version(env!("CARGO_PKG_VERSION"));
        Self { tracer: provider.tracer_with_scope(scope.build()), pipeline }
    }

    /// The layer that exports the crate's `tracing` spans: reconciles, pulls and starts.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        tracing_opentelemetry::layer()
            .with_tracer(self.tracer.clone())
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
    }

    pub fn is_enabled(&self) -> bool {
        self.pipeline.is_enabled.load(Relaxed)
    }

    pub fn configure(&self, settings: &TelemetrySettings) {
        let pipeline = &self.pipeline;
        let Some(endpoint) = traces_endpoint(settings.otlp_endpoint.as_deref()) else {
            // The old endpoint stays, so that the spans which are still queued reach it.
            pipeline.is_enabled.store(false, Relaxed);
            return;
        };
        pipeline.endpoint.store(Some(Arc::new(endpoint)));
        pipeline.sampler.store(Arc::new(sampler(settings.sample_ratio)));
        pipeline.is_enabled.store(true, Relaxed);
    }

    /// Sends the spans that are still queued. Blocks, while the runtime does the sending.
    pub fn shutdown(&self) {
        if let Some(processor) = self.pipeline.batch_processor.get()
            && processor.shutdown_with_timeout(SHUTDOWN_TIMEOUT).is_err()
        {
            tracing::warn!("the last spans did not reach the collector");
        }
    }
}

fn sampler(sample_ratio: Option<f64>) -> Box<dyn ShouldSample> {
    match sample_ratio {
        // The ratio decides only for traces that start here. A caller's own decision is followed.
        Some(ratio) => Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(ratio))).into(),
        // The SDK's default reads `OTEL_TRACES_SAMPLER`.
        None => Config::default().sampler,
    }
}

/// Marks one of the crate's `tracing` spans as failed. The reason must hold no secret.
pub fn mark_failed(span: &tracing::Span, reason: &str) {
    span.set_status(SpanStatus::error(reason.to_owned()));
}

/// The SDK's sampler and its span processor. It passes each call on to the [`Pipeline`].
#[derive(Clone)]
struct PipelineProxy {
    pipeline: Arc<Pipeline>,
}

/// The SDK requires `Debug`. This one leaves out the endpoint, which may hold a secret.
impl fmt::Debug for PipelineProxy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("PipelineProxy").finish_non_exhaustive()
    }
}

impl ShouldSample for PipelineProxy {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace_id: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        self.pipeline.sampler.load().should_sample(parent, trace_id, name, kind, attributes, links)
    }
}

impl SpanProcessor for PipelineProxy {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        let pipeline = &self.pipeline;
        let processor = pipeline.batch_processor.get_or_init(|| {
            let Pipeline { endpoint, clients, backlog, .. } = &**pipeline;
            let exporter =
                ReloadableExporter::new(endpoint.clone(), clients.clone(), backlog.clone());
            let config = BatchConfigBuilder::default().with_max_queue_size(backlog.max_spans());
            BatchSpanProcessor::builder(exporter).with_batch_config(config.build()).build()
        });
        if pipeline.backlog.admit(&span) {
            processor.on_end(span);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        match self.pipeline.batch_processor.get() {
            Some(processor) => processor.force_flush(),
            None => Ok(()),
        }
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        match self.pipeline.batch_processor.get() {
            Some(processor) => processor.shutdown_with_timeout(timeout),
            None => Ok(()),
        }
    }
}
