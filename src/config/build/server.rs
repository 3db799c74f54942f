//! Upstream servers.

use std::sync::Arc;

use super::http::{self as web, Request, check_applies};
use super::names::{Declared, check_tool_name, is_tool_name};
use super::scope::{Scope, Wallets, provide};
use super::{container, mapping, pins};
use crate::config::fault::Fault;
use crate::config::format::{
    ANY_SERVER, CONTAINER, CONTAINER_HTTP, List, OverrideEntry, PROCESS, REMOTE, Revision,
    SPEAKS_MCP, Scalar, ServerEntry, ServerType, Text, to_json, value_of,
};
use crate::config::loader::Load;
use crate::config::reference::has_reference;
use crate::config::yaml::Node;
use crate::config::{
    Entry, HttpOptions, Isolation, Launch, OpenApi, Override, Pin, Process, Resolved, Runtime,
    SWITCHED_OFF, Server, ServerKind, Spec,
};
use crate::policy::Pattern;
use crate::secret::Secret;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Process,
    StdioContainer,
    HttpContainer,
    Remote,
    OpenApi,
}

pub fn build(
    load: &mut Load,
    entry: &ServerEntry,
    wallets: &Wallets,
    pin: Option<&Arc<Pin>>,
) -> Option<Server> {
    let kind = kind(load, entry);
    if let Some(prefix) =
        entry.prefix.as_ref().filter(|prefix| !is_tool_name(&format!("{prefix}x")))
    {
        load.error(
            prefix.span,
            "`prefix` is letters, digits, `_` and `-`, and leaves room for a name",
        );
    }
    let mut renamed = Declared::default();
    let overrides = entry.overrides.iter().flatten();
    let overrides = overrides
        .map(|(tool, changes)| {
            (tool.to_string(), build_override(load, changes, kind, &mut renamed))
        })
        .collect();

    let server_kind = if kind == Kind::OpenApi {
        ServerKind::OpenApi(resolve(load, entry, wallets, |scope| open_api(scope, entry))?)
    } else {
        ServerKind::Mcp(resolve(load, entry, wallets, |scope| launch(scope, entry, kind, pin))?)
    };
    let patterns = |list: &List<Text>| list.iter().map(|text| Pattern::new(text)).collect();
    Some(Server {
        name: entry.name.to_string(),
        display_name: entry.display_name.as_ref().map(ToString::to_string),
        place: load.place(entry.name.span),
        entry: Entry::new(&entry.node, load),
        prefix: entry.prefix(),
        expose: entry.expose.as_ref().map(patterns),
        hide: entry.hide.as_ref().map(patterns).unwrap_or_default(),
        overrides,
        timeout: value_of(&entry.timeout),
        kind: server_kind,
        pin: pin.cloned(),
    })
}

fn resolve<T>(
    load: &mut Load,
    entry: &ServerEntry,
    wallets: &Wallets,
    build: impl Fn(&mut Scope) -> Option<T>,
) -> Option<Resolved<T>> {
    if value_of(&entry.enabled) == Some(false) {
        // It is checked all the same, but its secrets are not missed.
        build(&mut Scope::new(load))?;
        return Some(Resolved::Disabled(SWITCHED_OFF.into()));
    }
    provide(load, wallets, ("server", &entry.name), build)
}

fn kind(load: &mut Load, entry: &ServerEntry) -> Kind {
    let has_image = container::SOURCES.iter().any(|key| entry.node.has(key));
    let (kind, keys, what): (_, &[&[&str]], _) = match entry.r#type.0 {
        ServerType::Stdio if has_image => (
            Kind::StdioContainer,
            &[ANY_SERVER, SPEAKS_MCP, PROCESS, CONTAINER],
            "a container that speaks stdio",
        ),
        ServerType::Stdio => (
            Kind::Process,
            &[ANY_SERVER, SPEAKS_MCP, PROCESS],
            "a local process, which this is without an `image`",
        ),
        ServerType::Http if has_image => (
            Kind::HttpContainer,
            &[ANY_SERVER, SPEAKS_MCP, PROCESS, CONTAINER, CONTAINER_HTTP],
            "a container that speaks HTTP",
        ),
        ServerType::Http | ServerType::Remote => {
            (Kind::Remote, &[ANY_SERVER, SPEAKS_MCP, REMOTE], "a server that is reached by `url`")
        }
        ServerType::Openapi => (Kind::OpenApi, &[ANY_SERVER, REMOTE, &["spec"]], "`type: openapi`"),
    };
    check_applies(load, &entry.node, ServerEntry::keys(), keys, what);
    kind
}

fn build_override(
    load: &mut Load,
    entry: &OverrideEntry,
    kind: Kind,
    renamed: &mut Declared,
) -> Override {
    if let Some(name) = &entry.name {
        check_tool_name(load, name);
        renamed.claim(load, "tool renamed to", name);
    }
    if entry.select.is_some() && kind != Kind::OpenApi {
        load.error(entry.node.span_of("select"), "`select` only applies to `type: openapi`");
    }
    let fixed = entry.fixed_args.iter().flatten();
    Override {
        name: entry.name.as_ref().map(ToString::to_string),
        description: entry.description.as_ref().map(|text| text.trim_end().into()),
        annotations: entry
            .annotations
            .as_ref()
            .map(|hints| hints.to_annotations())
            .unwrap_or_default(),
        fixed_args: fixed
            .map(|(name, value)| (name.to_string(), fixed_argument(load, &value.0)))
            .collect(),
        select: entry.select.as_ref().and_then(|path| mapping::select(load, path)),
    }
}

