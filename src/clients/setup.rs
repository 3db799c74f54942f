//! Ready-to-paste configuration for well-known MCP clients.

use clap::ValueEnum;
use percent_encoding::utf8_percent_encode;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::Settings;
use crate::table::SEARCH_ENDPOINT;
use crate::util::{COMPONENT, escape_json, shell_quote};

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum McpClient {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
}

/// How a client reaches the gateway.
pub enum ClientTransport {
    Http {
        url: String,
        auth: ClientAuth,
    },
    /// The client starts a stdio instance of its own.
    Stdio {
        program: String,
        arguments: Vec<String>,
    },
}

/// How a client on HTTP says whose it is.
#[derive(Clone, Copy, PartialEq)]
pub enum ClientAuth {
    Nothing,
    Key,
    /// It finds `oauth_server` by itself.
    SignIn,
}

#[derive(Serialize)]
pub struct ClientSetup {
    pub client: McpClient,
    pub title: &'static str,
    pub file: &'static str,
    /// What goes into the file.
    pub text: String,
    /// A shell command that does the same.
    pub command: Option<String>,
    pub notes: Vec<&'static str>,
}

impl ClientTransport {
    /// To the endpoint of one server, or of all of them.
    pub fn http(settings: &Settings, base: &str, server: Option<&str>, needs_key: bool) -> Self {
        let url = match server {
            Some(server) => {
                format!("{base}{}/{}", settings.http_path, utf8_percent_encode(server, COMPONENT))
            }
            None => format!("{base}{}", settings.http_path),
        };
        // A client only signs in once it is refused, and with `anonymous` it never is.
        let auth = match (needs_key, &settings.oauth_server, &settings.anonymous) {
            (false, ..) => ClientAuth::Nothing,
            (true, Some(_), None) => ClientAuth::SignIn,
            (true, ..) => ClientAuth::Key,
        };
        Self::Http { url, auth }
    }

    pub fn auth(&self) -> ClientAuth {
        match self {
            Self::Http { auth, .. } => *auth,
            Self::Stdio { .. } => ClientAuth::Nothing,
        }
    }
}

