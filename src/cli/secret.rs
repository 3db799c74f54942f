//! `remora secret`: age keys, and values that are safe to commit.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{self, ExitCode};

use anyhow::{Context, ensure};

use super::Paths;
use crate::config::encrypted_value;
use crate::secret::{MasterKey, PublicKey, Secret};

const LONGEST: u64 = 1 << 20;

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
    match output {
        None => print!("{}", key.to_file().expose()),
        Some(path) => File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .and_then(|mut file| file.write_all(key.to_file().expose().as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?,
    }
    eprintln!("Public key: {}", key.public());
    Ok(())
}

fn encrypt(recipients: &[String], paths: &Paths) -> anyhow::Result<()> {
    // Parsed here, because clap would repeat a private key that was given by mistake.
    let mut keys: Vec<PublicKey> =
        recipients.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
    let secret = read_secret("secret")?;
    if keys.is_empty() {
        let own = MasterKey::open(&paths.state()?)?.public();
        eprintln!("Encrypted for this gateway's key, {own}");
        keys.push(own);
    }
    println!("{}", encrypted_value(&PublicKey::encrypt(&keys, secret.expose().as_bytes())?));
    Ok(())
}

/// All of a pipe, or one line from a terminal, without its line break.
pub(super) fn read_secret(what: &str) -> anyhow::Result<Secret> {
    let (stdin, mut text) = (io::stdin(), String::new());
    let mut input = stdin.lock().take(LONGEST + 1);
    let outcome = if stdin.is_terminal() {
        let stty = |mode| process::Command::new("stty").arg(mode).status();
        stty("-echo").with_context(|| format!("cannot hide what you type; pipe the {what} in"))?;
        eprint!("Type the {what}: ");
        let outcome = input.read_line(&mut text);
        stty("echo")?;
        eprintln!();
        outcome
    } else {
        input.read_to_string(&mut text)
    };
    let size = outcome.with_context(|| format!("cannot read the {what} from stdin"))?;
    ensure!(size as u64 <= LONGEST, "the {what} is larger than 1 MiB");
    let text = text.trim_end_matches(['\r', '\n']);
    ensure!(!text.is_empty(), "the {what} is empty; give it on stdin");
    Ok(Secret::new(text))
}
