//! The daemon's own log: one line on stderr for each `tracing` event, as text or as JSON.

use std::fmt;
use std::io::IsTerminal;
use std::sync::Arc;

use arc_swap::ArcSwap;
use clap::builder::styling::{AnsiColor, Style};
use jiff::Timestamp;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

use super::settings::TelemetrySettings;
use super::stderr::write_line;
use super::text::truncate;
use crate::util::{Escaped, escape_json};

/// For the message, and for each field.
const MAX_TEXT_BYTES: usize = 8 * 1024;

pub fn is_from_this_crate(metadata: &Metadata) -> bool {
    metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"))
}

/// A `tracing` layer. Clones share their options, so a reload reaches the one that is installed.
#[derive(Clone)]
pub struct DaemonLog {
    options: Arc<ArcSwap<OutputOptions>>,
}

struct OutputOptions {
    level: Level,
    is_json: bool,
    has_colour: bool,
}

impl OutputOptions {
    fn new(settings: &TelemetrySettings) -> Self {
        let no_color = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let has_colour = std::io::stderr().is_terminal() && !no_color;
        Self { level: settings.level, is_json: settings.is_json, has_colour }
    }
}

impl DaemonLog {
    pub fn new(settings: &TelemetrySettings) -> Self {
        Self { options: Arc::new(ArcSwap::from_pointee(OutputOptions::new(settings))) }
    }

    pub fn configure(&self, settings: &TelemetrySettings) {
        self.options.store(Arc::new(OutputOptions::new(settings)));
    }

    /// Whether events from this call site are written.
    pub fn shows(&self, metadata: &Metadata) -> bool {
        // `tracing` orders levels by detail: `ERROR` is the least.
        let level = *metadata.level();
        if level > self.options.load().level {
            return false;
        }
        if is_from_this_crate(metadata) {
            return true;
        }
        // Other crates' debug output may hold secrets, so only their warnings and errors are shown.
        // rmcp's are left out too: they are about choices that Remora's OAuth client makes again,
        // and reports itself.
        level <= Level::WARN && !metadata.target().starts_with("rmcp")
    }
}

impl<S: Subscriber> Layer<S> for DaemonLog {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let line = EventLine::new(event);
        let options = self.options.load();
        let text = if options.is_json { line.to_json() } else { line.to_text(options.has_colour) };
        write_line(line.subject(), &text);
    }
}

struct EventLine {
    level: Level,
    message: String,
    fields: Map<String, Value>,
}

impl EventLine {
    fn new(event: &Event) -> Self {
        let metadata = event.metadata();
        let mut line =
            Self { level: *metadata.level(), message: String::new(), fields: Map::new() };
        event.record(&mut line);
        if !is_from_this_crate(metadata) {
            line.fields.insert("from".into(), metadata.target().into());
        }
        line
    }

    /// The user or else the server that it is about, if any.
    fn subject(&self) -> &str {
        let field = |name| self.fields.get(name).and_then(Value::as_str);
        field("user").or(field("server")).unwrap_or_default()
    }

    fn to_json(&self) -> String {
        let mut object = Map::new();
        object.insert("time".into(), format!("{:.3}", Timestamp::now()).into());
        object.insert("level".into(), self.level.as_str().to_lowercase().into());
        object.insert("message".into(), self.message.as_str().into());
        for (name, value) in &self.fields {
            // A field never replaces one of the three above.
            object.entry(name).or_insert_with(|| value.clone());
        }
        escape_json(&Value::from(object).to_string())
    }

    /// `TIME LEVEL message name=value ...`
    fn to_text(&self, has_colour: bool) -> String {
        // `{style}` switches a style on, and `{style:#}` off. An empty style prints nothing.
        let mut accent = Style::new();
        let mut dim = Style::new();
        if has_colour {
            accent = colour_of(self.level).on_default();
            dim = dim.dimmed();
        }
        let time = Timestamp::now();
        let level = self.level;
        let message = Escaped(&self.message);
        let mut text = format!("{dim}{time:.0}{dim:#} {accent}{level:<5}{accent:#} {message}");
        for (name, value) in &self.fields {
            let value = match value {
                Value::String(word) if !needs_quotes(word) => word,
                as_json => &as_json.to_string(),
            };
            text += &format!(" {dim}{name}={dim:#}{}", Escaped(value));
        }
        text
    }
}

fn colour_of(level: Level) -> AnsiColor {
    match level {
        Level::ERROR => AnsiColor::Red,
        Level::WARN => AnsiColor::Yellow,
        Level::INFO => AnsiColor::Green,
        _ => AnsiColor::Blue,
    }
}

fn needs_quotes(value: &str) -> bool {
    value.is_empty() || value.contains([' ', '"', '='])
}

impl Visit for EventLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        let text = truncate(value, MAX_TEXT_BYTES).to_owned();
        if field.name() == "message" {
            self.message = text;
        } else {
            self.fields.insert(field.name().into(), text.into());
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.insert(field.name().into(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.insert(field.name().into(), value.into());
    }
}
