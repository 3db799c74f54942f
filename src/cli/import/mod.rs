//! `remora import`: a client's list of servers, as Remora's YAML.

mod convert;
mod jsonc;
mod read;
mod variables;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::terminal::print;
use crate::config::ExtractedSecrets;
use crate::telemetry::Escaped;
use convert::ClientEntry;

/// Leaves room for a number after the name.
const MAX_NAME_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// A file of Claude Code, Claude Desktop, Cursor, VS Code or Codex; `-` reads stdin
    file: PathBuf,
}

pub fn run(Args { file }: Args) -> anyhow::Result<ExitCode> {
    let document =
        read::document(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut servers = convert_servers(&document, &workspace_folder(&file)?);
    ensure!(
        !servers.is_empty(),
        "{} has no server to import under `mcpServers`, `servers` or `mcp_servers`",
        file.display()
    );

    // The YAML is meant to be committed, so each secret in it becomes a reference to a variable.
    let mut secrets = ExtractedSecrets::default();
    for server in &mut servers {
        secrets.take_from(server);
    }
    let yaml = serde_yaml::to_string(&json!({"servers": servers}))?;
    print(&(heading(&secrets) + &yaml))?;
    Ok(ExitCode::SUCCESS)
}

/// Converts each server that it can, and says on stderr what does not carry over.
fn convert_servers(document: &Value, workspace: &str) -> Vec<Value> {
    let mut servers = Vec::new();
    for (client_name, fields) in read::servers(document) {
        let note = |text: &str| eprintln!("{}: {}", Escaped(client_name), Escaped(text));
        let entry = ClientEntry { fields, workspace };
        match entry.to_server(&unused_name(client_name, &servers)) {
            Ok(server) => {
                for left_out in entry.left_out_notes() {
                    note(&left_out);
                }
                servers.push(server);
            }
            Err(why) => note(&format!("skipped, because {why}")),
        }
    }
    servers
}

/// A YAML comment that names the variables to set. Empty if there are none.
fn heading(secrets: &ExtractedSecrets) -> String {
    if secrets.0.is_empty() {
        return String::new();
    }
    let mut heading =
        String::from("# Set these variables to the secrets that the client's file holds:\n");
    for (variable, _) in &secrets.0 {
        heading += &format!("#   {variable}\n");
    }
    heading
}

/// What an editor means by `${workspaceFolder}` in this file.
fn workspace_folder(file: &Path) -> anyhow::Result<String> {
    let mut folder = std::path::absolute(file)?;
    folder.pop();
    if folder.ends_with(".vscode") || folder.ends_with(".cursor") {
        folder.pop();
    }
    Ok(folder.display().to_string())
}

/// A valid server name made from the client's, with a number after it if it is taken.
fn unused_name(client_name: &str, servers: &[Value]) -> String {
    let words: Vec<&str> = client_name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let mut stem = words.join("-").to_ascii_lowercase();
    stem.truncate(MAX_NAME_CHARS);
    if stem.is_empty() {
        stem = "server".into();
    }
    let mut name = stem.clone();
    let mut number = 1;
    while servers.iter().any(|server| server["name"] == name) {
        number += 1;
        name = format!("{stem}-{number}");
    }
    name
}
