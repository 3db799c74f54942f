//! `remora call`: calls one tool through a gateway in this process, or the one at `--url`.

mod unknown_tool;

use std::process::ExitCode;

use super::daemon::DaemonAddress;
use super::remote_tools::RemoteTools;
use super::running::RunningGateway;
use super::terminal::{note, print, print_escaped, print_json};
use super::{Paths, block_on};
use crate::dispatch::CallerRequest;
use crate::protocol::{Json, Method, Object};
use crate::util::{Escaped, escape_lines};
use unknown_tool::explain_error;

/// How the block with a backend's headers begins.
const HEADERS_START: &str = r#"{"headers":{"#;

#[derive(clap::Args)]
pub struct Args {
    /// The tool, as `remora tools` names it
    name: String,
    /// Its arguments, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_object)]
    args: Json,
    /// Show the request that would be sent, with secrets masked, and send nothing
    #[arg(long, conflicts_with = "url")]
    dry_run: bool,
    /// Call with this user's rights and credentials
    #[arg(long, value_name = "NAME", conflicts_with = "url")]
    user: Option<String>,
    /// Print the whole result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: DaemonAddress,
}

fn parse_object(text: &str) -> Result<Json, String> {
    Object::parse(&text.to_owned().into()).map(Json::from).map_err(|error| error.to_string())
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    if let Some(url) = &args.daemon.url {
        let name = args.name.as_str();
        let params = Object::new().with("name", name).with("arguments", args.args.clone());
        let result =
            block_on(async { RemoteTools::list(url, paths).await?.call(name, params).await })?;
        return print_result(&result, args.json);
    }
    RunningGateway::for_command(paths, paths.loader()?, async |running| call(args, running).await)
}

async fn call(args: Args, running: &RunningGateway) -> anyhow::Result<ExitCode> {
    let Args { name, args: arguments, dry_run, user, json, .. } = args;
    let caller = running.caller(user.clone())?;
    let params = Object::new().with("name", name.as_str()).with("arguments", arguments);
    let request = CallerRequest::new(Method::CallTool, params);
    let explain = |error| explain_error(error, running, &name, user.as_deref());

    if dry_run {
        match running.gateway.preview(caller, request).await {
            Ok(preview) => print(&preview)?,
            Err(error) => return Err(explain(error).await),
        }
        return Ok(ExitCode::SUCCESS);
    }
    let result = match running.gateway.serve_internal(caller, request).await {
        Ok(result) => result,
        Err(error) => return Err(explain(error).await),
    };
    print_result(&result, json)
}

fn print_result(result: &Object, json: bool) -> anyhow::Result<ExitCode> {
    if json {
        print_json(&result.to_json().to_string())?;
    } else {
        print_content(result)?;
    }
    Ok(if result.is_true("isError") { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The result's content blocks or, if it has none, its structured content.
fn print_content(result: &Object) -> std::io::Result<()> {
    let blocks = result.get("content").and_then(Json::items).unwrap_or_default();
    let structured = result.get("structuredContent").filter(|_| blocks.is_empty());
    for (index, block) in blocks.chain(structured.cloned()).enumerate() {
        match block.object().unwrap_or_default().text("text") {
            // The body alone is on stdout, so that it can be piped on.
            Some(text) if index > 0 && text.starts_with(HEADERS_START) => {
                note!("{}", Escaped(&text))
            }
            Some(text) => print_text(&text)?,
            None => print_json(&block.to_string())?,
        }
    }
    Ok(())
}

/// Text that is JSON keeps its value, so that it can be piped on.
fn print_text(text: &str) -> std::io::Result<()> {
    let escaped = escape_lines(text);
    if escaped != text {
        if Json::parse(text.to_owned().into()).is_ok() {
            return print_json(text);
        }
        note!("note: control characters in the result are spelled out; --json keeps them exact");
    }
    print_escaped(&(escaped + "\n"))
}
