//! `remora can-i`: one access decision, with the rule that decides.

use std::process::ExitCode;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Paths;
use super::terminal::{note, print, print_json};
use crate::config::{AccessQuestion, Loader};
use crate::review::{answer_all, escape_invisible};
use crate::store::MovedConfig;

#[derive(clap::Args)]
pub struct Args {
    /// A user's name, or `anonymous`
    user: String,
    /// SERVER/TOOL, SERVER/prompt:NAME or SERVER/resource:URI
    #[arg(value_name = "SERVER/NAME")]
    call: String,
    /// The call's arguments, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = parse_object)]
    args: Option<Map<String, Value>>,
    /// Ask for one of the user's keys
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
    /// Assume that a tool which is not locked is annotated read-only
    #[arg(long)]
    read_only: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let Args { user, call, args, key, read_only, json } = args;
    let mut loader = Loader::offline(&paths.config);
    match paths.state() {
        Ok(state) => loader = loader.with_managed(&state),
        Err(error) if error.is::<MovedConfig>() => return Err(error),
        // Without a state folder, the files are all that there is.
        Err(_) => {}
    }
    let desired = Arc::new(loader.load().result?);
    desired.written.check_complete("the answer")?;
    let question = AccessQuestion { user, key, call, args: args.unwrap_or_default(), read_only };
    let answer = match answer_all(&desired, &[&question]).remove(0) {
        Ok(answer) => answer,
        Err(why) => {
            // Not 1, which a script would take for "no".
            note!("error: {}", escape_invisible(&why));
            return Ok(ExitCode::from(2));
        }
    };
    if json {
        print_json(&serde_json::to_string_pretty(&answer)?)?;
    } else {
        let verdict = if answer.allowed { "yes" } else { "no" };
        print(&format!("{verdict}: {}\n", escape_invisible(&answer.reason)))?;
    }
    Ok(if answer.allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
