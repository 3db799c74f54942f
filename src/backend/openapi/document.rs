//! The text of a document as a tree, and the references within it.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::budget::WorkBudget;
use super::json::parse_json;
use super::tree::TreeError;
use super::yaml::parse_yaml;
use crate::protocol::clip;

/// A longer chain of `$ref`s is taken for a circle.
const MAX_REFERENCE_HOPS: usize = 32;
/// For finding a `$ref`'s target.
const STEPS_PER_REFERENCE: usize = 32;
const BYTE_ORDER_MARK: char = '\u{feff}';

pub struct Document {
    pub root: Value,
    /// Swagger 2.0, as opposed to OpenAPI 3.
    pub is_swagger: bool,
    pub work: WorkBudget,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self, String> {
        let root = parse_json_or_yaml(text.trim_start_matches(BYTE_ORDER_MARK))?;
        let is_swagger = has_major_version(&root["swagger"], '2');
        if !is_swagger && !has_major_version(&root["openapi"], '3') {
            return Err("the document has neither `openapi: 3.x` nor `swagger: 2.0`; \
                        `spec` must name the JSON or YAML itself, not a page that shows it"
                .into());
        }
        Ok(Self { root, is_swagger, work: WorkBudget::default() })
    }

    /// What one `$ref` points at, which may be a `$ref` again. Going through it is paid for here.
    pub fn look_up(&self, reference: &str) -> Result<&Value, String> {
        let shown = clip(reference);
        let Some(pointer) = reference.strip_prefix('#') else {
            return Err(format!(
                "it refers to another file, {shown:?}; bundle the document into one"
            ));
        };
        self.work.spend(STEPS_PER_REFERENCE + pointer.len())?;
        let target = self.root.pointer(&percent_decode_str(pointer).decode_utf8_lossy());
        let target = target
            .ok_or_else(|| format!("it refers to {shown:?}, which is not in the document"))?;
        self.work.spend_on(target)?;
        Ok(target)
    }

    /// `value`, or what its chain of `$ref`s ends at.
    pub fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..MAX_REFERENCE_HOPS {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            value = self.look_up(reference)?;
        }
        Err("its references go round in a circle".into())
    }
}

/// The items of a list. Documents are often sloppy, so any other value just has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The members of an object. Any other value has none.
pub fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn parse_json_or_yaml(text: &str) -> Result<Value, String> {
    let mut json_problem = None;
    if text.trim_start().starts_with('{') {
        match parse_json(text) {
            Ok(root) => return Ok(root),
            Err(TreeError::TooLarge(refusal)) => return Err(refusal),
            // YAML may start with a brace too. If it is neither, JSON was most likely meant.
            Err(TreeError::Syntax(problem)) => json_problem = Some(problem),
        }
    }
    parse_yaml(text).map_err(|error| match (json_problem, error) {
        (None, TreeError::Syntax(problem)) => format!("the document is not valid YAML: {problem}"),
        (None, TreeError::TooLarge(refusal)) => refusal,
        (Some(problem), TreeError::Syntax(_)) => {
            format!("the document is not valid JSON: {problem}")
        }
        (Some(problem), TreeError::TooLarge(refusal)) => {
            format!("the document is not valid JSON: {problem}. If it is YAML, {refusal}")
        }
    })
}

/// `version` may be a string or a number, since YAML reads a bare `2.0` as a number.
fn has_major_version(version: &Value, major: char) -> bool {
    match version {
        Value::String(text) => text.starts_with(major),
        Value::Number(number) => number.to_string().starts_with(major),
        _ => false,
    }
}
