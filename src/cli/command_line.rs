//! Parsing the command line, running the command, and reporting its error.

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use super::daemon::DaemonAddress;
use super::terminal::note;
use super::{
    Paths, add, approvals, bridge, call, can_i, client, completions, egress_helper, healthcheck,
    import, init, key, lock, login, logout, logs, password, plan, restart, schema, search, secret,
    serve, status, test, tools, user, validate,
};
use crate::config::Faults;

/// An MCP gateway driven by YAML files that it watches.
#[derive(Parser)]
#[command(name = "remora", version)]
struct Cli {
    #[command(flatten)]
    paths: Paths,
    // For `remora` without a command, which serves.
    #[command(flatten)]
    serve: serve::Args,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway (the default)
    Serve(serve::Args),
    /// Write a starter configuration and its schema
    Init(init::Args),
    /// Add a server to the configuration, and show its tools
    Add(add::Args),
    /// Look for servers in the MCP registry
    Search(search::Args),
    /// Add a user with a key to the configuration
    User(user::Args),
    /// Check the configuration and report every fault
    Validate(validate::Args),
    /// Print the configuration's JSON Schema
    Schema(schema::Args),
    /// List the tools, straight from the configuration or from a running gateway
    Tools(tools::Args),
    /// Call a tool, straight from the configuration or through a running gateway
    Call(call::Args),
    /// Connect a client that only starts commands to a running gateway
    Bridge(bridge::Args),
    /// Show how the running daemon and its servers are doing
    Status(status::Args),
    /// Show the daemon's request log, and a server's stderr
    Logs(logs::Args),
    /// List the calls that wait for a person
    Approvals(approvals::ListArgs),
    /// Let a waiting call run, once
    Approve(approvals::ApproveArgs),
    /// Refuse a waiting call
    Refuse(approvals::RefuseArgs),
    /// Sign in to a server that wants OAuth
    Login(login::Args),
    /// Forget the sign-in to a server
    Logout(logout::Args),
    /// Have the running daemon start a server anew
    Restart(restart::Args),
    /// Succeed if the daemon answers
    Healthcheck(DaemonAddress),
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
    /// Print the set-up that connects a client, or write it into the client's file
    Client(client::Args),
    /// Turn a client's list of servers into YAML
    Import(import::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    #[command(hide = true)]
    EgressHelper,
}

/// Runs the `remora` program.
pub fn main() -> ExitCode {
    let Cli { paths, serve, command } = Cli::parse();
    if command.is_some() && serve != serve::Args::default() {
        let message = "--transport, --listen and --user go after the command's name";
        Cli::command().error(ErrorKind::ArgumentConflict, message).exit();
    }
    #[cfg(target_os = "linux")]
    if let Err(error) = crate::launch::hide_from_children() {
        note!("warning: local servers can read Remora's variables in /proc: {error}");
    }
    match run(command.unwrap_or(Command::Serve(serve)), &paths) {
        Ok(exit_code) => exit_code,
        Err(error) => {
            match error.downcast_ref::<Faults>() {
                // Each fault has a heading of its own.
                Some(faults) => note!("{faults}"),
                None => note!("error: {error:#}"),
            }
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, paths: &Paths) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(args) => serve::run(args, paths),
        Command::Init(args) => init::run(args, paths),
        Command::Add(args) => add::run(args, paths),
        Command::Search(args) => search::run(args, paths),
        Command::User(args) => user::run(args, paths),
        Command::Validate(args) => validate::run(args, paths),
        Command::Schema(args) => schema::run(args, paths),
        Command::Tools(args) => tools::run(args, paths),
        Command::Call(args) => call::run(args, paths),
        Command::Bridge(args) => bridge::run(args, paths),
        Command::Status(args) => status::run(args, paths),
        Command::Logs(args) => logs::run(args, paths),
        Command::Approvals(args) => approvals::list(args, paths),
        Command::Approve(args) => approvals::approve(args, paths),
        Command::Refuse(args) => approvals::refuse(args, paths),
        Command::Login(args) => login::run(args, paths),
        Command::Logout(args) => logout::run(args, paths),
        Command::Restart(args) => restart::run(args, paths),
        Command::Healthcheck(address) => healthcheck::run(address, paths),
        Command::Plan(args) => plan::run(args, paths),
        Command::Lock(args) => lock::run(args, paths),
        Command::CanI(args) => can_i::run(args, paths),
        Command::Test(args) => test::run(args, paths),
        Command::Key(args) => key::run(args),
        Command::Password(args) => password::run(args),
        Command::Secret(args) => secret::run(args, paths),
        Command::Client(args) => client::run(args, paths),
        Command::Import(args) => import::run(args, paths),
        Command::Completions(args) => completions::run(args, Cli::command()),
        Command::EgressHelper => egress_helper::run(),
    }
}