fn fixed_argument(load: &mut Load, node: &Node) -> serde_json::Value {
    if node.text().is_some_and(has_reference) {
        let fault = Fault::warning(node.span, "references are not expanded in `fixed_args`");
        load.add(fault.help(
            "rules and logs see these values, so a secret belongs in `env`, `headers` or `auth`",
        ));
    }
    to_json(node, load)
}

fn launch(
    scope: &mut Scope,
    entry: &ServerEntry,
    kind: Kind,
    pin: Option<&Arc<Pin>>,
) -> Option<Launch> {
    let mut runtime = match kind {
        Kind::Process => process(scope, entry).map(Runtime::Process),
        Kind::StdioContainer | Kind::HttpContainer => {
            container::build(scope, entry, kind == Kind::HttpContainer)
                .map(|built| Runtime::Container(built.into()))
        }
        _ => match &entry.url {
            Some(url) => Some(Runtime::Remote { url: web::url(scope, url, "url") }),
            None => scope.load.missing(&entry.node, "url", "a server with no `image`"),
        },
    };
    if let (Some(Runtime::Container(container)), Some(pin)) = (&mut runtime, pin) {
        pins::apply(scope.load, pin, container, entry.node.span_of("image"));
    }
    let url = match &runtime {
        Some(Runtime::Remote { url }) => Some(url),
        _ => None,
    };
    let http = http_options(scope, entry, url);
    let isolation = isolation(scope, entry, kind);
    let (runtime, http) = (runtime?, http?);
    let protocol_version = value_of(&entry.protocol_version)
        .map(|revision| Revision::words()[revision as usize].into());
    let forward_roots = value_of(&entry.forward_roots).unwrap_or(false);
    let idle_timeout = value_of(&entry.idle_timeout);
    Some(Launch { runtime, http, isolation, protocol_version, forward_roots, idle_timeout })
}

fn open_api(scope: &mut Scope, entry: &ServerEntry) -> Option<OpenApi> {
    let base_url = entry.url.as_ref().map(|url| web::url(scope, url, "url"));
    let spec = spec(scope, entry);
    let http = http_options(scope, entry, spec.as_ref().and(base_url.as_ref()));
    Some(OpenApi { spec: spec?, base_url, http: http? })
}

fn http_options(
    scope: &mut Scope,
    entry: &ServerEntry,
    url: Option<&Secret>,
) -> Option<Arc<HttpOptions>> {
    let request = Request {
        owner: &entry.name,
        url: url.map(Secret::expose),
        auth: entry.auth.as_ref(),
        headers: entry.headers.iter().flatten().collect(),
        tls: entry.tls.as_ref(),
    };
    web::options(scope, request)
}

fn isolation(scope: &mut Scope, entry: &ServerEntry, kind: Kind) -> Isolation {
    match value_of(&entry.isolation) {
        Some(Isolation::Shared) if scope.is_personal() => {
            let message = "this is `user`, because each user has a credential of their own";
            scope.load.add(Fault::warning(entry.node.span_of("isolation"), message));
            Isolation::User
        }
        Some(chosen) => chosen,
        None if matches!(kind, Kind::Process | Kind::StdioContainer) && !scope.is_personal() => {
            Isolation::Shared
        }
        None => Isolation::User,
    }
}

fn process(scope: &mut Scope, entry: &ServerEntry) -> Option<Process> {
    let span = entry.name.span;
    if scope.load.only_in_files(span, "a process on the host") {
        return None;
    }
    let env = scope.variables(&entry.env, true);
    let folder = entry.working_dir.as_ref().map(|folder| scope.text(folder)).unwrap_or_default();
    let Some(command) = container::command(scope, entry, "command", &entry.command) else {
        return scope.load.missing(&entry.node, "command", "a server with no `image`");
    };
    if command.first().is_none_or(|program| program.expose().is_empty()) {
        return scope.load.fail(entry.node.span_of("command"), "`command` names no program");
    }
    Some(Process { command, working_dir: scope.load.path(span, &folder), env })
}

fn spec(scope: &mut Scope, entry: &ServerEntry) -> Option<Spec> {
    let Some(written) = &entry.spec else {
        return scope.load.missing(&entry.node, "spec", "`type: openapi`");
    };
    let place = scope.expand(written);
    if place.incomplete || place.text.contains("://") {
        web::check_url(scope, &place, written.span, "spec");
        web::conceal_url(scope, &place.text, false);
        return Some(Spec::Url(Secret::new(place.text)));
    }
    let load = &mut *scope.load;
    if load.only_in_files(written.span, "a file on the host") {
        return None;
    }
    match load.read_for(written.span, &place.text) {
        Ok(text) => Some(Spec::Text(text)),
        Err(why) => load.fail(written.span, format!("cannot read the `spec` file: {why}")),
    }
}
