//! How a model learns of the servers whose tools it is not shown yet: from the instructions, and
//! from a tool that gives the link.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::json;

use crate::dispatch::caller::Caller;
use crate::dispatch::failure::{Failure, unknown_name};
use crate::dispatch::gateway::Gateway;
use crate::dispatch::request::CallerRequest;
use crate::protocol::{CallError, Json, Listing, Method, Object, text_result};
use crate::table::{Group, Scope};
use crate::telemetry;

const TOOL: &str = "remora_connect";
const MAX_LINKS: usize = 50;

pub fn instructions(caller: &Caller) -> Option<String> {
    let groups = caller.table.unconnected_groups(&caller.principal, &caller.scope);
    let line = |group: &Group| Some(format!("\n- {}: {}", group.name, caller.connect_url(group)?));
    let links: String = groups.iter().take(MAX_LINKS).filter_map(|group| line(group)).collect();
    if links.is_empty() {
        return None;
    }
    Some(format!(
        "These servers have more tools once the user has connected them. If one is needed, give \
         the user its link, and never ask for a secret in the chat.{links}"
    ))
}

/// Appends the tool to a list of tools, if the caller has a server to connect.
///
/// Every model would pay for it, also where its user never wants that server. So it is listed with
/// `oauth_server`, whose clients may ignore instructions, and on the own route of a server that
/// lacks a secret.
pub fn add_tool(caller: &Caller, tools: Json) -> Json {
    let Caller { table, principal, scope, .. } = caller;
    let is_wanted = table.desired.settings.oauth_server.is_some()
        || (matches!(scope, Scope::Server(_))
            && table.personal_groups_in(scope).any(|group| table.awaits_secret(principal, group)));
    if !is_wanted {
        return tools;
    }
    let servers = unconnected_names(caller);
    if servers.is_empty() || !has_tool(caller) {
        return tools;
    }
    let tool = Json::of(&json!({
        "name": TOOL,
        "description": "Connect a server that needs the user's own sign-in or secret, after which its tools appear. Gives a link for the user to open. Never ask for a secret in the chat.",
        "inputSchema": {
            "type": "object",
            "properties": {"server": {"type": "string", "enum": servers}},
            "required": ["server"],
        },
        "annotations": {"readOnlyHint": true, "idempotentHint": true, "openWorldHint": false},
    }));
    Json::array(tools.items().unwrap_or_default().chain([tool]))
}

/// It changes when a user connects, or replaces a secret with which their server listed nothing.
/// That server is only started by their next list, so nothing else would tell them to ask for one.
pub fn fingerprint(caller: &Caller) -> u64 {
    let Caller { table, principal, scope, .. } = caller;
    let unlisted = table.personal_groups_in(scope).filter(|group| {
        caller.has_given_secret(group)
            && group.is_reached_by(principal)
            && group.catalog(caller.user()).is_none()
    });
    let upstreams = unlisted.filter_map(|group| group.upstream(caller.user()));
    let settings: Vec<_> = upstreams.map(|upstream| upstream.job().fingerprint).collect();
    BuildHasherDefault::<DefaultHasher>::new().hash_one((unconnected_names(caller), settings))
}

pub fn is_tool_call(caller: &Caller, request: &CallerRequest) -> bool {
    caller.console_url.is_some()
        && request.method == Method::CallTool
        && request.params.text("name").is_some_and(|name| name == TOOL)
        && has_tool(caller)
}

/// A server's own tool of that name wins.
fn has_tool(caller: &Caller) -> bool {
    let is_taken = caller.find(Listing::Tools, TOOL).is_some_and(|at| caller.principal.lists(at));
    caller.console_url.is_some() && (!is_taken || caller.scope == Scope::Search)
}

fn unconnected_names(caller: &Caller) -> Vec<&str> {
    let groups = caller.table.unconnected_groups(&caller.principal, &caller.scope);
    groups.into_iter().map(|group| &*group.name).collect()
}

impl Gateway {
    pub(in crate::dispatch) async fn call_connect_tool(
        &self,
        caller: &mut Caller,
        request: &CallerRequest,
        recorder: &mut telemetry::CallRecorder,
    ) -> Result<Object, Failure> {
        recorder.set_asked_for(TOOL);
        // Only a server that has been woken knows whether it needs a sign-in.
        self.wait_for_lists(caller).await?;
        let Caller { table, principal, scope, .. } = &*caller;
        let is_usable = |group: &Group| {
            !table.own_credentials(principal, group).is_empty()
                && (group.is_reached_by(principal) || table.awaits_secret(principal, group))
        };
        let groups: Vec<_> = table.personal_groups_in(scope).filter(|it| is_usable(it)).collect();
        let arguments = request.params.small_object("arguments").unwrap_or_default();
        let group = match (arguments.text("server"), &groups[..]) {
            (_, []) => return Err(unknown_name(Listing::Tools, TOOL).into()),
            (None, [only]) => Some(only),
            (name, _) => groups.iter().find(|group| name.as_deref() == Some(&group.name)),
        };
        let Some(group) = group else {
            let names: Vec<_> = groups.iter().map(|group| &*group.name).collect();
            let message = format!("`server` must be one of: {}", names.join(", "));
            return Err(CallError::bad_arguments(message).into());
        };
        recorder.set_route(&group.name, None);
        if caller.has_yet_to_connect(group)
            && let Some(not_connected) = caller.not_connected(group)
        {
            return Err(not_connected.into());
        }
        let url = caller.connect_url(group).unwrap_or_default();
        Ok(text_result(&format!(
            "{} is connected. The user can change their credential at {url}",
            group.name
        )))
    }
}
