//! Putting the gateway's entry into a client's file, beside all that is there.

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use url::{Origin, Url};

use super::client::McpClient;
use super::entry::{GATEWAY_NAME, entry_name};
use super::transport::ClientTransport;
use super::{json_file, toml_file};

/// What says how the gateway is reached. A client refuses an entry that has two ways.
const ADDRESS_KEYS: [&str; 5] = ["type", "url", "httpUrl", "command", "args"];
/// What only an entry with a command, or only one with a URL, may have.
const STDIO_KEYS: [&str; 4] = ["env", "env_vars", "environment", "cwd"];
const HTTP_KEYS: [&str; 8] = [
    "headers",
    "headersHelper",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
    "auth",
    "authProviderType",
    "oauth",
];
/// Where an entry has its key.
const KEY_POINTERS: [&str; 5] = [
    "/headers/Authorization",
    "/env_http_headers/Authorization",
    "/http_headers/Authorization",
    "/bearer_token_env_var",
    "/env/REMORA_KEY",
];

pub struct Merged {
    pub text: String,
    /// Whether a value of the earlier entry has been changed or removed.
    pub replaces_values: bool,
    /// The keys of the earlier entry that were meant for another host, and are gone.
    pub dropped: Vec<&'static str>,
}

impl McpClient {
    /// `text` is that of the client's file, and may be empty.
    pub fn merge(
        self,
        text: &str,
        server: Option<&str>,
        transport: &ClientTransport,
    ) -> anyhow::Result<Merged> {
        let body = text.trim_start_matches('\u{feff}');
        let read = if self == Self::Codex { toml_file::read } else { json_file::read };
        let before = read(body)?;
        let name = entry_name(server);
        let mut after = before.clone();

        let mut list = member(&mut after, self.list_key())?;
        // opencode 2 has this further level, and also reads files that lack it.
        if self == Self::Opencode
            && list["servers"].is_object()
            && list["servers"]["type"].is_null()
        {
            list = &mut list["servers"];
        }
        let entry = member(list, name)?;
        let wanted = self.entry(transport);
        ensure!(
            name == GATEWAY_NAME || *entry == json!({}) || leads_to_route(entry, &wanted, name),
            "it has a server `{name}` of its own; rename or remove that entry first"
        );
        let earlier = entry.clone();
        let dropped = drop_credentials_for_other_host(entry, &wanted);
        update(entry, wanted);
        let replaces_values = !is_within(&earlier, entry);

        if let Some(prompt) = self.key_prompt(transport) {
            if after["inputs"].is_null() {
                after["inputs"] = json!([]);
            }
            let inputs = after["inputs"].as_array_mut().context("its `inputs` is not a list")?;
            if !inputs.iter().any(|input| input["id"] == prompt["id"]) {
                inputs.push(prompt);
            }
        }

        let edited = if after == before {
            body.into()
        } else if self == Self::Codex {
            toml_file::edit(body, self.list_key(), name, &after)?
        } else {
            json_file::edit(body, &before, &after)?
        };
        ensure!(
            read(&edited).is_ok_and(|it| it == after),
            "the edit would change more than the entry"
        );
        let byte_order_mark = &text[..text.len() - body.len()];
        Ok(Merged { text: format!("{byte_order_mark}{edited}"), replaces_values, dropped })
    }
}

/// The object under `key`, which is made if it is missing.
fn member<'a>(parent: &'a mut Value, key: &str) -> anyhow::Result<&'a mut Value> {
    let fields = parent.as_object_mut().context("it does not hold an object")?;
    let value = fields.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = json!({});
    }
    ensure!(value.is_object(), "its `{key}` is not an object");
    Ok(value)
}

fn url_of(entry: &Value) -> Option<Url> {
    let bridged = entry["args"].get(1).filter(|_| entry["args"][0] == "bridge");
    Url::parse(entry.get("url").or(entry.get("httpUrl")).or(bridged)?.as_str()?).ok()
}

fn origin_of(entry: &Value) -> Option<Origin> {
    url_of(entry).map(|url| url.origin())
}

/// Whether the entry has a URL such as the gateway has for that server.
fn leads_to_route(entry: &Value, wanted: &Value, server: &str) -> bool {
    origin_of(entry) == origin_of(wanted)
        && url_of(entry).is_some_and(|url| url.path().ends_with(&format!("/{server}")))
}

/// Any header may be a secret, so none follows the entry to another host. Returns the keys it took.
fn drop_credentials_for_other_host(entry: &mut Value, wanted: &Value) -> Vec<&'static str> {
    let is_same_host = origin_of(entry) == origin_of(wanted);
    let Some(fields) = entry.as_object_mut().filter(|_| !is_same_host) else { return Vec::new() };
    HTTP_KEYS.into_iter().filter(|key| fields.shift_remove(*key).is_some()).collect()
}

/// Keeps the user's own settings, such as a timeout, and their key while the host is the same.
fn update(entry: &mut Value, mut wanted: Value) {
    let is_same_host = origin_of(entry) == origin_of(&wanted);
    // Claude Desktop's user may have had to give the program's full path.
    if wanted["command"] == GATEWAY_NAME
        && entry["command"].as_str().is_some_and(|path| path.ends_with("/remora"))
    {
        wanted["command"] = entry["command"].clone();
    }
    let keeps_key = is_same_host && KEY_POINTERS.iter().any(|it| wanted.pointer(it).is_some());
    for pointer in KEY_POINTERS {
        if keeps_key {
            if let (Some(own), Some(key)) = (entry.pointer(pointer), wanted.pointer_mut(pointer)) {
                key.clone_from(own);
            }
        } else if let Some((parent, key)) = pointer.rsplit_once('/')
            && let Some(Value::Object(fields)) = entry.pointer_mut(parent)
        {
            fields.retain(|name, _| !is_same_name(parent, name, key));
        }
    }

    let has_command = wanted.get("command").is_some();
    let other_keys = if has_command { &HTTP_KEYS[..] } else { &STDIO_KEYS[..] };
    if let Some(fields) = entry.as_object_mut() {
        fields.retain(|key, value| {
            let is_outdated = ADDRESS_KEYS.contains(&key.as_str())
                || other_keys.contains(&key.as_str())
                // It would keep opencode from signing in.
                || key == "oauth" && *value == false;
            !is_outdated || wanted.get(key).is_some()
        });
    }
    for (key, value) in wanted.as_object().into_iter().flatten() {
        match (&mut entry[key], value) {
            (Value::Object(own), Value::Object(fields)) => {
                for (name, value) in fields {
                    if !own.keys().any(|it| is_same_name(key, it, name)) {
                        own.insert(name.clone(), value.clone());
                    }
                }
            }
            (Value::Array(own), Value::Array(names)) if key == "env_vars" => {
                own.extend(Vec::from_iter(names.iter().filter(|it| !own.contains(it)).cloned()));
            }
            (own, _) => *own = value.clone(),
        }
    }
}

/// The name of a header, unlike that of a variable, is the same in any case.
fn is_same_name(section: &str, one: &str, other: &str) -> bool {
    if section.ends_with("headers") { one.eq_ignore_ascii_case(other) } else { one == other }
}

/// Whether `whole` has every value of `part`.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(fields), _) => fields.iter().all(|(key, it)| is_within(it, &whole[key])),
        (Value::Array(start), Value::Array(items)) => items.starts_with(start),
        _ => part == whole,
    }
}
