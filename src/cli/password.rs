//! `remora password hash`: a bcrypt hash for `password_hash`.

use std::process::ExitCode;

use super::Paths;
use super::secret::read_secret;
use crate::secret::hash_password;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Read a password from stdin and print its bcrypt hash
    Hash,
}

pub fn run(Args { command: Command::Hash }: Args, _: &Paths) -> anyhow::Result<ExitCode> {
    let password = read_secret("password")?;
    anyhow::ensure!(!password.expose().contains('\n'), "a password is one line");
    println!("{}", hash_password(password.expose())?);
    Ok(ExitCode::SUCCESS)
}
