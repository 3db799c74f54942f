//! A client's set-up, ready to paste, and what its user must do besides.

use serde::Serialize;
use serde_json::json;
use url::Url;

use super::client::McpClient;
use super::entry::{KEY_PLACEHOLDER, entry_name};
use super::toml_file;
use super::transport::{ClientAuth, ClientTransport};
use crate::table::SEARCH_ENDPOINT;
use crate::util::{escape_json, is_loopback, shell_quote};

/// For an entry's name and a tool's name together.
const CURSOR_MAX_NAMES: usize = 60;

#[derive(Serialize)]
pub struct ClientSetup {
    pub client: McpClient,
    pub title: &'static str,
    /// For a hosted client, the place in its settings.
    pub file: &'static str,
    /// What goes there.
    pub text: String,
    /// A shell command that does the same.
    pub command: Option<String>,
    pub notes: Vec<String>,
}

impl McpClient {
    /// The setup never holds a key, so the client's file can be committed.
    pub fn setup(self, server: Option<&str>, transport: &ClientTransport) -> ClientSetup {
        let name = entry_name(server);
        let command = match self {
            Self::ClaudeCode => Some(claude_mcp_add_command(name, transport)),
            _ => None,
        };
        let mut notes = Vec::from_iter(self.credential_note(name, transport));
        notes.extend(self.transport_note(transport));
        if self == Self::Cursor && server != Some(SEARCH_ENDPOINT) {
            notes.push(format!(
                "Cursor allows {CURSOR_MAX_NAMES} characters for the entry's name and a tool's together, \
                 so it hides a tool of more than {} characters. Shorten such a name with the \
                 server's `prefix` or `overrides`, or connect `_search`.",
                CURSOR_MAX_NAMES.saturating_sub(name.len())
            ));
        }
        ClientSetup {
            client: self,
            title: self.title(),
            file: self.place(),
            text: escape_json(&self.text(name, transport)),
            command,
            notes,
        }
    }

    fn text(self, name: &str, transport: &ClientTransport) -> String {
        let entry = self.entry(transport);
        if self.is_hosted() {
            return entry["url"].as_str().unwrap_or_default().into();
        }
        if self == Self::Codex {
            return toml_file::table_text(self.list_key(), name, &entry);
        }
        let mut file = json!({});
        if let Some(prompt) = self.key_prompt(transport) {
            file["inputs"] = json!([prompt]);
        }
        file[self.list_key()][name] = entry;
        format!("{file:#}")
    }

    fn credential_note(self, name: &str, transport: &ClientTransport) -> Option<String> {
        let name = shell_quote(name);
        Some(match (transport.auth(), self) {
            (ClientAuth::Nothing, _) => return None,
            (ClientAuth::Key, Self::ClaudeAi | Self::Chatgpt) => {
                format!("{} signs in, and sends no key: set `oauth_server: true`.", self.title())
            }
            (ClientAuth::Key, Self::ClaudeDesktop) => {
                format!("Replace {KEY_PLACEHOLDER} with your API key.")
            }
            (ClientAuth::Key, Self::Vscode) => {
                "VS Code asks for your API key once, and stores it.".into()
            }
            (ClientAuth::Key, _) => {
                "Set REMORA_KEY to your API key in the environment that starts the client.".into()
            }
            (ClientAuth::SignIn, Self::ClaudeDesktop) => format!(
                "Replace {KEY_PLACEHOLDER} with your API key. If the gateway is on the internet, \
                 add its URL as a custom connector instead, which needs no key."
            ),
            (ClientAuth::SignIn, Self::ClaudeCode) => {
                format!("Then sign in, with `claude mcp login {name}` or `/mcp` in Claude Code.")
            }
            (ClientAuth::SignIn, Self::Codex) => {
                format!("Then sign in, with `codex mcp login {name}`.")
            }
            (ClientAuth::SignIn, Self::Gemini) => {
                format!("Then sign in, with `/mcp auth {name}` in Gemini CLI.")
            }
            (ClientAuth::SignIn, Self::Opencode) => {
                format!("Then sign in, with `opencode mcp auth {name}` or `/mcps` in opencode.")
            }
            (ClientAuth::SignIn, _) => "The client then asks you to sign in.".into(),
        })
    }

    fn transport_note(self, transport: &ClientTransport) -> Option<String> {
        Some(match (self, transport) {
            (Self::ClaudeAi | Self::Chatgpt, ClientTransport::Http { url, .. })
                if !may_be_public(url) =>
            {
                format!(
                    "{} calls from the internet, and cannot reach this address: serve the gateway \
                     over HTTPS, and set `public_url`.",
                    self.title()
                )
            }
            (Self::ClaudeDesktop, ClientTransport::Http { .. }) => {
                "Claude Desktop only launches commands, so `remora` must be installed on that \
                 machine. If it is not found, give its full path."
                    .into()
            }
            (Self::ClaudeDesktop, ClientTransport::Stdio { variables, .. })
                if !variables.is_empty() =>
            {
                format!(
                    "Claude Desktop does not pass your variables on. Put those that Remora needs \
                     under `env` in the entry: {}.",
                    variables.join(", ")
                )
            }
            (Self::Codex | Self::Gemini, ClientTransport::Stdio { .. }) => format!(
                "{} passes on the variables that the entry names. When the configuration needs \
                 another, run this again.",
                self.title()
            ),
            (Self::Vscode, ClientTransport::Http { .. }) => {
                "VS Code takes at most 128 tools. With more, connect one server, or `_search`."
                    .into()
            }
            _ => return None,
        })
    }
}

fn may_be_public(url: &str) -> bool {
    Url::parse(url)
        .is_ok_and(|url| url.scheme() == "https" && !url.host_str().is_some_and(is_loopback))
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
        ClientTransport::Stdio { program, arguments, .. } => {
            let mut words = vec![shell_quote(program)];
            words.extend(arguments.iter().map(|argument| shell_quote(argument)));
            format!("claude mcp add {name} -- {}", words.join(" "))
        }
    }
}
