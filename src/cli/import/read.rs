//! Reading a client's file, and finding the servers in it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{anyhow, ensure};
use serde_json::Value;

use super::jsonc;

/// Large, because Claude Code keeps its history in the same file as its servers.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Where the various clients keep their servers, as JSON pointers.
const SERVER_LISTS: [&str; 5] =
    ["/mcpServers", "/servers", "/mcp_servers", "/mcp/servers", "/mcp.servers"];

/// Parses a file of TOML, or of JSON that may have comments and trailing commas. `-` is stdin.
pub fn document(file: &Path) -> anyhow::Result<Value> {
    let text = read_text(file)?;
    // Editors on Windows may write a byte order mark.
    let text = text.trim_start_matches('\u{feff}');
    let is_json = text.trim_start().starts_with(['{', '/']);
    if is_json {
        return Ok(serde_json::from_slice(&jsonc::to_json(text))?);
    }
    basic_toml::from_str(text).map_err(|error| anyhow!("it is neither JSON nor TOML: {error}"))
}

fn read_text(file: &Path) -> anyhow::Result<String> {
    let input: Box<dyn Read> =
        if file == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(file)?) };
    let mut text = String::new();
    input.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "it is larger than 64 MiB");
    Ok(text)
}

/// Each server's name and entry. One that is listed more than once, unchanged, is returned once.
pub fn servers(document: &Value) -> Vec<(&str, &Value)> {
    let mut lists: Vec<&Value> =
        SERVER_LISTS.iter().filter_map(|pointer| document.pointer(pointer)).collect();
    // Claude Code also has a list for each project.
    if let Some(projects) = document["projects"].as_object() {
        lists.extend(projects.values().map(|project| &project["mcpServers"]));
    }
    let mut servers = Vec::new();
    for (name, entry) in lists.into_iter().filter_map(Value::as_object).flatten() {
        let server = (name.as_str(), entry);
        if !servers.contains(&server) {
            servers.push(server);
        }
    }
    servers
}
