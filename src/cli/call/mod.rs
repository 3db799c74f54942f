//! `remora call`: calls one tool through a gateway in this process.

mod unknown_tool;

use std::process::ExitCode;

use super::Paths;
use super::running::RunningGateway;
use super::terminal::print;
use crate::dispatch::CallerRequest;
use crate::protocol::{Json, Method, Object};
use unknown_tool::explain_error;

#[derive(clap::Args)]
pub struct Args {
    /// The tool, as `remora tools` names it
    name: String,
    /// Its arguments, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = parse_object)]
    args: Json,
    /// Show the request that would be sent, with secrets masked, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Call with this user's rights and credentials
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Print the whole result as JSON
    #[arg(long)]
    json: bool,
}

fn parse_object(text: &str) -> Result<Json, String> {
    Object::parse(&text.to_owned().into()).map(Json::from).map_err(|error| error.to_string())
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    RunningGateway::for_command(paths, paths.loader()?, async |running| call(args, running).await)
}

async fn call(args: Args, running: &RunningGateway) -> anyhow::Result<ExitCode> {
    let Args { name, args: arguments, dry_run, user, json } = args;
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
    let output = if json { format!("{}\n", result.to_json()) } else { render(&result) };
    print(&output)?;
    Ok(if result.is_true("isError") { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The result's content blocks or, if it has none, its structured content.
fn render(result: &Object) -> String {
    let blocks = result.get("content").and_then(Json::items).unwrap_or_default();
    if blocks.is_empty() {
        return result.get("structuredContent").map(render_block).unwrap_or_default();
    }
    blocks.iter().map(render_block).collect()
}

/// Text as it is, and anything else as JSON.
fn render_block(block: &Json) -> String {
    let fields = block.object().unwrap_or_default();
    match fields.text("text") {
        Some(text) => format!("{text}\n"),
        None => format!("{block}\n"),
    }
}
