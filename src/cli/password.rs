//! `remora password hash`: a bcrypt hash for `password_hash`.

use std::process::ExitCode;

use anyhow::ensure;

use super::terminal::{print, read_secret};
use crate::secret::hash_password;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Read a password of at least 8 characters from stdin and print its bcrypt hash
    Hash,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Command::Hash = args.command;
    let password = read_secret("password")?;
    ensure!(!password.expose().contains('\n'), "a password is one line");
    print(&format!("{}\n", hash_password(password.expose())?))?;
    Ok(ExitCode::SUCCESS)
}
