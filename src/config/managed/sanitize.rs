//! Checking and normalizing an entry from the admin API, before it is stored.

use serde_json::Value;

use super::error::EditError;
use crate::config::entry::ENCRYPTED_PREFIX;
use crate::config::format::SHELL_CHARACTERS;

pub fn name_of(entry: &Value) -> Result<String, EditError> {
    let name = entry["name"].as_str().map(String::from);
    name.ok_or_else(|| EditError::Invalid("an entry is an object with a `name`".into()))
}

/// Refuses anything that a load would not take literally.
pub fn check_literal(value: &Value) -> Result<(), EditError> {
    let has_closed_reference =
        |text: &str| text.split_once("${").is_some_and(|(_, rest)| rest.contains('}'));
    let what = match value {
        Value::String(text) if text.starts_with(ENCRYPTED_PREFIX) => "an `encrypted:` value",
        Value::String(text) if has_closed_reference(text) => "a `${…}` reference",
        Value::Object(fields) if fields.contains_key("<<") => "a merge key",
        Value::Object(fields) => return fields.values().try_for_each(check_literal),
        Value::Array(items) => return items.iter().try_for_each(check_literal),
        _ => return Ok(()),
    };
    Err(EditError::NeedsHandWrittenFile(format!(
        "{what} belongs in a hand-written file; here, give the value itself"
    )))
}

/// Splits a one-line command into words, so that a secret among them can be encrypted by itself.
pub fn split_commands(entry: &mut Value) -> Result<(), EditError> {
    for key in ["command", "entrypoint"] {
        let Some(line) = entry[key].as_str() else { continue };
        if line.contains(SHELL_CHARACTERS) {
            let message = format!("no shell reads `{key}`; give it as a list of words");
            return Err(EditError::Invalid(message));
        }
        entry[key] = line.split_whitespace().collect();
    }
    Ok(())
}
