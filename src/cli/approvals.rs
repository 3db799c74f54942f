//! `remora approvals`, `remora approve` and `remora refuse`: the calls that wait in the daemon.

use std::process::ExitCode;

use percent_encoding::utf8_percent_encode;
use serde_json::json;

use super::daemon::{DaemonAddress, DaemonClient};
use super::terminal::{note, print, print_json};
use super::{Paths, block_on};
use crate::policy::ANONYMOUS;
use crate::protocol::{Json, Object};
use crate::util::{COMPONENT, Escaped, spell_out_blanks};

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    daemon: DaemonAddress,
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// The approval, as `remora approvals` names it
    id: String,
    #[command(flatten)]
    daemon: DaemonAddress,
}

#[derive(clap::Args)]
pub struct RefuseArgs {
    #[command(flatten)]
    approval: ApproveArgs,
    /// What to tell the model
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

pub fn list(args: ListArgs, paths: &Paths) -> anyhow::Result<ExitCode> {
    let answer = block_on(DaemonClient::new(&args.daemon, paths).get_exact("/api/approvals"))?;
    if args.json {
        print_json(&answer.to_string())?;
        return Ok(ExitCode::SUCCESS);
    }
    let approvals = answer.object()?.get("approvals").and_then(Json::items).unwrap_or_default();
    if approvals.is_empty() {
        note!("No call is waiting.");
    }
    for approval in approvals {
        print(&describe(&approval.object()?))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn approve(args: ApproveArgs, paths: &Paths) -> anyhow::Result<ExitCode> {
    decide(args, "approve", None, paths)
}

pub fn refuse(args: RefuseArgs, paths: &Paths) -> anyhow::Result<ExitCode> {
    decide(args.approval, "refuse", args.note, paths)
}

fn decide(
    args: ApproveArgs,
    decision: &str,
    note: Option<String>,
    paths: &Paths,
) -> anyhow::Result<ExitCode> {
    let path = format!("/api/approvals/{}", utf8_percent_encode(&args.id, COMPONENT));
    let body = json!({"decision": decision, "note": note});
    let answer = block_on(DaemonClient::new(&args.daemon, paths).post(&path, &body))?;
    print(match answer["state"].as_str() {
        Some("approved") => "Approved.\n",
        Some("refused") => "Refused.\n",
        _ => "Approved, but it waits for another approver too.\n",
    })?;
    Ok(ExitCode::SUCCESS)
}

fn describe(approval: &Object) -> String {
    let text = |object: &Object, key| object.text(key).unwrap_or_default().into_owned();
    let call_of = |object: &Object| format!("{}/{}", text(object, "server"), text(object, "name"));
    let user = approval.text("user").unwrap_or(ANONYMOUS.into());
    let mut lines = vec![
        format!("{}  {user}  {}", text(approval, "id"), call_of(approval)),
        format!("  arguments: {}", approval.get("arguments").unwrap_or(&Json::NULL)),
        format!("  rule: {}", text(approval, "rule")),
        format!("  expires: {}", text(approval, "expires")),
    ];
    for mark in approval.get("marks").and_then(Json::items).unwrap_or_default() {
        let mark = mark.object().unwrap_or_default();
        lines.push(format!("  marked {} by {}", text(&mark, "label"), call_of(&mark)));
    }
    lines.iter().map(|line| format!("{}\n", Escaped(&spell_out_blanks(line)))).collect()
}
