//! `remora can-i`: one access decision, with the rule that decides.

use std::process::ExitCode;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Paths;
use super::terminal::{note, print, print_json};
use crate::config::{AccessQuestion, Expectation, Loader};
use crate::policy::Label;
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
    /// Assume that the caller has been given results of these labels
    #[arg(long, value_name = "LABELS", value_delimiter = ',', value_parser = Label::named)]
    after: Vec<Label>,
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
    let Args { user, call, args, key, after, read_only, json } = args;
    let mut loader = Loader::offline(&paths.config);
    match paths.state() {
        Ok(state) => loader = loader.with_managed(&state),
        Err(error) if error.is::<MovedConfig>() => return Err(error),
        // Without a state folder, the files are all that there is.
        Err(_) => {}
    }
    let desired = Arc::new(loader.load().result?);
    desired.written.check_complete("the answer")?;
    let after = after.into_iter().collect();
    let question =
        AccessQuestion { user, key, call, args: args.unwrap_or_default(), read_only, after };
    let answer = match answer_all(&desired, &[&question]).remove(0) {
        Ok(answer) => answer,
        Err(why) => {
            // Not 1, which a script would take for "no".
            note!("error: {}", escape_invisible(&why));
            return Ok(ExitCode::from(2));
        }
    };
    let (verdict, status) = match answer.outcome() {
        Expectation::Allow => ("yes", ExitCode::SUCCESS),
        Expectation::Deny => ("no", ExitCode::FAILURE),
        Expectation::Ask => ("ask", ExitCode::from(3)),
    };
    if json {
        print_json(&serde_json::to_string_pretty(&answer)?)?;
    } else {
        print(&format!("{verdict}: {}\n", escape_invisible(&answer.reason)))?;
    }
    Ok(status)
}
