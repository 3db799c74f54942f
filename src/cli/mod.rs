//! The command line. `command_line` parses it, and each command has a file or folder of its name.
//!
//! The doc comments on types that derive from clap are the text of `--help`.

mod command_line;

// The commands.
mod add;
mod approvals;
mod bridge;
mod call;
mod can_i;
mod client;
mod completions;
mod egress_helper;
mod healthcheck;
mod import;
mod init;
mod key;
mod lock;
mod login;
mod logout;
mod logs;
mod password;
mod plan;
mod restart;
mod schema;
mod search;
mod secret;
mod serve;
mod status;
mod test;
mod tools;
mod user;
mod validate;

// What the commands are built from.
mod columns;
mod daemon;
mod edit;
mod paths;
mod private_file;
mod remote_tools;
mod routes;
mod running;
mod runtime;
mod terminal;
mod vital;

pub use command_line::main;
use paths::Paths;
use runtime::block_on;
