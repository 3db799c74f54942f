//! `remora import`: a client's list of servers, as Remora's YAML.

mod convert;
mod jsonc;
mod read;
mod variables;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::private_file::create_private_file;
use super::terminal::{note, print};
use crate::config::{ExtractedSecret, ExtractedSecrets};
use crate::util::{Escaped, escape_json, escape_lines, shell_quote};
use convert::ClientEntry;

/// Leaves room for a number after the name.
const MAX_NAME_CHARS: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// A file of Claude Code, Claude Desktop, Cursor, VS Code or Codex; `-` reads stdin
    file: PathBuf,
    /// Write the values of the references to this new file, readable by you alone
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
}

pub fn run(Args { file, env_file }: Args) -> anyhow::Result<ExitCode> {
    let document =
        read::document(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut servers = convert_servers(&document, &workspace_folder(&file)?);
    ensure!(
        !servers.is_empty(),
        "{} has no server to import under `mcpServers`, `servers` or `mcp_servers`",
        file.display()
    );

    // The YAML is meant to be committed, so each secret in it becomes a reference to a variable.
    let secrets = ExtractedSecrets::take_from(&mut servers);
    if let Some(path) = &env_file {
        create_private_file(path, &assignments(&secrets))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    print(&(heading(&secrets) + &to_yaml(&json!({"servers": servers}))?))?;
    explain_variables(&secrets, env_file.as_deref());
    Ok(ExitCode::SUCCESS)
}

/// Text that a terminal must not get as it is needs JSON's escapes, and JSON is YAML too.
fn to_yaml(config: &Value) -> anyhow::Result<String> {
    let yaml = serde_yaml::to_string(config)?;
    if escape_lines(&yaml) == yaml { Ok(yaml) } else { Ok(escape_json(&format!("{config:#}\n"))) }
}

/// `NAME='value'` for each, as a shell reads it.
fn assignments(secrets: &[ExtractedSecret]) -> String {
    let assignment = |ExtractedSecret { variable, value, .. }: &ExtractedSecret| {
        format!("{variable}='{}'\n", value.expose().replace('\'', r"'\''"))
    };
    secrets.iter().map(assignment).collect()
}

fn explain_variables(secrets: &[ExtractedSecret], env_file: Option<&Path>) {
    if secrets.is_empty() {
        return;
    }
    for ExtractedSecret { variable, origin, .. } in secrets {
        note!("{variable} stands for {}", Escaped(origin));
    }
    match env_file {
        // With a slash in it, `.` does not look for the file along the `PATH`.
        Some(path) => note!(
            "Keep their file out of Git, and set them before you start Remora:\n  set -a; . {}; set +a",
            shell_quote(&Path::new(".").join(path).to_string_lossy())
        ),
        None => {
            note!("Set them where Remora runs. `--env-file FILE` writes their values to a file.")
        }
    }
}

/// Converts each server that it can, and says on stderr what does not carry over.
fn convert_servers(document: &Value, workspace: &str) -> Vec<Value> {
    let mut servers = Vec::new();
    for (client_name, fields) in read::servers(document) {
        let remark = |text: &str| note!("{}: {}", Escaped(client_name), Escaped(text));
        let entry = ClientEntry { fields, workspace };
        match entry.to_server(&unused_name(client_name, &servers)) {
            Ok(server) => {
                for left_out in entry.left_out_notes() {
                    remark(&left_out);
                }
                servers.push(server);
            }
            Err(why) => remark(&format!("skipped, because {why}")),
        }
    }
    servers
}

/// A YAML comment that names the variables to set. Empty if there are none.
fn heading(secrets: &[ExtractedSecret]) -> String {
    if secrets.is_empty() {
        return String::new();
    }
    let mut heading =
        String::from("# Set these variables to the values that the client's file holds:\n");
    for ExtractedSecret { variable, .. } in secrets {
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
