//! Explaining an "Unknown tool" error.
//!
//! A client gets that same error whether a tool is missing, disabled or denied. Whoever runs
//! `remora call` can read the files, and so may be told which.

use anyhow::anyhow;

use crate::cli::running::RunningGateway;
use crate::config::{Desired, Personalize, Resolved, ServerKind, closest};
use crate::dispatch::unknown_name;
use crate::protocol::{Listing, RpcError};
use crate::table::Table;
use crate::util::shell_quote;

/// The two names of a tool.
struct ToolNames<'a> {
    /// As clients call it, with its server's prefix.
    merged: &'a str,
    /// `SERVER/TOOL`, as rules and `remora can-i` write it.
    in_rules: String,
    needs_apps: bool,
}

/// The error's message, with a hint if it says that the tool `name` is unknown.
pub async fn explain_error(
    error: RpcError,
    running: &RunningGateway,
    name: &str,
    user: Option<&str>,
) -> anyhow::Error {
    // In JSON-RPC, only its message tells this error from others about invalid parameters.
    if error.message != unknown_name(Listing::Tools, name).message {
        return anyhow!(error.message);
    }
    let desired = running.control.table.load().desired.clone();
    let has_prefix = |prefix: &String| !prefix.is_empty() && name.starts_with(prefix);
    let is_owner_known = desired.tool(name).is_some()
        || desired.servers.iter().any(|server| has_prefix(&server.prefix));
    if !is_owner_known && let Ok(mut operator) = running.caller(None) {
        // The tool that was meant may belong to a server that is still starting.
        running.gateway.wait_for_lists(&mut operator).await.ok();
    }
    let hint = hint(&running.control.table.load(), name, user);
    anyhow!("{}; {}", error.message, hint.as_deref().unwrap_or("`remora tools` lists them"))
}

fn hint(table: &Table, name: &str, user: Option<&str>) -> Option<String> {
    if let Some(why) = why_unavailable(&table.desired, name, user) {
        return Some(why);
    }
    let tools = tool_names(table);
    if let Some(ToolNames { in_rules, needs_apps, .. }) =
        tools.iter().find(|tool| tool.merged == name)
    {
        if *needs_apps {
            return Some("only a client with MCP Apps can call it, or the console".into());
        }
        // No rule applies to a call without a user.
        let user = shell_quote(user?);
        let in_rules = shell_quote(in_rules);
        return Some(format!("the rules deny it, and `remora can-i {user} {in_rules}` says why"));
    }
    // The name may be written as in a rule, or lack its server's prefix.
    let suffix = format!("/{name}");
    let same_tool =
        tools.iter().find(|tool| tool.in_rules == name || tool.in_rules.ends_with(&suffix));
    let meant = match same_tool {
        Some(tool) => tool.merged,
        None => closest(name, tools.iter().map(|tool| tool.merged))?,
    };
    Some(format!("did you mean `{meant}`?"))
}

fn tool_names(table: &Table) -> Vec<ToolNames<'_>> {
    let mut tools = Vec::new();
    for entry in table.entries.iter() {
        if entry.listing == Listing::Tools
            && let Some(merged) = entry.merged_name.as_deref()
        {
            let in_rules = format!("{}/{}", entry.server, entry.upstream_name);
            tools.push(ToolNames { merged, in_rules, needs_apps: !entry.is_listed_to(false) });
        }
    }
    tools
}

/// Why the declared tool of this name, or else the server with its prefix, cannot be used.
fn why_unavailable(desired: &Desired, name: &str, user: Option<&str>) -> Option<String> {
    if let Some(tool) = desired.tool(name) {
        let why = why_unresolved(&tool.backend, user)?;
        return Some(format!("it {why}"));
    }
    let server = desired
        .servers
        .iter()
        .find(|server| !server.prefix.is_empty() && name.starts_with(&server.prefix))?;
    let why = match &server.kind {
        ServerKind::Mcp(launch) => why_unresolved(launch, user)?,
        ServerKind::OpenApi(api) => why_unresolved(api, user)?,
    };
    Some(format!("server `{}` {why}", server.name))
}

/// Why there are no settings for `user`, as a sentence without its subject.
fn why_unresolved<T: Personalize>(settings: &Resolved<T>, user: Option<&str>) -> Option<String> {
    match settings {
        Resolved::Disabled(why) => Some(format!("is disabled: {why}")),
        Resolved::PerUser(_) if settings.lacks_credential(user) => {
            Some("needs --user, and that user's own credential".into())
        }
        Resolved::PerUser(_) | Resolved::Shared(_) => None,
    }
}
