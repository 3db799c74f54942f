//! Whether an edit of a server changes who receives its secrets.
//!
//! Every setting counts unless it is known to be harmless, so a new key is safe before anybody has
//! thought about it. Even a variable can name a host, a proxy or code to load.

use std::collections::BTreeMap;

use serde_json::Value;
use url::Url;

use crate::config::entry::text_of;

/// These, and whatever is below them, have no say in which program or origin gets a secret.
const HARMLESS: &[&str] = &[
    // What callers are offered.
    "display_name",
    "enabled",
    "prefix",
    "expose",
    "hide",
    "overrides",
    "instructions",
    "ignore_warnings",
    "result_size",
    "unknown_arguments",
    // How the same program or origin is spoken to. `url`, `spec` and the image say which that is.
    "type",
    "port",
    "path",
    "health_check",
    "protocol_version",
    "forward_roots",
    "timeout",
    // How it is run.
    "isolation",
    "idle_timeout",
    "memory",
    "cpus",
    "read_only",
    // The credential itself, and what it is good for.
    "auth.token",
    "auth.client_secret",
    "auth.scopes",
    "auth.per_user",
];

/// The last word in the name of a variable or a header that holds a credential and nothing else.
const CREDENTIAL_WORDS: [&str; 5] = ["token", "key", "secret", "password", "authorization"];

/// Each scalar's text, by the keys and indexes that lead to it.
type Settings = BTreeMap<Vec<String>, String>;

/// The first setting that may send a secret elsewhere, such as `image` or `env.API_URL`. Both
/// entries must have their secrets in the clear.
pub fn changed_receiver(before: &Value, after: &Value) -> Option<String> {
    // The provider is discovered from the whole URL.
    let uses_oauth = after["auth"]["type"] == "oauth";
    let (before, after) = (flatten(before), flatten(after));
    let is_harmless = |path: &Vec<String>| {
        let keys: Vec<_> = path.iter().map(String::as_str).collect();
        match (&keys[..], before.get(path), after.get(path)) {
            (_, old, new) if old == new => true,
            (["url"], Some(old), Some(new)) => !uses_oauth && differs_only_in_path(old, new),
            (["env" | "headers", name], Some(_), Some(new)) => is_credential(name, new),
            _ => HARMLESS.iter().any(|key| keys.starts_with(&Vec::from_iter(key.split('.')))),
        }
    };
    let changed = after.keys().chain(before.keys()).find(|path| !is_harmless(path))?;
    Some(changed.join("."))
}

fn flatten(entry: &Value) -> Settings {
    let mut settings = Settings::new();
    let mut pending = vec![(Vec::new(), entry)];
    while let Some((path, value)) = pending.pop() {
        let below = |step: String| [&path[..], &[step]].concat();
        match value {
            Value::Object(fields) => {
                pending.extend(fields.iter().map(|(key, field)| (below(key.clone()), field)));
            }
            // An empty list is a setting too: it clears an image's entrypoint.
            Value::Array(items) if !items.is_empty() => {
                let indexed = items.iter().enumerate();
                pending.extend(indexed.map(|(index, item)| (below(index.to_string()), item)));
            }
            _ => {
                settings.insert(path, text_of(value));
            }
        }
    }
    settings
}

/// A redirect may take a credential to any path of its origin anyway.
fn differs_only_in_path(old: &str, new: &str) -> bool {
    let (Ok(old), Ok(mut new)) = (Url::parse(old), Url::parse(new)) else { return false };
    new.set_path(old.path());
    old == new
}

/// Rotating one credential does not ask for the others.
fn is_credential(name: &str, value: &str) -> bool {
    let last_word = name.rsplit(['_', '-']).next().unwrap_or(name);
    CREDENTIAL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(last_word))
        && !value.contains("://")
}
