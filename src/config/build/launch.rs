//! Building the settings that start or reach an MCP server.

use super::command::{command, variables};
use super::scope::Scope;
use super::url::expand_url;
use super::{container, http, lock};
use crate::config::desired::{Image, Isolation, Launch, Process, Runtime};
use crate::config::diagnostics::{Fault, Warning};
use crate::config::format::{Choice, ServerEntry, ServerVariant, value_of};
use crate::config::lock::Pin;

pub fn build(scope: &mut Scope, entry: &ServerEntry, pin: Option<&Pin>) -> Option<Launch> {
    let runtime = runtime(scope, entry, pin);
    let url = match &runtime {
        Some(Runtime::Remote { url }) => Some(url),
        _ => None,
    };
    let http = http::server_options(scope, entry, url);
    let isolation = isolation(scope, entry, runtime.as_ref());
    Some(Launch {
        runtime: runtime?,
        http: http?,
        isolation,
        protocol_version: value_of(&entry.protocol_version).map(|revision| revision.name().into()),
        forward_roots: value_of(&entry.forward_roots).unwrap_or(false),
        idle_timeout: value_of(&entry.idle_timeout),
    })
}

fn runtime(scope: &mut Scope, entry: &ServerEntry, pin: Option<&Pin>) -> Option<Runtime> {
    match entry.variant() {
        ServerVariant::Process => process(scope, entry).map(Runtime::Process),
        ServerVariant::StdioContainer | ServerVariant::HttpContainer => {
            let mut container = container::build(scope, entry)?;
            if let Some(pin) = pin {
                lock::pin_image(scope.load, pin, &mut container, entry.node.span_of("image"));
            }
            let package_pins = scope.load.package_pins.clone();
            if let Image::Package(package) = &mut container.image
                && let Some(pin) = pin.or(package_pins.get(entry.name.as_str()).map(AsRef::as_ref))
            {
                lock::pin_package(scope.load, pin, package, entry.node.span_of("package"));
            }
            Some(Runtime::Container(Box::new(container)))
        }
        ServerVariant::Remote | ServerVariant::OpenApi => match &entry.url {
            Some(url) => Some(Runtime::Remote { url: expand_url(scope, url) }),
            None => scope.load.missing_key(&entry.node, "url", "a server with no `image`"),
        },
    }
}

fn process(scope: &mut Scope, entry: &ServerEntry) -> Option<Process> {
    let span = entry.name.span;
    scope.load.require_hand_written(span, "a process on the host")?;
    let env = variables(scope, &entry.env, Scope::expand_personal);
    let folder = entry.working_dir.as_ref().map(|folder| scope.expand_public(folder).text);
    let Some(command) = command(scope, &entry.node, "command", &entry.command) else {
        return scope.load.missing_key(&entry.node, "command", "a server with no `image`");
    };
    if command.first().is_none_or(|program| program.expose().is_empty()) {
        return scope.load.fail(entry.node.span_of("command"), "`command` names no program");
    }
    let working_dir = scope.load.resolve_path(span, &folder.unwrap_or_default());
    Some(Process { command, working_dir, env })
}

/// Must be called after every reference is expanded, to know whether credentials are per user.
fn isolation(scope: &mut Scope, entry: &ServerEntry, runtime: Option<&Runtime>) -> Isolation {
    // A container for each user would share the data all the same, and could corrupt it.
    let would_write_together = matches!(runtime, Some(Runtime::Container(container))
        if container.http.is_none() && container.has_writable_volume());
    match value_of(&entry.isolation) {
        Some(Isolation::Shared) if scope.is_per_user() => {
            let message = "this is `user`, because each user has a credential of their own";
            scope.load.add(Fault::warning(
                Warning::IsolationOverruled,
                entry.node.span_of("isolation"),
                message,
            ));
            Isolation::User
        }
        Some(chosen) => chosen,
        None if would_write_together && !scope.is_per_user() => Isolation::Shared,
        None => Isolation::User,
    }
}
