//! `remora call`

use std::process::ExitCode;

use anyhow::anyhow;

use super::Paths;
use super::running::Running;
use crate::config::{Resolved, ServerKind, closest};
use crate::dispatch::{Request, unknown};
use crate::protocol::{Json, Listing, Method, Object, RpcError};
use crate::table::Table;

#[derive(clap::Args)]
pub struct Args {
    /// The tool, as `remora tools` names it
    name: String,
    /// Its arguments, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = json_object)]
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

fn json_object(text: &str) -> Result<Json, String> {
    Object::parse(&text.to_owned().into()).map(Json::from).map_err(|error| error.to_string())
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    Running::for_command(paths, async |running| {
        let (gateway, caller) = (&running.gateway, running.caller(args.user.clone())?);
        let params = Object::new().with("name", args.name.as_str()).with("arguments", args.args);
        let request = Request::new(Method::CallTool, params);
        let failed = |error| explain(error, running, &args.name, args.user.as_deref());
        if args.dry_run {
            return match gateway.preview(caller, request).await {
                Ok(preview) => super::print(&preview),
                Err(error) => Err(failed(error).await),
            };
        }
        let result = match gateway.serve_own(caller, request).await {
            Ok(result) => result,
            Err(error) => return Err(failed(error).await),
        };
        super::print(&if args.json {
            format!("{}\n", result.to_json())
        } else {
            readable(&result)
        })?;
        Ok(if result.is_true("isError") { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    })
}

/// A client is not told why a tool is unknown to it. Whoever can read the files may be.
async fn explain(
    error: RpcError,
    running: &Running,
    name: &str,
    user: Option<&str>,
) -> anyhow::Error {
    if error.message != unknown(Listing::Tools, name).message {
        return anyhow!(error.message);
    }
    if let Ok(mut caller) = running.caller(None) {
        // The tool that was meant may belong to a server that is still starting.
        running.gateway.settle_briefly(&mut caller).await.ok();
    }
    let why = why_unknown(&running.control.current.load(), name, user);
    anyhow!("{}; {}", error.message, why.as_deref().unwrap_or("`remora tools` lists them"))
}

fn why_unknown(table: &Table, name: &str, user: Option<&str>) -> Option<String> {
    let declared = table.desired.tools.iter().find(|tool| tool.name == name);
    let mut servers = table.desired.servers.iter();
    let server = servers.find(|it| !it.prefix.is_empty() && name.starts_with(&it.prefix));
    let unusable = match declared {
        Some(tool) => why_unusable(&tool.backend, user).map(|why| format!("it {why}")),
        None => server.and_then(|server| {
            let why = match &server.kind {
                ServerKind::Mcp(launch) => why_unusable(launch, user),
                ServerKind::OpenApi(api) => why_unusable(api, user),
            };
            Some(format!("server `{}` {}", server.name, why?))
        }),
    };
    let tools = table.entries.iter().filter(|entry| entry.listing == Listing::Tools);
    let tools = tools.filter_map(|entry| {
        Some((entry.merged.as_deref()?, format!("{}/{}", entry.server, entry.original)))
    });
    unusable.or_else(|| {
        if let Some((_, call)) = tools.clone().find(|(merged, _)| *merged == name) {
            let user = user?;
            return Some(format!("the rules deny it, and `remora can-i {user} {call}` says why"));
        }
        let as_ruled =
            tools.clone().find(|(_, call)| *call == name || call.ends_with(&format!("/{name}")));
        let meant = as_ruled.map(|(merged, _)| merged);
        let meant = meant.or_else(|| closest(name, tools.map(|(merged, _)| merged)))?;
        Some(format!("did you mean `{meant}`?"))
    })
}

fn why_unusable<T>(provision: &Resolved<T>, user: Option<&str>) -> Option<String> {
    match provision {
        Resolved::Disabled(why) => Some(format!("is disabled: {why}")),
        Resolved::PerUser(users) if !user.is_some_and(|user| users.contains_key(user)) => {
            Some("needs --user, and that user's own credential".into())
        }
        _ => None,
    }
}

/// Text blocks as they are, and anything else as JSON.
fn readable(result: &Object) -> String {
    let blocks = result.get("content").and_then(Json::items).filter(|blocks| !blocks.is_empty());
    let blocks =
        blocks.unwrap_or_else(|| result.get("structuredContent").cloned().into_iter().collect());
    let text = |block: &Json| Some(block.object().ok()?.text("text")?.into_owned());
    blocks.iter().map(|block| text(block).unwrap_or_else(|| block.to_string()) + "\n").collect()
}
