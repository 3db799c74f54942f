//! The API call behind a declared tool.

use std::time::Duration;

use super::http::{self as web, Request, check_applies, check_header_name, check_url};
use super::mapping::Mapper;
use super::proto::Pools;
use super::scope::Scope;
use crate::config::fault::{Fault, Span};
use crate::config::format::{
    ArrayFormat, BACKEND_KEYS, BackendDefaults, BackendEntry, BackendType, BoolFormat, Protocol,
    Template, Text, ToolEntry, value_of,
};
use crate::config::loader::Load;
use crate::config::reference::Expanded;
use crate::config::{Backend, BackendCall, Rest, Rpc, RpcProtocol};
use crate::secret::Secret;

/// A tool's `backend` over its file's defaults.
pub struct Draft<'a> {
    pub kind: BackendType,
    entry: &'a BackendEntry,
    defaults: Option<&'a BackendDefaults>,
    group: &'a str,
    mapper: Mapper<'a>,
}

/// The tool's own value for a key, or else the default.
macro_rules! inherited {
    ($draft:expr, $field:ident) => {
        $draft.entry.$field.as_ref().or_else(|| $draft.defaults?.$field.as_ref())
    };
}

impl<'a> Draft<'a> {
    pub fn new(
        load: &mut Load,
        tool: &'a ToolEntry,
        defaults: Option<&'a BackendDefaults>,
        group: &'a str,
    ) -> Option<Self> {
        let entry = &tool.backend;
        let kind = match value_of(&entry.r#type) {
            None if entry.node.has("type") => return None,
            own => own.or_else(|| value_of(&defaults?.r#type)),
        };
        let mapper = Mapper::new(tool.input.as_ref());
        let draft =
            Self { kind: kind.unwrap_or(BackendType::Rest), entry, defaults, group, mapper };
        draft.needs(load, kind, "type")?;
        let (name, keys) = BACKEND_KEYS[draft.kind as usize];
        check_applies(load, &entry.node, BackendEntry::keys(), keys, &format!("`type: {name}`"));
        Some(draft)
    }

    pub fn method(&self) -> http::Method {
        self.entry.http_method.as_ref().map_or(http::Method::GET, |method| method.0.clone())
    }

    pub fn timeout(&self) -> Option<Duration> {
        inherited!(self, timeout).map(|timeout| timeout.0)
    }

    fn needs<T>(&self, load: &mut Load, value: Option<T>, key: &str) -> Option<T> {
        let is_reported = self.defaults.is_some_and(|defaults| defaults.node.has(key));
        value.or_else(|| {
            if is_reported { None } else { load.missing(&self.entry.node, key, "`backend`") }
        })
    }

    /// The defaults' headers that the tool does not replace, then its own.
    fn headers(&self) -> impl Iterator<Item = &'a (Text, Template)> {
        let own = self.entry.headers.iter().flatten();
        let defaults =
            self.defaults.into_iter().flat_map(|defaults| defaults.headers.iter().flatten());
        let replacements = own.clone();
        defaults
            .filter(move |(name, _)| {
                !replacements.clone().any(|(own, _)| own.eq_ignore_ascii_case(name))
            })
            .chain(own)
    }
}

pub fn build(scope: &mut Scope, draft: &Draft, pools: &mut Pools) -> Option<Backend> {
    let (url, call) = match draft.kind {
        BackendType::Rest => (url(scope, draft), Some(rest(scope, draft))),
        BackendType::Graphql => (url(scope, draft), graphql(scope, draft)),
        BackendType::Grpc => (address(scope, draft), rpc(scope, draft, pools)),
    };
    let (mut headers, mut mapped_headers) = (Vec::new(), Vec::new());
    for header @ (name, value) in draft.headers() {
        match draft.mapper.path(scope.load, value, value.span) {
            Some(path) => {
                check_header_name(scope.load, name);
                mapped_headers.push((name.to_string(), path));
            }
            None => headers.push(header),
        }
    }
    let (auth, tls) = (inherited!(draft, auth), inherited!(draft, tls));
    let http = web::options(
        scope,
        Request { owner: draft.group, url: url.as_deref(), auth, headers, tls },
    );
    Some(Backend { url: Secret::new(url?), http: http?, mapped_headers, call: call? })
}

fn url(scope: &mut Scope, draft: &Draft) -> Option<String> {
    let base = draft.defaults.and_then(|defaults| defaults.base_url.as_ref());
    let written = draft.needs(scope.load, draft.entry.url.as_ref().or(base), "url")?;
    let mut url = scope.expand(written);
    let is_absolute = url.text.split(['?', '#']).next().is_some_and(|start| start.contains("://"));
    let mut span = written.span;
    if let Some(base) = base.filter(|_| draft.entry.url.is_some() && !is_absolute) {
        let start = scope.expand(base);
        let slash = if url.text.is_empty() || url.text.starts_with('?') { "" } else { "/" };
        let (head, tail) =
            (start.text.trim().trim_end_matches('/'), url.text.trim_start_matches('/'));
        url = Expanded {
            text: format!("{head}{slash}{tail}"),
            incomplete: url.incomplete || start.incomplete,
            ..start
        };
        span = base.span;
    }
    if check_placeholders(scope.load, draft, &url.text, written.span).is_some() {
        check_url(scope, &url, span, if span == written.span { "url" } else { "base_url" });
    }
    Some(url.text.trim().into())
}

/// Arguments may fill a segment of the path or a field of the query, but never the host.
fn check_placeholders(load: &mut Load, draft: &Draft, url: &str, span: Span) -> Option<()> {
    let host_end = url
        .find("://")
        .map_or(0, |at| url[at + 3..].find(['/', '?']).map_or(url.len(), |end| at + 3 + end));
    for (at, _) in url.match_indices('{').filter(|&(at, _)| !url[..at].ends_with('$')) {
        let name = url[at + 1..].split_once('}').map(|(name, _)| name);
        let name = name.filter(|name| !name.is_empty() && !name.contains(['{', '/']));
        let (message, help) = match name {
            _ if draft.kind != BackendType::Rest => {
                ("only a REST URL can hold `{name}`", "write `%7B` for a brace")
            }
            _ if at < host_end => {
                ("`{name}` cannot stand in the host", "write `${NAME}` for a variable")
            }
            None => ("this `{` does not start a `{name}`", "write `%7B` for a brace"),
            Some(name) => {
                draft.mapper.check_declared(load, name, |message| Fault::error(span, message));
                continue;
            }
        };
        load.add(Fault::error(span, message).help(help));
        return None;
    }
    Some(())
}

fn rest(scope: &mut Scope, draft: &Draft) -> BackendCall {
    let Draft { entry, mapper, .. } = draft;
    let params = entry.params.iter().flatten();
    BackendCall::Rest(Rest {
        method: draft.method(),
        params: params
            .map(|(name, value)| (name.to_string(), mapper.field(scope, name, &value.0)))
            .collect(),
        body: entry.body.as_ref().map(|body| mapper.value(scope, &body.0)),
        body_format: value_of(&entry.body_format).unwrap_or_default(),
        comma_arrays: value_of(&entry.array_format) == Some(ArrayFormat::Comma),
        int_bools: value_of(&entry.bool_format) == Some(BoolFormat::Int),
    })
}

fn graphql(scope: &mut Scope, draft: &Draft) -> Option<BackendCall> {
    let variables = draft
        .entry
        .variables
        .as_ref()
        .and_then(|value| draft.mapper.object(scope, &value.0, "variables"));
    let query = draft.needs(scope.load, draft.entry.query.as_ref(), "query")?;
    if let Some(error) = apollo_parser::Parser::new(query).parse().errors().next() {
        let before = query.get(..error.index()).unwrap_or(query);
        let place = format!("line {} of the query", before.matches('\n').count() + 1);
        scope.load.error(
            query.span,
            format!("this is not valid GraphQL: {}, on {place}", error.message()),
        );
    }
    Some(BackendCall::GraphQl { query: query.to_string(), variables })
}

fn address(scope: &mut Scope, draft: &Draft) -> Option<String> {
    let written = draft.needs(scope.load, inherited!(draft, address), "address")?;
    let address = scope.expand(written);
    let scheme = if address.text.contains("://") { "" } else { "http://" };
    let url = format!("{scheme}{}", address.text.trim().trim_end_matches('/'));
    let message = "`address` should be `host:port`, or an http:// or https:// URL";
    scope.require(web::web_url(&url).is_some(), &address, written.span, message);
    Some(url)
}

fn rpc(scope: &mut Scope, draft: &Draft, pools: &mut Pools) -> Option<BackendCall> {
    let entry = draft.entry;
    let request = entry
        .request_mapping
        .as_ref()
        .and_then(|value| draft.mapper.object(scope, &value.0, "request_mapping"));
    let load = &mut *scope.load;
    let service = draft.needs(load, inherited!(draft, service), "service");
    let method = draft.needs(load, entry.method.as_ref(), "method");
    for name in service.iter().chain(&method) {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c)) {
            load.error(
                name.span,
                "a service or method is named as in its .proto file, with no slash",
            );
        }
    }
    let (service, method) = (service?, method?);
    let protocol = match (value_of(&entry.protocol), &entry.proto) {
        (Some(Protocol::Grpc), None) => RpcProtocol::Grpc(None),
        (Some(Protocol::Grpc), Some(files)) => {
            RpcProtocol::Grpc(Some(pools.describing(load, files, service, method)?))
        }
        (_, Some(_)) => {
            return load.fail(entry.node.span_of("proto"), "`proto` needs `protocol: grpc`");
        }
        (_, None) => RpcProtocol::Connect,
    };
    Some(BackendCall::Rpc(Rpc {
        service: service.to_string(),
        method: method.to_string(),
        request,
        protocol,
    }))
}
