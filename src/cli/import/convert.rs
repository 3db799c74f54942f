//! Converting one server of a client's file to an entry of Remora's `servers`.

use std::path::Path;

use serde_json::{Map, Value, json};
use url::Url;

use super::variables::{reference_to, rewrite_references};
use crate::config::variable_name;

/// The fields, in every client's spelling, that need no note. Any other is reported as left out.
const CONVERTED_FIELDS: &[&str] = &[
    "type",
    "transport",
    "command",
    "args",
    "env",
    "env_vars",
    "cwd",
    "url",
    "serverUrl",
    "httpUrl",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token",
    "bearer_token_env_var",
    "disabled",
    "enabled",
    "enabled_tools",
    "disabled_tools",
    "disabledTools",
    "tool_timeout_sec",
];

/// One server, as a client's file has it.
pub struct ClientEntry<'a> {
    pub fields: &'a Value,
    /// What `${workspaceFolder}` stands for.
    pub workspace: &'a str,
}

impl ClientEntry<'_> {
    /// Remora's entry for this server, or the reason why it cannot be imported.
    pub fn to_server(&self, name: &str) -> Result<Value, &'static str> {
        let mut server = if let Some(program) = self.first_text(&["command"]) {
            self.to_stdio_server(name, program)?
        } else if let Some(url) = self.first_text(&["url", "serverUrl", "httpUrl"]) {
            self.to_remote_server(name, url)?
        } else {
            return Err("it has neither a `command` nor a `url`");
        };
        if self.fields["disabled"] == true || self.fields["enabled"] == false {
            server["enabled"] = false.into();
        }
        if self.fields["enabled_tools"].is_array() {
            server["expose"] = json!(self.list("enabled_tools"));
        }
        let hidden = [self.list("disabled_tools"), self.list("disabledTools")].concat();
        if !hidden.is_empty() {
            server["hide"] = json!(hidden);
        }
        if let Some(seconds) = self.fields["tool_timeout_sec"].as_f64()
            && seconds >= 1.0
        {
            server["timeout"] = format!("{seconds:.0}s").into();
        }
        Ok(server)
    }

    /// A note for the user on each field that does not carry over.
    pub fn left_out_notes(&self) -> Vec<String> {
        let Some(fields) = self.fields.as_object() else { return Vec::new() };
        let mut notes: Vec<String> = fields
            .keys()
            .filter(|field| !CONVERTED_FIELDS.contains(&field.as_str()))
            .map(|field| match field.as_str() {
                "envFile" => "`envFile` is left out; list its variables under `env`".into(),
                "auth" | "oauth" => format!("`{field}` is left out; add `auth: {{type: oauth}}`"),
                _ => format!("`{field}` is left out"),
            })
            .collect();
        notes.extend(self.malformed_notes());
        notes
    }

    /// A note on each list or mapping of which `list` or `map` cannot take everything.
    fn malformed_notes(&self) -> Vec<String> {
        let is_nested = |value: &Value| value.is_array() || value.is_object();
        let mut notes = Vec::new();
        for field in ["args", "env", "headers", "http_headers"] {
            let is_whole = match &self.fields[field] {
                Value::Null => true,
                Value::Array(items) => field == "args" && !items.iter().any(is_nested),
                Value::Object(members) => field != "args" && !members.values().any(is_nested),
                _ => false,
            };
            if !is_whole {
                notes.push(format!("`{field}` has an unexpected shape, so some of it is left out"));
            }
        }
        notes
    }

    fn to_stdio_server(&self, name: &str, program: String) -> Result<Value, &'static str> {
        let mut command = self.command(program)?;
        if command.first().is_some_and(|program| Path::new(program).ends_with("remora")) {
            return Err("it is Remora itself");
        }
        let env = self.env(&command);
        escape_own_variables(&mut command, &env);
        let mut server = json!({"name": name, "type": "stdio", "command": command});
        if let Some(folder) = self.first_text(&["cwd"]) {
            server["working_dir"] = folder.into();
        }
        if !env.is_empty() {
            server["env"] = env.into();
        }
        Ok(server)
    }

    /// The program and its arguments, as separate words.
    fn command(&self, program: String) -> Result<Vec<String>, &'static str> {
        let arguments = self.list("args");
        // Cursor allows a whole command line in `command`. But a path may hold spaces too, and
        // must not be split.
        let is_unix_path = program.starts_with('/') && !program.contains(" -");
        let is_windows_path = program.contains('\\');
        if arguments.is_empty() && !is_unix_path && !is_windows_path {
            return shlex::split(&program).ok_or("its `command` has a quote that is not closed");
        }
        Ok([vec![program], arguments].concat())
    }

    /// A client's child process inherits the environment, and Remora's does not. So the variables
    /// that the entry passes on, in `env_vars` or as in `docker run -e NAME`, are added to `env`.
    fn env(&self, command: &[String]) -> Map<String, Value> {
        let mut inherited = self.list("env_vars");
        for pair in command.windows(2) {
            if let [flag, variable] = pair
                && matches!(flag.as_str(), "-e" | "--env")
                && *variable == variable_name(variable)
            {
                inherited.push(variable.clone());
            }
        }
        let mut env = self.map("env");
        for variable in inherited {
            env.entry(&variable).or_insert_with(|| reference_to(&variable).into());
        }
        env
    }

    fn to_remote_server(&self, name: &str, url: String) -> Result<Value, &'static str> {
        let is_http = Url::parse(&url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        let has_reference = url.contains("${");
        if !is_http && !has_reference {
            return Err("its `url` is not an HTTP address");
        }
        let mut server = json!({"name": name, "type": "remote", "url": url});
        let mut headers = self.headers();
        if let Some(token) = take_bearer_token(&mut headers).or_else(|| self.bearer_token()) {
            server["auth"] = json!({"type": "bearer", "token": token});
        }
        if !headers.is_empty() {
            server["headers"] = headers.into();
        }
        Ok(server)
    }

    fn headers(&self) -> Map<String, Value> {
        let mut headers = self.map("headers");
        headers.extend(self.map("http_headers"));
        for (header, variable) in self.map("env_http_headers") {
            headers.insert(header, reference_to(variable.as_str().unwrap_or_default()).into());
        }
        headers
    }

    /// Codex has fields for the token, where other clients write a header.
    fn bearer_token(&self) -> Option<String> {
        match self.first_text(&["bearer_token_env_var"]) {
            Some(variable) => Some(reference_to(&variable)),
            None => self.first_text(&["bearer_token"]),
        }
    }

    /// The first of these fields that is there and not blank.
    fn first_text(&self, fields: &[&str]) -> Option<String> {
        let mut texts = fields.iter().filter_map(|field| self.scalar(&self.fields[*field]));
        texts.find(|text| !text.trim().is_empty())
    }

    /// The scalars in an array. Empty if the field is anything else.
    fn list(&self, field: &str) -> Vec<String> {
        let Some(items) = self.fields[field].as_array() else { return Vec::new() };
        items.iter().filter_map(|item| self.scalar(item)).collect()
    }

    /// The scalars in an object, as strings. Empty if the field is anything else.
    fn map(&self, field: &str) -> Map<String, Value> {
        let Some(members) = self.fields[field].as_object() else { return Map::new() };
        members
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), self.scalar(value)?.into())))
            .collect()
    }

    /// A string with its references rewritten, or a number or boolean as text.
    fn scalar(&self, value: &Value) -> Option<String> {
        match value {
            Value::String(text) => Some(rewrite_references(text, self.workspace)),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        }
    }
}

/// A reference to a variable that the entry itself sets is for its program to expand, as `mcp-remote`
/// and a shell do. Remora would look for it among its own.
fn escape_own_variables(command: &mut [String], env: &Map<String, Value>) {
    for (variable, value) in env {
        let reference = reference_to(variable);
        if *value != reference {
            for word in &mut *command {
                *word = word.replace(&reference, &format!("${reference}"));
            }
        }
    }
}

/// Removes every `Authorization: Bearer` header, and returns the token of the last.
fn take_bearer_token(headers: &mut Map<String, Value>) -> Option<String> {
    let mut token = None;
    headers.retain(|header, value| {
        if header.eq_ignore_ascii_case("authorization")
            && let Some(bearer) = value.as_str().and_then(|value| value.strip_prefix("Bearer "))
        {
            token = Some(bearer.trim().to_owned());
            return false;
        }
        true
    });
    token
}
