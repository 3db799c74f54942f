//! Ready-to-paste set-up for well-known MCP clients.

use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config::Settings;

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
}

/// How a client reaches the gateway.
pub enum Way {
    Http {
        url: String,
        needs_key: bool,
    },
    /// It starts a copy of its own.
    Stdio {
        program: String,
        arguments: Vec<String>,
    },
}

#[derive(Serialize)]
pub struct Setup {
    pub client: Client,
    pub title: &'static str,
    pub file: &'static str,
    /// What goes into the file.
    pub text: String,
    /// A shell command that does the same.
    pub command: Option<String>,
    pub notes: Vec<&'static str>,
}

impl Way {
    pub fn http(settings: &Settings, base: &str, server: Option<&str>, needs_key: bool) -> Self {
        let below = server.map(|server| format!("/{server}")).unwrap_or_default();
        Self::Http { url: format!("{base}{}{below}", settings.http_path), needs_key }
    }
}

impl Client {
    pub(super) fn title_and_file(self) -> (&'static str, &'static str) {
        match self {
            Self::ClaudeCode => ("Claude Code", ".mcp.json"),
            Self::ClaudeDesktop => ("Claude Desktop", "claude_desktop_config.json"),
            Self::Cursor => ("Cursor", ".cursor/mcp.json"),
            Self::Vscode => ("VS Code", ".vscode/mcp.json"),
            Self::Codex => ("Codex", "~/.codex/config.toml"),
        }
    }

    /// It never holds a key, so the file can be committed.
    pub fn setup(self, server: Option<&str>, way: &Way) -> Setup {
        let name = server.filter(|server| *server != "_search").unwrap_or("remora");
        let needs_key = matches!(way, Way::Http { needs_key: true, .. });
        let entry = self.entry(way);
        let text = match self {
            // JSON's strings and lists of strings are TOML's too.
            Self::Codex => (entry.as_object().into_iter().flatten())
                .fold(format!("[mcp_servers.{name}]"), |text, (key, value)| {
                    format!("{text}\n{key} = {value}")
                }),
            Self::Vscode if needs_key => {
                let input = json!({
                    "type": "promptString",
                    "id": "remora-key",
                    "description": "Your Remora API key",
                    "password": true,
                });
                format!("{:#}", json!({"inputs": [input], "servers": {name: entry}}))
            }
            Self::Vscode => format!("{:#}", json!({"servers": {name: entry}})),
            _ => format!("{:#}", json!({"mcpServers": {name: entry}})),
        };
        let (title, file) = self.title_and_file();
        let command = (self == Self::ClaudeCode).then(|| claude_command(name, way));
        Setup { client: self, title, file, text, command, notes: self.notes(way, needs_key) }
    }

    fn entry(self, way: &Way) -> Value {
        let (kind, mut entry) = match way {
            Way::Stdio { program, arguments } => {
                ("stdio", json!({"command": program, "args": arguments}))
            }
            // It skips an entry with a `url`.
            Way::Http { url, .. } if self == Self::ClaudeDesktop => {
                ("stdio", json!({"command": "remora", "args": ["bridge", url]}))
            }
            Way::Http { url, .. } => ("http", json!({"url": url})),
        };
        if let (Self::ClaudeCode | Self::Vscode, Some(fields)) = (self, entry.as_object_mut()) {
            fields.shift_insert(0, "type".into(), kind.into());
        }
        if matches!(way, Way::Http { needs_key: true, .. }) {
            let header = |key| ("headers", json!({"Authorization": format!("Bearer {key}")}));
            let (field, value) = match self {
                Self::ClaudeCode => header("${REMORA_KEY}"),
                Self::ClaudeDesktop => ("env", json!({"REMORA_KEY": "YOUR_KEY"})),
                Self::Cursor => header("${env:REMORA_KEY}"),
                Self::Vscode => header("${input:remora-key}"),
                Self::Codex => ("bearer_token_env_var", "REMORA_KEY".into()),
            };
            entry[field] = value;
        }
        entry
    }

    fn notes(self, way: &Way, needs_key: bool) -> Vec<&'static str> {
        let key = needs_key.then_some(match self {
            Self::ClaudeDesktop => "Replace YOUR_KEY with your API key.",
            Self::Vscode => "VS Code asks for your API key once, and stores it.",
            _ => "Set REMORA_KEY to your API key in the environment that starts the client.",
        });
        let other = match (self, way) {
            (Self::ClaudeDesktop, Way::Http { .. }) => Some(
                "Claude Desktop only launches commands, so `remora` must be installed on that \
                 machine. If it is not found, give its full path.",
            ),
            (Self::Vscode, Way::Http { .. }) => Some(
                "VS Code takes at most 128 tools. With more, connect one server, or `_search`.",
            ),
            _ => None,
        };
        key.into_iter().chain(other).collect()
    }
}

fn claude_command(name: &str, way: &Way) -> String {
    match way {
        Way::Http { url, needs_key } => {
            let key =
                if *needs_key { " --header \"Authorization: Bearer $REMORA_KEY\"" } else { "" };
            format!("claude mcp add --transport http {name} {}{key}", quoted(url))
        }
        Way::Stdio { program, arguments } => ([program].into_iter().chain(arguments))
            .fold(format!("claude mcp add {name} --"), |text, word| text + " " + &quoted(word)),
    }
}

fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
