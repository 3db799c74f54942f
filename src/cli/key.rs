//! `remora key new`: an API key, and the hash that the files keep of it.

use std::process::ExitCode;

use serde_json::json;

use super::terminal::{note, print, print_json};
use crate::secret::{hash_key, new_key};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a new key and its SHA-256
    New {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Command::New { json } = args.command;
    let secret = new_key();
    let key = secret.expose();
    let sha256 = hash_key(key);
    if json {
        print_json(&format!("{:#}", json!({"key": key, "sha256": sha256})))?;
    } else {
        print(&format!("key:    {key}\nsha256: {sha256}\n"))?;
        note!(
            "\nGive the key to its user; it is stored nowhere. The hash goes under their `keys`:\n  \
             - {{name: laptop, sha256: {sha256}}}\n\
             It may use what their `roles` and `allow` let them; `allow: [\"*\"]` is everything."
        );
    }
    Ok(ExitCode::SUCCESS)
}
