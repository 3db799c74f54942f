//! Building the settings of a server that runs in a container.

use std::net::IpAddr;

use super::command::{command, variables};
use super::scope::Scope;
use super::{egress, image};
use crate::config::desired::{Container, ContainerHttp, Cpus, UnlessUnset, Volume};
use crate::config::format::{ServerEntry, ServerVariant, Template, value_of};

pub fn build(scope: &mut Scope, entry: &ServerEntry) -> Option<Container> {
    let node = &entry.node;
    for (key, what) in [("volumes", "a mount"), ("cap_add", "an added capability")] {
        if node.get(key).is_some_and(|list| !list.is_empty()) {
            scope.load.require_hand_written(node.span_of(key), what);
        }
    }
    if value_of(&entry.cpus) == Some(0.0) {
        scope.load.error(node.span_of("cpus"), "`cpus` should be above zero");
    }
    let network = network(scope, entry);
    let image = image::build(scope, entry);
    let speaks_http = entry.variant() == ServerVariant::HttpContainer;
    let http = if speaks_http { http(scope, entry) } else { None };
    // One HTTP container serves all its users, so its environment cannot be one user's.
    let expand_env = if speaks_http { Scope::expand } else { Scope::expand_personal };
    let extra_hosts = entry.extra_hosts.iter().flatten();
    let extra_hosts: Vec<_> = extra_hosts.map(|host| extra_host(scope, host)).collect();
    let container = Container {
        pull: value_of(&entry.pull).unwrap_or_default(),
        entrypoint: command(scope, node, "entrypoint", &entry.entrypoint),
        command: command(scope, node, "command", &entry.command),
        working_dir: entry.working_dir.as_ref().map(|folder| scope.expand_public(folder).text),
        env: variables(scope, &entry.env, expand_env),
        http,
        network,
        volumes: entry.volumes.iter().flatten().map(|mount| volume(scope, mount)).collect(),
        egress: UnlessUnset(egress::build(scope, entry, &extra_hosts)),
        extra_hosts,
        user: entry.user.as_ref().map(|user| scope.expand_public(user).text),
        memory: value_of(&entry.memory).map(|memory| memory.0),
        cpus: value_of(&entry.cpus).map(Cpus),
        read_only: value_of(&entry.read_only).unwrap_or(false),
        cap_add: entry.cap_add.iter().flatten().map(|name| name.to_uppercase()).collect(),
        // Last, so that the other keys are checked even if there is no image.
        image: image?,
    };
    if speaks_http && container.http.is_none() {
        return None;
    }
    Some(container)
}

fn network(scope: &mut Scope, entry: &ServerEntry) -> Option<String> {
    let network = scope.expand_public(entry.network.as_ref()?).text;
    let name = network.trim();
    // Docker also accepts the start of a network's id, which could be that of `host`.
    let may_be_id = name.bytes().all(|byte| byte.is_ascii_hexdigit());
    if name.eq_ignore_ascii_case("host") || name.contains(':') || may_be_id {
        let what =
            "the network of the host or of another container, or what could be a network's id";
        scope.load.require_hand_written(entry.node.span_of("network"), what);
    }
    Some(network)
}

fn http(scope: &mut Scope, entry: &ServerEntry) -> Option<ContainerHttp> {
    let path = entry.path.as_ref().map(|path| url_path(scope, path));
    let health_check = entry.health_check.as_ref().map(|path| url_path(scope, path));
    let port = match value_of(&entry.port) {
        Some(port) => port.get(),
        // Its value is bad, or its reference found nothing. Either has been reported.
        None if entry.node.has("port") => 0,
        None => return scope.load.missing_key(&entry.node, "port", "a container that speaks HTTP"),
    };
    Some(ContainerHttp { port, path: path.unwrap_or_else(|| "/mcp".into()), health_check })
}

fn url_path(scope: &mut Scope, written: &Template) -> String {
    let path = scope.expand_public(written);
    if path.text.contains("://") || path.text.contains(char::is_whitespace) {
        scope.invalid(&path, written.span, "this should be a path, such as /mcp");
    }
    format!("/{}", path.text.trim_start_matches('/'))
}

/// A source that starts with `~` or `.` is made absolute.
fn volume(scope: &mut Scope, written: &Template) -> Volume {
    let mount = scope.expand_public(written);
    let (source, target, modes) = match mount.text.split(':').collect::<Vec<_>>()[..] {
        [target] => (None, target, None),
        [source, target] => (Some(source), target, None),
        [source, target, modes] => (Some(source), target, Some(modes)),
        _ => (None, "", None),
    };
    if source == Some("") || !target.starts_with('/') {
        scope.invalid(&mount, written.span, "a volume is `SOURCE:/TARGET`, with an optional `:ro`");
    }
    let own_path = source.and_then(|source| own_path(scope, written, source));
    Volume {
        is_own_path: own_path.is_some(),
        source: own_path.or(source.map(String::from)),
        target: target.into(),
        modes: modes.map(String::from),
    }
}

fn own_path(scope: &Scope, written: &Template, source: &str) -> Option<String> {
    let path = if let Some(below_home) = source.strip_prefix('~') {
        dirs::home_dir()?.join(below_home.trim_start_matches('/'))
    } else if source.starts_with('.') {
        scope.load.resolve_path(written.span, source)
    } else {
        return None;
    };
    Some(path.display().to_string())
}

/// Takes Compose's `NAME=ADDRESS` too.
fn extra_host(scope: &mut Scope, written: &Template) -> String {
    let expanded = scope.expand_public(written);
    let pair = expanded.text.replacen('=', ":", 1);
    let is_valid = pair.split_once(':').is_some_and(|(host, address)| {
        let is_ip = address.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        !host.is_empty() && (is_ip || address == "host-gateway")
    });
    if !is_valid {
        let message = "an extra host is `NAME:ADDRESS` or `NAME:host-gateway`";
        scope.invalid(&expanded, written.span, message);
    }
    pair
}
