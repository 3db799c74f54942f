//! `remora secret`: age keys, and values that are safe to commit.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;

use super::Paths;
use super::terminal::read_secret;
use crate::config::encrypted_value;
use crate::secret::{MasterKey, PublicKey};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a new age key, for REMORA_AGE_KEY or REMORA_AGE_KEY_FILE
    Keygen {
        /// Write it to this new file, readable by you alone
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Read a secret from stdin and print it as an `encrypted:` value
    Encrypt {
        /// A public key to encrypt for; may be repeated [default: the gateway's own]
        #[arg(short, long, value_name = "age1…")]
        recipient: Vec<String>,
    },
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Keygen { output } => keygen(output)?,
        Command::Encrypt { recipient } => encrypt(&recipient, paths)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn keygen(output: Option<PathBuf>) -> anyhow::Result<()> {
    let key = MasterKey::generate();
    let contents = key.to_file_contents();
    match output {
        Some(path) => create_private_file(&path, contents.expose())
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => print!("{}", contents.expose()),
    }
    eprintln!("Public key: {}", key.public_key());
    Ok(())
}

/// Fails if the file exists, so that no key is ever overwritten.
fn create_private_file(path: &Path, contents: &str) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(contents.as_bytes())
}

fn encrypt(recipients: &[String], paths: &Paths) -> anyhow::Result<()> {
    // Not parsed by clap, whose error would print a private key that was given by mistake.
    let mut keys: Vec<PublicKey> =
        recipients.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
    let secret = read_secret("secret")?;
    if keys.is_empty() {
        let gateway_key = MasterKey::open(&paths.state()?)?.public_key();
        eprintln!("Encrypted for this gateway's key, {gateway_key}");
        keys.push(gateway_key);
    }
    let ciphertext = PublicKey::encrypt(&keys, secret.expose().as_bytes())?;
    println!("{}", encrypted_value(&ciphertext));
    Ok(())
}
