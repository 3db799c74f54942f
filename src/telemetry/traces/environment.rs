//! The standard `OTEL_*` environment variables that Remora reads itself.
//!
//! The OpenTelemetry crates read the others: the headers, the sampler and the batch settings.

use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use url::Url;

const TRACES_PATH: &str = "/v1/traces";
const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const DEFAULT_EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_QUEUE_SIZE: usize = 2048;

/// A standard setting of which Remora supports some values, or none.
struct LimitedSetting {
    variables: &'static [&'static str],
    supported_values: &'static [&'static str],
    /// What Remora does when it is asked for another value.
    instead: &'static str,
}

const LIMITED_SETTINGS: &[LimitedSetting] = &[
    LimitedSetting {
        variables: &["OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"],
        supported_values: &["http/protobuf"],
        instead: "spans are sent as http/protobuf, which collectors usually take on port 4318",
    },
    LimitedSetting {
        variables: &["OTEL_EXPORTER_OTLP_COMPRESSION", "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION"],
        supported_values: &["none"],
        instead: "spans are sent uncompressed",
    },
    LimitedSetting {
        variables: &["OTEL_EXPORTER_OTLP_CERTIFICATE", "OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE"],
        supported_values: &[],
        instead: "the collector is checked against the system's roots, which SSL_CERT_FILE replaces",
    },
    LimitedSetting {
        variables: &[
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
            "OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE",
        ],
        supported_values: &[],
        instead: "no client certificate is sent",
    },
    LimitedSetting {
        variables: &["OTEL_TRACES_EXPORTER"],
        supported_values: &["otlp", "none"],
        instead: "the only exporter is otlp",
    },
    LimitedSetting {
        variables: &["OTEL_METRICS_EXPORTER"],
        supported_values: &["none"],
        instead: "metrics are served at /metrics",
    },
    LimitedSetting {
        variables: &["OTEL_LOGS_EXPORTER"],
        supported_values: &["none"],
        instead: "the log goes to stderr",
    },
    LimitedSetting {
        variables: &["OTEL_PROPAGATORS"],
        supported_values: &["tracecontext"],
        instead: "only W3C trace context is passed on",
    },
    LimitedSetting {
        variables: &["OTEL_TRACES_SAMPLER"],
        supported_values: &[
            "always_on",
            "always_off",
            "traceidratio",
            "parentbased_always_on",
            "parentbased_always_off",
            "parentbased_traceidratio",
        ],
        instead: "parentbased_always_on is used",
    },
];

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn warn_of_unsupported_variables() {
    for LimitedSetting { variables, supported_values, instead } in LIMITED_SETTINGS {
        for name in *variables {
            if let Some(value) = variable(name)
                && !supported_values.contains(&value.as_str())
            {
                tracing::warn!("{name}={value} is not supported: {instead}");
            }
        }
    }
}

/// The URL that spans are posted to, or `None` if tracing is off. It may hold secrets.
pub fn traces_endpoint(from_config: Option<&str>) -> Option<Url> {
    if is_export_disabled() {
        return None;
    }
    let setting = EndpointSetting::find(from_config)?;
    let mut url = match Url::parse(&setting.url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        _ => {
            let source = setting.source;
            tracing::warn!("tracing is off: {source} must be a URL such as http://collector:4318");
            return None;
        }
    };
    if setting.is_base_url && !url.path().ends_with(TRACES_PATH) {
        url.set_path(&format!("{}{TRACES_PATH}", url.path().trim_end_matches('/')));
    }
    Some(url)
}

/// These variables switch tracing off even if the config file names an endpoint.
fn is_export_disabled() -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return true;
    }
    match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => !exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
        None => false,
    }
}

/// The endpoint as the user gave it.
struct EndpointSetting {
    /// What a message calls the setting.
    source: &'static str,
    url: String,
    /// Whether it names the collector, so that the path for traces is added to it.
    is_base_url: bool,
}

impl EndpointSetting {
    /// The config file wins over the variables, and the variable for traces over the general one.
    fn find(from_config: Option<&str>) -> Option<Self> {
        const FOR_TRACES: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
        const GENERAL: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
        if let Some(url) = from_config {
            Some(Self { source: "telemetry.otlp_endpoint", url: url.into(), is_base_url: true })
        } else if let Some(url) = variable(FOR_TRACES) {
            Some(Self { source: FOR_TRACES, url, is_base_url: false })
        } else if let Some(url) = variable(GENERAL) {
            Some(Self { source: GENERAL, url, is_base_url: true })
        } else if variable("OTEL_TRACES_EXPORTER").is_some() {
            Some(Self { source: "the default", url: DEFAULT_ENDPOINT.into(), is_base_url: true })
        } else {
            None
        }
    }
}

/// How long one request to the collector may take.
pub fn export_timeout() -> Duration {
    let millis = variable("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT")
        .or_else(|| variable("OTEL_EXPORTER_OTLP_TIMEOUT"))
        .and_then(|millis| millis.parse().ok());
    millis.map_or(DEFAULT_EXPORT_TIMEOUT, Duration::from_millis)
}

pub fn queue_size() -> usize {
    let size = variable("OTEL_BSP_MAX_QUEUE_SIZE").and_then(|size| size.parse().ok());
    size.unwrap_or(DEFAULT_QUEUE_SIZE)
}

/// Describes this process to the collector. The service is `remora`, unless `OTEL_SERVICE_NAME` or
/// `OTEL_RESOURCE_ATTRIBUTES` names it.
pub fn resource() -> Resource {
    let detected = Resource::builder().build();
    let service_name = match detected.get(&"service.name".into()) {
        // The SDK says `unknown_service` when no variable names it.
        Some(name) if !name.as_str().starts_with("unknown_service") => name,
        _ => "remora".into(),
    };
    let attributes = detected.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    // Of two attributes with one key, the later wins.
    Resource::builder_empty()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(attributes)
        .with_service_name(service_name)
        .build()
}
