//! An error that is shown within a page, next to the form that caused it.

use askama::Template;
use http::StatusCode;
use serde_json::Value;

use super::format::{RichText, entry_yaml};
use crate::config::{ExtractedSecrets, Section};
use crate::http::HttpError;

#[derive(Template)]
#[template(path = "parts/alert.html")]
pub struct Alert {
    pub status: StatusCode,
    message: RichText,
    /// What to paste into a hand-written file to make the change there.
    yaml: Option<String>,
    /// The environment variables that stand for secrets in the YAML.
    variables: Vec<String>,
}

impl Alert {
    pub fn new(error: &HttpError) -> Self {
        let message = RichText::sentence(&error.message);
        Self { status: error.status, message, yaml: None, variables: Vec::new() }
    }

    /// Offers `entry` as YAML, with its secrets replaced by references to variables.
    pub fn with_yaml(self, section: Section, mut entry: Value) -> Self {
        let secrets = ExtractedSecrets::take_from(std::slice::from_mut(&mut entry));
        let variables = secrets.into_iter().map(|secret| secret.variable).collect();
        Self { yaml: Some(entry_yaml(section, &entry)), variables, ..self }
    }
}
