//! The well-known clients, and where each keeps its servers.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum McpClient {
    ClaudeCode,
    ClaudeDesktop,
    ClaudeAi,
    Chatgpt,
    Codex,
    Cursor,
    Gemini,
    Opencode,
    Vscode,
}

impl McpClient {
    pub fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::ClaudeAi => "claude.ai",
            Self::Chatgpt => "ChatGPT",
            Self::Codex => "Codex",
            Self::Cursor => "Cursor",
            Self::Gemini => "Gemini CLI",
            Self::Opencode => "opencode",
            Self::Vscode => "VS Code",
        }
    }

    /// Whether it runs on its maker's servers. It then has no file, and takes only a URL.
    pub fn is_hosted(self) -> bool {
        matches!(self, Self::ClaudeAi | Self::Chatgpt)
    }

    /// Where its set-up goes, as its user knows that place.
    pub(super) fn place(self) -> &'static str {
        match self {
            Self::ClaudeCode => ".mcp.json",
            Self::ClaudeDesktop => "claude_desktop_config.json",
            Self::ClaudeAi => "claude.ai's connectors, as a custom connector",
            Self::Chatgpt => "ChatGPT's apps, in developer mode",
            Self::Codex => "~/.codex/config.toml",
            Self::Cursor => ".cursor/mcp.json",
            Self::Gemini => ".gemini/settings.json",
            Self::Opencode => "opencode.json",
            Self::Vscode => ".vscode/mcp.json",
        }
    }

    /// Its file on this machine. A project's is in the current folder.
    pub fn path(self) -> Option<PathBuf> {
        match self {
            Self::ClaudeAi | Self::Chatgpt => None,
            Self::ClaudeDesktop => Some(dirs::config_dir()?.join("Claude").join(self.place())),
            Self::Codex => {
                let folder = match std::env::var_os("CODEX_HOME") {
                    Some(folder) if !folder.is_empty() => folder.into(),
                    _ => dirs::home_dir()?.join(".codex"),
                };
                Some(folder.join("config.toml"))
            }
            Self::Opencode if Path::new("opencode.jsonc").exists() => Some("opencode.jsonc".into()),
            _ => Some(self.place().into()),
        }
    }

    /// The key of its file that the servers are under.
    pub(super) fn list_key(self) -> &'static str {
        match self {
            Self::Codex => "mcp_servers",
            Self::Opencode => "mcp",
            Self::Vscode => "servers",
            _ => "mcpServers",
        }
    }
}
