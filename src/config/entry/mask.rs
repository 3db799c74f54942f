//! Which values of an entry may be secrets, and the forms that hide them: `***` and `encrypted:`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::secret::{MASK, MasterKey, is_sensitive_name, may_hold_secret, secret_arguments};

pub const ENCRYPTED_PREFIX: &str = "encrypted:";

/// Mappings in which any value may be a secret.
const SECRET_MAPPINGS: &[&str] =
    &["env", "headers", "args", "secrets", "params", "body", "variables", "request_mapping"];
/// Keys whose own value is a secret.
const SECRET_KEYS: &[&str] =
    &["token", "client_secret", "key", "password", "password_hash", "body"];
/// Keys whose value is a URL, which may have a credential in it.
const URL_KEYS: &[&str] = &[
    "url",
    "base_url",
    "address",
    "spec",
    "context",
    "auth_url",
    "token_url",
    "otlp_endpoint",
    "host",
];

/// Age ciphertext as the files hold it.
pub fn encrypted_value(ciphertext: &[u8]) -> String {
    format!("{ENCRYPTED_PREFIX}{}", BASE64_STANDARD.encode(ciphertext))
}

/// The text in an [`encrypted_value`]. `None` if it is no such value, or is for another key.
pub fn decrypted_text(value: &str, key: &MasterKey) -> Option<String> {
    let ciphertext = BASE64_STANDARD.decode(value.strip_prefix(ENCRYPTED_PREFIX)?).ok()?;
    String::from_utf8(key.decrypt(&ciphertext).ok()?).ok()
}

/// A string's contents, or the JSON of any other value.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn masked(entry: &Value) -> Value {
    masked_at(entry, &secret_pointers(entry))
}

/// A copy of `entry` with the values at these JSON pointers masked.
pub fn masked_at(entry: &Value, pointers: &[String]) -> Value {
    let mut masked = entry.clone();
    for pointer in pointers {
        if let Some(value) = masked.pointer_mut(pointer) {
            *value = match value {
                Value::String(text) => mask_text(text).into(),
                _ => MASK.into(),
            };
        }
    }
    masked
}

/// JSON pointers to the values in an entry that are or may be secrets.
pub fn secret_pointers(entry: &Value) -> Vec<String> {
    let has_private_url = entry.get("backend").unwrap_or(entry)["auth"]["type"] == "private_url";
    let is_tool = entry.get("backend").is_some();
    let mut secrets = Vec::new();
    // Values to visit, each with its pointer and the nearest key above it.
    let mut pending = vec![(String::new(), "", entry)];
    while let Some((pointer, key, value)) = pending.pop() {
        match value {
            Value::Null => {}
            // The keys below these name tools and arguments, so `token` is no secret there.
            Value::Object(_) if matches!(key, "overrides" | "input") => {}
            Value::Object(_) if is_tool && SECRET_MAPPINGS.contains(&key) && has_cel(value) => {
                secrets.extend(secrets_beside_cel(pointer, key, value));
            }
            Value::Object(fields) if SECRET_MAPPINGS.contains(&key) => {
                secrets.extend(fields.keys().map(|name| child_pointer(&pointer, name)));
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    pending.push((child_pointer(&pointer, name), name, field));
                }
            }
            Value::Array(items) => {
                let secret_words = if is_command(key) { secret_indexes(items) } else { Vec::new() };
                for (index, item) in items.iter().enumerate() {
                    let key = if secret_words.contains(&index) { "token" } else { key };
                    pending.push((format!("{pointer}/{index}"), key, item));
                }
            }
            _ if may_be_secret(key, &text_of(value), has_private_url) => secrets.push(pointer),
            _ => {}
        }
    }
    secrets
}

fn has_cel(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.contains_key("$cel") || fields.values().any(has_cel),
        Value::Array(items) => items.iter().any(has_cel),
        _ => false,
    }
}

/// Pointers to all of a mapping but its expressions, which a reviewer has to see. `key` is the
/// nearest key above `value`.
fn secrets_beside_cel(pointer: String, key: &str, value: &Value) -> Vec<String> {
    match value {
        Value::String(expression) if key == "$cel" && !may_hold_secret(expression) => Vec::new(),
        _ if is_sensitive_name(key) || !has_cel(value) => vec![pointer],
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, field)| {
                secrets_beside_cel(child_pointer(&pointer, name), name, field)
            })
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| secrets_beside_cel(format!("{pointer}/{index}"), key, item))
            .collect(),
        _ => vec![pointer],
    }
}

/// The words of a command that hold the value of a flag such as `--token`.
fn secret_indexes(command: &[Value]) -> Vec<usize> {
    let words: Vec<String> = command.iter().map(text_of).collect();
    secret_arguments(&words).map(|(index, _)| index).collect()
}

fn child_pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn is_command(key: &str) -> bool {
    matches!(key, "command" | "entrypoint")
}

fn may_be_secret(key: &str, text: &str, has_private_url: bool) -> bool {
    if SECRET_KEYS.contains(&key) || text.starts_with(ENCRYPTED_PREFIX) {
        return true;
    }
    if URL_KEYS.contains(&key) {
        let is_private = has_private_url && matches!(key, "url" | "base_url" | "address");
        let has_reference_default = text.contains(":-");
        return is_private
            || has_reference_default
            || text.split_whitespace().any(has_userinfo_or_query);
    }
    if is_command(key) {
        let words: Vec<String> = text.split_whitespace().map(String::from).collect();
        return words.iter().any(|word| has_userinfo_or_query(word))
            || secret_arguments(&words).next().is_some();
    }
    false
}

fn has_userinfo_or_query(url: &str) -> bool {
    let authority = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    authority.is_some_and(|authority| authority.contains('@'))
        || url.contains('?') && url.contains('=')
}

/// Keeps references, and a short label such as `Bearer ` before one. Masks their defaults.
fn mask_text(text: &str) -> String {
    if text.starts_with("$.input") {
        return text.into();
    }
    let mut masked = String::new();
    let mut rest = text;
    while let Some((literal, after_opening)) = rest.split_once("${")
        // `$${` is an escape, not a reference.
        && !literal.ends_with('$')
        && let Some((reference, after_closing)) = after_opening.split_once('}')
    {
        masked += if literal.is_empty() || is_label(literal) { literal } else { MASK };
        masked += &match reference.split_once(":-") {
            Some((name, _)) => format!("${{{name}:-{MASK}}}"),
            None => format!("${{{reference}}}"),
        };
        rest = after_closing;
    }
    if !rest.is_empty() || text.is_empty() {
        masked += MASK;
    }
    masked
}

fn is_label(literal: &str) -> bool {
    literal.len() <= 24
        && !literal.contains(|c: char| c.is_ascii_digit())
        && literal.ends_with([' ', '=', ':', '/'])
}
