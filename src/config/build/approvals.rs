//! Building `approvals`, and checking the tool that `notify` calls.

use std::sync::Arc;
use std::time::Duration;

use super::mapping::Mapper;
use super::names::group_of;
use super::path;
use super::scope::Scope;
use crate::config::context::Load;
use crate::config::desired::{AccessQuestion, ApprovalSettings, Mapping, Notify, Server, Tool};
use crate::config::diagnostics::Fault;
use crate::config::format::{
    ApprovalsEntry, CEL_KEY, IncludedFile, MappingEntry, NotifyEntry, TopFile, value_of,
};
use crate::config::yaml::{Node, Shape};
use crate::policy::SubjectKind;

/// Some clients give a call up after 30 s.
const DEFAULT_WAIT: Duration = Duration::from_secs(25);
const DEFAULT_EXPIRY: Duration = Duration::from_mins(15);
const FIELDS: [&str; 6] = ["id", "url", "summary", "user", "server", "name"];

pub fn settings(load: &mut Load, entry: Option<&ApprovalsEntry>) -> ApprovalSettings {
    ApprovalSettings {
        wait: entry.and_then(|entry| value_of(&entry.wait)).unwrap_or(DEFAULT_WAIT),
        expires: entry.and_then(|entry| value_of(&entry.expires)).unwrap_or(DEFAULT_EXPIRY),
        notify: entry.and_then(|entry| notify(load, entry.notify.as_ref()?)),
    }
}

fn notify(load: &mut Load, entry: &NotifyEntry) -> Option<Notify> {
    let Some((server, tool)) = called_tool(entry) else {
        return load.fail(entry.call.span, "`call` is one tool, as `SERVER/TOOL`");
    };
    let mut scope = Scope::new(load);
    let mut fields = Vec::new();
    for (name, MappingEntry(node)) in entry.args.iter().flatten() {
        fields.push((name.to_string(), mapping(&mut scope, name, node)));
    }
    if scope.is_per_user() {
        let message = "`notify` is the gateway's own call, so it cannot use `${user:…}`";
        return load.fail(entry.node.span_of("args"), message);
    }
    scope.check_complete(|| "`approvals.notify`".into()).ok()?;
    Some(Notify { server: server.into(), tool, arguments: Mapping::Object(fields) })
}

fn called_tool(entry: &NotifyEntry) -> Option<(&str, String)> {
    match AccessQuestion::parse_call(&entry.call) {
        Ok((server, SubjectKind::Tool, tool)) => Some((server, tool)),
        _ => None,
    }
}

/// As a tool's mapping, except that a path starts at `$.approval`.
fn mapping(scope: &mut Scope, field: &str, node: &Node) -> Mapping {
    match &node.shape {
        Shape::List(items) => {
            Mapping::List(items.iter().map(|item| mapping(scope, field, item)).collect())
        }
        Shape::Map(entries) if !node.has(CEL_KEY) => {
            let fields =
                entries.iter().map(|it| (it.key.to_string(), mapping(scope, &it.key, &it.value)));
            Mapping::Object(fields.collect())
        }
        Shape::Scalar { text, .. } if text.starts_with("$.") || text.contains("$.approval") => {
            path_in_approval(text, node).unwrap_or_else(|fault| {
                scope.load.add(fault);
                Mapping::Object(Vec::new())
            })
        }
        _ => Mapper::new(None).value(scope, field, node),
    }
}

fn path_in_approval(text: &str, node: &Node) -> Result<Mapping, Fault> {
    let finds_nothing = || {
        Fault::error(node.span, "this is no path into the approval").help(format!(
            "`$.approval` has {}; to join texts, write \
             `{{$cel: 'args.approval.summary + \" \" + args.approval.url'}}`",
            FIELDS.join(", ")
        ))
    };
    let below_root = text.strip_prefix("$.").ok_or_else(finds_nothing)?;
    let path = path::parse(&format!("$.input.{below_root}"), node.span)?;
    let finds_something = path.leading_keys().iter().all(|keys| match keys[..] {
        ["input", "approval"] => true,
        ["input", "approval", field] => FIELDS.contains(&field),
        _ => false,
    });
    if finds_something { Ok(Mapping::Path(path)) } else { Err(finds_nothing()) }
}

/// `tools` and `servers` are the hand-written ones, since no admin of the console may redirect it.
pub fn check_notify(
    load: &mut Load,
    top: &TopFile,
    files: &[IncludedFile],
    (tools, servers): (&[Arc<Tool>], &[Arc<Server>]),
) {
    let Some(entry) = top.approvals.as_ref().and_then(|it| it.notify.as_ref()) else { return };
    let Some((server, tool)) = called_tool(entry) else { return };
    let span = entry.call.span;
    let mut known: Vec<_> = files
        .iter()
        .flat_map(|file| {
            file.tools().iter().map(|tool| format!("{}/{}", group_of(tool, file), tool.name))
        })
        .collect();
    // What a server offers is only known once it runs.
    known.extend(
        files.iter().flat_map(IncludedFile::servers).map(|it| format!("{}/{tool}", it.name)),
    );
    if !known.iter().any(|call| call == entry.call.as_str()) {
        return load.unknown_name(span, "tool", &entry.call, known.iter().map(String::as_str));
    }
    let needs_user = servers.iter().any(|it| it.name == server && it.is_per_user())
        || tools
            .iter()
            .any(|it| it.server == server && it.name == tool && it.backend.per_user().is_some());
    if needs_user {
        let fault = Fault::error(span, "this tool needs a user's own credential");
        load.add(
            fault.help("`notify` is the gateway's own call; give it a tool with a shared one"),
        );
    }
}
