//! Formatting messages, times, numbers and entries for display.

use askama::filters::{Safe, escape};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::escape::VisibleHtml;
use super::yaml::to_yaml;
use crate::config::Section;

/// Text that is displayed as escaped HTML, with what stands between backticks in `<code>`.
pub struct RichText(pub String);

impl RichText {
    /// Capitalizes the first letter, since many messages are written for a log in lower case.
    pub fn sentence(text: &str) -> Self {
        let mut text = text.to_owned();
        if let Some(first_letter) = text.get_mut(..1) {
            first_letter.make_ascii_uppercase();
        }
        Self(text)
    }

    pub fn html(&self) -> Safe<String> {
        let mut html = String::new();
        for (index, part) in self.0.split('`').enumerate() {
            let Ok(escaped) = escape(part, VisibleHtml);
            let is_code = index % 2 == 1;
            if is_code {
                html += &format!("<code>{escaped}</code>");
            } else {
                html += &escaped.to_string();
            }
        }
        Safe(html)
    }
}

/// Displayed as a `<time>` element, which the script rewrites in the reader's time zone.
#[derive(Clone, Copy, Deserialize)]
pub struct Time(pub Timestamp);

impl Time {
    pub fn html(self) -> Safe<String> {
        Safe(format!(r#"<time datetime="{0:.3}">{0:.0}</time>"#, self.0))
    }
}

/// With commas between the thousands.
pub fn format_count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}

pub fn format_millis(milliseconds: f64) -> String {
    match milliseconds {
        0.0 => "0".into(),
        ..10.0 => format!("{milliseconds:.1} ms"),
        ..999.5 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.1} s", milliseconds / 1000.0),
    }
}

/// Keeps at most `max_bytes`, and adds an ellipsis if there were more.
pub fn truncate(text: &str, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    if kept.len() < text.len() { format!("{kept}…") } else { kept.into() }
}

/// A string without its quotes, and any other value as JSON.
pub fn plain_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// The entry as a file would declare it, under the key of its section.
pub fn entry_yaml(section: Section, entry: &Value) -> String {
    to_yaml(&json!({section.key(): [entry]}))
}
