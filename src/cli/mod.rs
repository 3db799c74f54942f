//! The command line: one file per command.

mod bridge;
mod call;
mod can_i;
mod client;
mod columns;
mod completions;
mod daemon;
mod import;
mod init;
mod key;
mod lock;
mod login;
mod logs;
mod password;
mod plan;
mod routes;
mod running;
mod schema;
mod secret;
mod serve;
mod status;
mod test;
mod tools;
mod validate;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::{Faults, Loader};
use crate::store::StateFolder;

/// An MCP gateway driven by YAML files that it watches.
#[derive(Parser)]
#[command(name = "remora", version)]
struct Cli {
    #[command(flatten)]
    paths: Paths,
    #[command(flatten)]
    serve: serve::Args,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
struct Paths {
    /// The top configuration file
    #[arg(short, long, global = true, env = "REMORA_CONFIG", default_value = "./remora.yaml")]
    config: PathBuf,
    /// Where Remora keeps its state [default: one folder per configuration]
    #[arg(long, global = true, env = "REMORA_STATE_DIR")]
    state_dir: Option<PathBuf>,
}

impl Paths {
    fn loader(&self) -> anyhow::Result<Loader> {
        Ok(Loader::new(&self.config, &self.state()?))
    }

    fn state(&self) -> anyhow::Result<StateFolder> {
        Ok(match &self.state_dir {
            Some(path) => StateFolder::at(path),
            None => StateFolder::for_config(&self.config),
        }?)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway (the default)
    Serve(serve::Args),
    /// Write a starter configuration and its schema
    Init(init::Args),
    /// Check the configuration and report every fault
    Validate(validate::Args),
    /// Print the configuration's JSON Schema
    Schema(schema::Args),
    /// List the tools, straight from the configuration
    Tools(tools::Args),
    /// Call a tool, straight from the configuration
    Call(call::Args),
    /// Connect a client that only starts commands to a running gateway
    Bridge(bridge::Args),
    /// Show how the running daemon and its servers are doing
    Status(status::Args),
    /// Show the daemon's request log, and a server's stderr
    Logs(logs::Args),
    /// Sign in to a server that wants OAuth
    Login(login::Args),
    /// Succeed if the daemon answers
    Healthcheck(daemon::Remote),
    /// Show what the configuration would change, access included
    Plan(plan::Args),
    /// Pin each server's image and tools in remora.lock
    Lock(lock::Args),
    /// Say whether a user may use something, and which rule decides
    CanI(can_i::Args),
    /// Run the configuration's access tests
    Test(test::Args),
    /// Make an API key
    Key(key::Args),
    /// Hash a password
    Password(password::Args),
    /// Make an encryption key, or encrypt a value for the configuration
    Secret(secret::Args),
    /// Print the set-up that connects a client
    Client(client::Args),
    /// Turn a client's list of servers into YAML
    Import(import::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

/// Runs the `remora` program.
pub fn main() -> ExitCode {
    let Cli { paths, serve, command } = Cli::parse();
    if command.is_some() && serve != serve::Args::default() {
        let misplaced = "--transport, --listen and --user go after the command's name";
        Cli::command().error(clap::error::ErrorKind::ArgumentConflict, misplaced).exit();
    }
    let outcome = match command.unwrap_or(Command::Serve(serve)) {
        Command::Serve(args) => serve::run(args, &paths),
        Command::Tools(args) => tools::run(args, &paths),
        Command::Call(args) => call::run(args, &paths),
        Command::Bridge(args) => bridge::run(args, &paths),
        Command::Status(args) => status::run(args, &paths),
        Command::Logs(args) => logs::run(args, &paths),
        Command::Login(args) => login::run(args, &paths),
        Command::Healthcheck(remote) => status::healthcheck(remote, &paths),
        Command::Init(args) => init::run(args, &paths),
        Command::Validate(args) => validate::run(args, &paths),
        Command::Schema(args) => schema::run(args, &paths),
        Command::Plan(args) => plan::run(args, &paths),
        Command::Lock(args) => lock::run(args, &paths),
        Command::CanI(args) => can_i::run(args, &paths),
        Command::Test(args) => test::run(args, &paths),
        Command::Key(args) => key::run(args, &paths),
        Command::Password(args) => password::run(args, &paths),
        Command::Secret(args) => secret::run(args, &paths),
        Command::Client(args) => client::run(args, &paths),
        Command::Import(args) => import::run(args),
        Command::Completions(args) => completions::run(args, &paths),
    };
    outcome.unwrap_or_else(|error| {
        match error.downcast_ref::<Faults>() {
            Some(faults) => eprintln!("{faults}"),
            None => eprintln!("error: {error:#}"),
        }
        ExitCode::FAILURE
    })
}

/// For long output, whose reader may be a `head` that has had enough.
fn print(text: &str) -> anyhow::Result<ExitCode> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // On one core, a scheduler that can share work only pays for the sharing.
    let mut builder = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    // Sockets are looked at less often under load, so that calls pass each stage in batches.
    let runtime = builder.event_interval(256).enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of stdin cannot be interrupted, and must not keep the process alive.
    runtime.shutdown_background();
    outcome
}