impl McpClient {
    pub fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::Cursor => "Cursor",
            Self::Vscode => "VS Code",
            Self::Codex => "Codex",
        }
    }

    fn config_file(self) -> &'static str {
        match self {
            Self::ClaudeCode => ".mcp.json",
            Self::ClaudeDesktop => "claude_desktop_config.json",
            Self::Cursor => ".cursor/mcp.json",
            Self::Vscode => ".vscode/mcp.json",
            Self::Codex => "~/.codex/config.toml",
        }
    }

    /// The setup never holds a key, so the client's file can be committed.
    pub fn setup(self, server: Option<&str>, transport: &ClientTransport) -> ClientSetup {
        let name = match server {
            None | Some(SEARCH_ENDPOINT) => "remora",
            Some(server) => server,
        };
        let command = match self {
            Self::ClaudeCode => Some(claude_mcp_add_command(name, transport)),
            _ => None,
        };
        ClientSetup {
            client: self,
            title: self.title(),
            file: self.config_file(),
            text: escape_json(&self.config_text(name, transport)),
            command,
            notes: self.notes(transport),
        }
    }

    fn needs_key(self, transport: &ClientTransport) -> bool {
        match transport.auth() {
            ClientAuth::Nothing => false,
            ClientAuth::Key => true,
            // Its file launches `remora bridge`, which does not sign in.
            ClientAuth::SignIn => self == Self::ClaudeDesktop,
        }
    }

    fn config_text(self, name: &str, transport: &ClientTransport) -> String {
        let entry = self.server_entry(transport);
        let config = match self {
            Self::Codex => return toml_table(&format!("mcp_servers.{}", toml_key(name)), &entry),
            Self::Vscode if self.needs_key(transport) => {
                let key_prompt = json!({
                    "type": "promptString",
                    "id": "remora-key",
                    "description": "Your Remora API key",
                    "password": true,
                });
                json!({"inputs": [key_prompt], "servers": {name: entry}})
            }
            Self::Vscode => json!({"servers": {name: entry}}),
            Self::ClaudeCode | Self::ClaudeDesktop | Self::Cursor => {
                json!({"mcpServers": {name: entry}})
            }
        };
        format!("{config:#}")
    }

    /// The gateway's entry in the client's list of servers.
    fn server_entry(self, transport: &ClientTransport) -> Value {
        let (type_name, mut entry) = match transport {
            ClientTransport::Stdio { program, arguments } => {
                ("stdio", json!({"command": program, "args": arguments}))
            }
            // Claude Desktop skips an entry that has a `url`.
            ClientTransport::Http { url, .. } if self == Self::ClaudeDesktop => {
                ("stdio", json!({"command": "remora", "args": ["bridge", url]}))
            }
            ClientTransport::Http { url, .. } => ("http", json!({"url": url})),
        };
        if matches!(self, Self::ClaudeCode | Self::Vscode)
            && let Some(fields) = entry.as_object_mut()
        {
            fields.shift_insert(0, "type".into(), type_name.into());
        }
        if self.needs_key(transport) {
            let bearer = |key| json!({"Authorization": format!("Bearer {key}")});
            match self {
                Self::ClaudeCode => entry["headers"] = bearer("${REMORA_KEY}"),
                Self::ClaudeDesktop => entry["env"] = json!({"REMORA_KEY": "YOUR_KEY"}),
                Self::Cursor => entry["headers"] = bearer("${env:REMORA_KEY}"),
                Self::Vscode => entry["headers"] = bearer("${input:remora-key}"),
                Self::Codex => entry["bearer_token_env_var"] = "REMORA_KEY".into(),
            }
        }
        entry
    }

    fn notes(self, transport: &ClientTransport) -> Vec<&'static str> {
        let mut notes = Vec::new();
        if self.needs_key(transport) {
            notes.push(match self {
                Self::ClaudeDesktop => "Replace YOUR_KEY with your API key.",
                Self::Vscode => "VS Code asks for your API key once, and stores it.",
                _ => "Set REMORA_KEY to your API key in the environment that starts the client.",
            });
        }
        if transport.auth() == ClientAuth::SignIn {
            notes.push(match self {
                Self::ClaudeCode => "Then sign in, with `/mcp` in Claude Code.",
                Self::ClaudeDesktop => {
                    "If the gateway is on the internet, add its URL as a custom connector instead, \
                     which needs no key."
                }
                Self::Codex => "Then sign in, with `codex mcp login` and the entry's name.",
                Self::Cursor | Self::Vscode => "The client then asks you to sign in.",
            });
        }
        match (self, transport) {
            (Self::ClaudeDesktop, ClientTransport::Http { .. }) => notes.push(
                "Claude Desktop only launches commands, so `remora` must be installed on that \
                 machine. If it is not found, give its full path.",
            ),
            (Self::Vscode, ClientTransport::Http { .. }) => notes.push(
                "VS Code takes at most 128 tools. With more, connect one server, or `_search`.",
            ),
            _ => {}
        }
        notes
    }
}

fn toml_key(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_bare { name.into() } else { Value::from(name).to_string() }
}

/// The values must be strings or lists of strings, which JSON and TOML write and escape alike.
fn toml_table(name: &str, object: &Value) -> String {
    let mut lines = vec![format!("[{name}]")];
    if let Some(fields) = object.as_object() {
        lines.extend(fields.iter().map(|(key, value)| format!("{key} = {value}")));
    }
    lines.join("\n")
}

fn claude_mcp_add_command(name: &str, transport: &ClientTransport) -> String {
    let name = shell_quote(name);
    match transport {
        ClientTransport::Http { url, auth } => {
            let header = if *auth == ClientAuth::Key {
                " --header \"Authorization: Bearer $REMORA_KEY\""
            } else {
                ""
            };
            format!("claude mcp add --transport http {name} {}{header}", shell_quote(url))
        }
        ClientTransport::Stdio { program, arguments } => {
            let mut words = vec![shell_quote(program)];
            words.extend(arguments.iter().map(|argument| shell_quote(argument)));
            format!("claude mcp add {name} -- {}", words.join(" "))
        }
    }
}
