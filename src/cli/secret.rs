//! `remora secret`: age keys, and values that are safe to commit.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};

use super::Paths;
use super::private_file::create_private_file;
use super::terminal::{note, print, read_secret};
use crate::config::{Loader, encrypted_value};
use crate::secret::{KeySource, MasterKey, PublicKey};
use crate::util::shell_quote;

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
        /// A public key to encrypt for; may be repeated [default: the file's `recipients`]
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
        None => print(contents.expose())?,
    }
    note!("Public key: {}", key.public_key());
    Ok(())
}

/// Whom a value is encrypted for.
struct Recipients {
    keys: Vec<PublicKey>,
    /// Where they came from, as the end of a sentence.
    source: String,
}

fn encrypt(flags: &[String], paths: &Paths) -> anyhow::Result<()> {
    // Before the secret is read, so that nobody types one in vain.
    let Recipients { keys, source } = choose_recipients(flags, paths)?;
    let secret = read_secret("secret")?;
    let ciphertext = PublicKey::encrypt(&keys, secret.expose().as_bytes())?;
    let names: Vec<String> = keys.iter().map(PublicKey::to_string).collect();
    note!("Encrypted for {}, {source}", names.join(" and "));
    print(&format!("{}\n", encrypted_value(&ciphertext)))?;
    Ok(())
}

fn choose_recipients(flags: &[String], paths: &Paths) -> anyhow::Result<Recipients> {
    if !flags.is_empty() {
        // Not parsed by clap, whose error would print a private key that was given by mistake.
        let keys = flags.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        return Ok(Recipients { keys, source: "from --recipient".into() });
    }
    let keys = Loader::offline(&paths.config).recipients()?;
    if keys.is_empty() {
        return local_key(paths);
    }
    Ok(Recipients { keys, source: format!("the `recipients` of {}", paths.config.display()) })
}

/// The key that a gateway would use if it were started here. None is made, since the gateway may
/// well be on another machine.
fn local_key(paths: &Paths) -> anyhow::Result<Recipients> {
    let state = paths.state()?;
    let lack = if paths.config.exists() { "names no `recipients`" } else { "does not exist" };
    let problem = format!("there is no key to encrypt for: {} {lack}", paths.config.display());
    let for_remote = "For a gateway on another machine, put its public key in `recipients: [age1…]`, \
                      or give it with --recipient.\n`remora secret encrypt` on that machine names it.";
    let Some(key) = MasterKey::find(&state)? else {
        let path = MasterKey::file_path(&state);
        bail!(
            "{problem}, and this machine has no key for it\n{for_remote}\n\
             For a gateway on this machine, make its key first:\n  \
             remora secret keygen --output {}",
            shell_quote(&path.to_string_lossy())
        );
    };
    let key = key.public_key();
    let place = match MasterKey::source(&state) {
        KeySource::Variable => "REMORA_AGE_KEY".into(),
        // Such as the key with which `remora login` on a laptop has stored a sign-in.
        KeySource::File { path, is_automatic: true } if !state.has_had_gateway() => bail!(
            "{problem}, and a command made {} for its own use\n{for_remote}\n\
             For a gateway on this machine, which would use that key, add:\n  --recipient {key}",
            path.display()
        ),
        KeySource::File { path, .. } => path.display().to_string(),
    };
    let source = format!(
        "the key in {place} on this machine\n\
         A gateway with another key cannot read it; name that one in `recipients`."
    );
    Ok(Recipients { keys: vec![key], source })
}
