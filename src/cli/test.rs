//! `remora test`: the access decisions that the files say must hold.

use std::process::ExitCode;
use std::sync::Arc;

use serde_json::json;

use super::Paths;
use super::terminal::{note, print, print_json};
use crate::config::{AccessTest, Expectation, Loader};
use crate::review::{Answer, answer_all, count, escape_invisible};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let loaded = Loader::offline(&paths.config).load();
    let desired = Arc::new(loaded.result?);
    if loaded.warnings.warning_count() > 0 {
        note!("{}\n", loaded.warnings.without_notes());
    }
    desired.written.check_complete("the results")?;
    let questions: Vec<_> = desired.tests.iter().map(|test| &test.question).collect();
    let mut results = Vec::new();
    let mut failed = 0;
    for (test, answer) in desired.tests.iter().zip(answer_all(&desired, &questions)) {
        let answer = answer.map_err(anyhow::Error::msg)?;
        // A denial of something that does not exist proves nothing.
        let passed = answer.outcome() == test.expect && !answer.matches_nothing;
        if !passed {
            failed += 1;
        }
        if args.json {
            results.push(json!({
                "place": test.place.to_string(),
                "test": describe(test),
                "passed": passed,
                "answer": answer,
            }));
        } else if passed {
            print(&format!("ok    {}\n", describe(test)))?;
        } else {
            print_failure(test, &answer)?;
        }
    }
    let total = desired.tests.len();
    if args.json {
        let report = json!({"passed": total - failed, "failed": failed, "tests": results});
        print_json(&format!("{report:#}"))?;
    } else if total == 0 {
        print("the configuration has no `tests`\n")?;
    } else {
        print(&format!(
            "\n{}: {} passed, {failed} failed\n",
            count(total, "test"),
            total - failed
        ))?;
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_failure(test: &AccessTest, answer: &Answer) -> std::io::Result<()> {
    let outcome = match answer.outcome() {
        _ if answer.matches_nothing => "it matches nothing",
        Expectation::Allow => "it is allowed",
        Expectation::Ask => "it needs approval",
        Expectation::Deny => "it is denied",
    };
    print(&format!("FAIL  {}, {}\n", describe(test), test.place))?;
    print(&format!("      {outcome}: {}\n", escape_invisible(&answer.reason)))
}

/// What a test expects, as a sentence.
fn describe(AccessTest { question, expect, .. }: &AccessTest) -> String {
    let key = question.key.as_ref().map(|key| format!("'s key {key}")).unwrap_or_default();
    let args = if question.args.is_empty() {
        String::new()
    } else {
        format!(" with {}", json!(question.args))
    };
    let verb = match expect {
        Expectation::Allow => "may",
        Expectation::Ask => "must ask to",
        Expectation::Deny => "may not",
    };
    let after = if question.after.is_empty() {
        String::new()
    } else {
        format!(" after {}", question.after)
    };
    escape_invisible(&format!("{}{key} {verb} use {}{args}{after}", question.user, question.call))
}
