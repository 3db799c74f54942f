//! The gateway's entry in each client's list of servers.

use serde_json::{Value, json};

use super::client::McpClient;
use super::transport::{ClientAuth, ClientTransport};
use crate::table::SEARCH_ENDPOINT;

/// The name of an entry for all servers.
pub const GATEWAY_NAME: &str = "remora";
/// Claude Desktop's file can refer to no variable.
pub const KEY_PLACEHOLDER: &str = "YOUR_KEY";

pub fn entry_name(server: Option<&str>) -> &str {
    match server {
        None | Some(SEARCH_ENDPOINT) => GATEWAY_NAME,
        Some(server) => server,
    }
}

impl McpClient {
    pub(super) fn needs_key(self, transport: &ClientTransport) -> bool {
        match transport.auth() {
            ClientAuth::Nothing => false,
            ClientAuth::Key => true,
            // Its file launches `remora bridge`, which does not sign in.
            ClientAuth::SignIn => self == Self::ClaudeDesktop,
        }
    }

    /// The member of VS Code's `inputs` that its entry refers to.
    pub(super) fn key_prompt(self, transport: &ClientTransport) -> Option<Value> {
        (self == Self::Vscode && self.needs_key(transport)).then(|| {
            json!({
                "type": "promptString",
                "id": "remora-key",
                "description": "Your Remora API key",
                "password": true,
            })
        })
    }

    pub(super) fn entry(self, transport: &ClientTransport) -> Value {
        let mut entry = match transport {
            ClientTransport::Stdio { program, arguments, variables } => {
                self.stdio_entry(program, arguments, variables)
            }
            ClientTransport::Http { url, .. } => self.http_entry(url),
        };
        if self.needs_key(transport) {
            self.add_key(&mut entry);
        }
        entry
    }

    fn stdio_entry(self, program: &str, arguments: &[String], variables: &[String]) -> Value {
        let mut entry = match self {
            Self::ClaudeCode | Self::Vscode => {
                json!({"type": "stdio", "command": program, "args": arguments})
            }
            Self::Opencode => {
                json!({"type": "local", "command": ([&[program.to_owned()], arguments].concat())})
            }
            // Without `required`, Codex goes on without the tools if they take over a second.
            Self::Codex => json!({"command": program, "args": arguments, "required": true}),
            _ => json!({"command": program, "args": arguments}),
        };
        // These two withhold variables that the entry does not name.
        if self == Self::Codex {
            entry["env_vars"] = json!(variables);
        } else if self == Self::Gemini {
            for variable in variables {
                entry["env"][variable] = format!("${{{variable}}}").into();
            }
        }
        entry
    }

    fn http_entry(self, url: &str) -> Value {
        match self {
            Self::ClaudeCode | Self::Vscode => json!({"type": "http", "url": url}),
            // It skips an entry that has a `url`.
            Self::ClaudeDesktop => json!({"command": "remora", "args": ["bridge", url]}),
            Self::Gemini => json!({"httpUrl": url}),
            Self::Opencode => json!({"type": "remote", "url": url}),
            Self::ClaudeAi | Self::Chatgpt | Self::Codex | Self::Cursor => json!({"url": url}),
        }
    }

    fn add_key(self, entry: &mut Value) {
        let bearer = |key| json!({"Authorization": format!("Bearer {key}")});
        match self {
            Self::ClaudeCode | Self::Gemini => entry["headers"] = bearer("${REMORA_KEY}"),
            Self::ClaudeDesktop => entry["env"] = json!({"REMORA_KEY": KEY_PLACEHOLDER}),
            Self::Codex => entry["bearer_token_env_var"] = "REMORA_KEY".into(),
            Self::Cursor => entry["headers"] = bearer("${env:REMORA_KEY}"),
            Self::Opencode => {
                entry["headers"] = bearer("{env:REMORA_KEY}");
                entry["oauth"] = false.into();
            }
            Self::Vscode => entry["headers"] = bearer("${input:remora-key}"),
            Self::ClaudeAi | Self::Chatgpt => {}
        }
    }
}
