//! Building the API call behind a declared tool.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::Method;

use super::graphql;
use super::header::check_header_name;
use super::http::{HttpKeys, options};
use super::mapping::Mapper;
use super::proto::ProtoCache;
use super::scope::Scope;
use super::url::{check_url, parse_http_url};
use crate::config::context::{Expanded, Load};
use crate::config::desired::{Auth, Backend, BackendCall, BodyFormat, Rest, Rpc, RpcProtocol};
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::{
    ArrayFormat, BackendDefaults, BackendEntry, BackendType, BoolFormat, CEL_KEY, HeaderEntry,
    Protocol, ToolEntry, value_of,
};
use crate::config::yaml::Text;
use crate::secret::Secret;

/// The HTTPS form of `url`, if that is the health check of a listener which speaks only HTTPS.
fn own_health_check(load: &Load, url: &str) -> Option<String> {
    let rest = format!("://127.0.0.1:{}/healthz", load.own_https_port?);
    (url.strip_prefix("http")? == rest).then(|| format!("https{rest}"))
}

/// A tool's `backend` together with its file's defaults.
pub struct BackendBuilder<'a> {
    kind: BackendType,
    entry: &'a BackendEntry,
    defaults: Option<&'a BackendDefaults>,
    /// The group that the tool is served under.
    group: &'a str,
    mapper: Mapper<'a>,
}

/// The tool's own value for a key, or else the default.
macro_rules! own_or_default {
    ($builder:expr, $field:ident) => {
        $builder.entry.$field.as_ref().or_else(|| $builder.defaults?.$field.as_ref())
    };
}

impl<'a> BackendBuilder<'a> {
    /// Finds the backend's type, and checks that its keys apply to that.
    pub fn new(
        load: &mut Load,
        tool: &'a ToolEntry,
        defaults: Option<&'a BackendDefaults>,
        group: &'a str,
    ) -> Option<Self> {
        let entry = &tool.backend;
        // A bad `type` of the tool's own does not fall back to the default.
        let kind = if entry.node.has("type") {
            value_of(&entry.r#type)
        } else {
            defaults.and_then(|defaults| value_of(&defaults.r#type))
        };
        let kind = kind.or_else(|| missing_key(load, entry, defaults, "type"))?;
        entry.check_keys(load, kind);
        Some(Self { kind, entry, defaults, group, mapper: Mapper::new(tool.input.as_ref()) })
    }

    /// Whether it is a REST call whose method changes nothing, such as GET.
    pub fn has_safe_method(&self) -> bool {
        self.kind == BackendType::Rest && self.method().is_safe()
    }

    pub fn timeout(&self) -> Option<Duration> {
        own_or_default!(self, timeout).map(|timeout| timeout.0)
    }

    pub fn build(&self, scope: &mut Scope, protos: &mut ProtoCache) -> Option<Backend> {
        let (mut url, call) = match self.kind {
            BackendType::Rest => (self.url(scope), Some(self.rest(scope))),
            BackendType::Graphql => (self.url(scope), self.graphql(scope)),
            BackendType::Grpc => (self.address(scope), self.rpc(scope, protos)),
        };
        self.check_header_names(scope.load);
        let mut fixed_headers = Vec::new();
        let mut mapped_headers = Vec::new();
        for (name, HeaderEntry(value)) in self.headers() {
            if let Some(mapping) = self.mapper.non_literal(scope.load, name, value) {
                check_header_name(scope.load, name);
                mapped_headers.push((name.to_string(), mapping));
            } else if let Some(text) = value.to_text() {
                fixed_headers.push((name.clone(), text));
            }
        }
        let keys = HttpKeys {
            owner: self.group,
            url: url.as_deref(),
            auth: own_or_default!(self, auth),
            headers: fixed_headers.iter().collect(),
            tls: own_or_default!(self, tls),
        };
        let mut http = options(scope, keys);
        // The starter's tool must go on working once `tls` is set. The certificate is for the
        // gateway's public name, and the other end is this process.
        if let Some(own) = url.as_deref().and_then(|url| own_health_check(scope.load, url))
            && let Some(options) = http.as_mut().and_then(Arc::get_mut)
            && options.auth == Auth::None
            && options.headers.is_empty()
        {
            options.tls.insecure = true;
            url = Some(own);
        }
        Some(Backend { url: Secret::new(url?), http: http?, mapped_headers, call: call? })
    }

    fn required<T>(&self, load: &mut Load, value: Option<T>, key: &str) -> Option<T> {
        value.or_else(|| missing_key(load, self.entry, self.defaults, key))
    }

    fn method(&self) -> Method {
        self.entry.http_method.as_ref().map_or(Method::GET, |method| method.0.clone())
    }

    /// The defaults' headers that the tool does not replace, and then its own.
    fn headers(&self) -> Vec<&'a (Text, HeaderEntry)> {
        let own = self.entry.headers.as_deref().unwrap_or_default();
        let defaults = self.defaults.and_then(|defaults| defaults.headers.as_deref());
        let is_replaced = |name: &str| own.iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
        let kept = defaults.unwrap_or_default().iter().filter(|(name, _)| !is_replaced(name));
        kept.chain(own).collect()
    }

    /// Reports a header that would replace another, or that the body's format must set.
    fn check_header_names(&self, load: &mut Load) {
        let is_multipart = value_of(&self.entry.body_format) == Some(BodyFormat::Multipart);
        let mut seen = HashMap::new();
        for (name, _) in self.headers() {
            check_not_cel(load, name);
            if let Some(first) = seen.insert(name.to_ascii_lowercase(), name.span) {
                let fault = Fault::error(name.span, "this header is given twice");
                load.add(fault.related("first given at", first).help("keep one of the two"));
            }
            if is_multipart && name.eq_ignore_ascii_case("content-type") {
                let message = "a multipart body has a `Content-Type` of its own, with its boundary";
                load.add(Fault::error(name.span, message).help("leave it out for this tool"));
            }
        }
    }

    /// The tool's `url`, the defaults' `base_url`, or the two joined if `url` is relative.
    fn url(&self, scope: &mut Scope) -> Option<String> {
        let base = self.defaults.and_then(|defaults| defaults.base_url.as_ref());
        let written = self.required(scope.load, self.entry.url.as_ref().or(base), "url")?;
        let mut url = scope.expand(written);
        // Where the scheme and host were written.
        let mut origin_span = written.span;
        if let Some(base) = base
            && self.entry.url.is_some()
            && !is_absolute(&url.text)
        {
            url = join_url(scope.expand(base), &url);
            origin_span = base.span;
        }
        if written.contains('#') {
            let fault = Fault::error(written.span, "what follows `#` in a URL is never sent");
            scope.load.add(fault.help("write `%23` for the character, or remove that part"));
        }
        match self.check_placeholders(scope.load, &url.text, written.span) {
            Ok(()) => {
                let key = if origin_span == written.span { "url" } else { "base_url" };
                check_url(scope, &url, origin_span, key);
            }
            Err(fault) => scope.load.add(fault),
        }
        Some(url.text.trim().into())
    }

    /// Arguments may fill a segment of the path or a field of the query, but never the host.
    /// Returns the first misplaced `{`, and reports undeclared names itself.
    fn check_placeholders(&self, load: &mut Load, url: &str, span: Span) -> Result<(), Fault> {
        const ESCAPE_HELP: &str = "write `%7B` for a brace";
        for (offset, _) in url.match_indices('{') {
            // This `${` is a reference that found nothing.
            if url[..offset].ends_with('$') {
                continue;
            }
            if self.kind != BackendType::Rest {
                let fault = Fault::error(span, "only a REST URL can hold `{name}`");
                return Err(fault.help(ESCAPE_HELP));
            }
            if offset < end_of_host(url) {
                let fault = Fault::error(span, "`{name}` cannot stand in the host");
                return Err(fault.help("write `${NAME}` for a variable"));
            }
            let name = url[offset + 1..].split_once('}').map_or("", |(name, _)| name);
            if name.is_empty() || name.contains(['{', '/']) {
                let fault = Fault::error(span, "this `{` does not start a `{name}`");
                return Err(fault.help(ESCAPE_HELP));
            }
            let mut params = self.entry.params.iter().flatten();
            if !params.any(|(param, value)| param.as_str() == name && value.0.has(CEL_KEY)) {
                self.mapper.check_declared(load, name, span);
            }
        }
        Ok(())
    }

    fn rest(&self, scope: &mut Scope) -> BackendCall {
        let Self { entry, mapper, .. } = self;
        let params = entry.params.iter().flatten();
        for (name, _) in params.clone() {
            check_not_cel(scope.load, name);
        }
        let is_query_only = self.method().is_safe() || self.method() == Method::DELETE;
        if is_query_only && entry.body.is_none() && entry.body_format.is_some() {
            let message = format!("this {} has no body for `body_format`", self.method());
            let fault = Fault::error(entry.node.span_of("body_format"), message);
            scope.load.add(fault.help("add `http_method: POST` or a `body`, or remove it"));
        }
        BackendCall::Rest(Rest {
            method: self.method(),
            params: params.map(|(name, value)| mapper.field(scope, name, &value.0)).collect(),
            body: entry.body.as_ref().map(|body| mapper.value(scope, "body", &body.0)),
            body_format: value_of(&entry.body_format).unwrap_or_default(),
            comma_arrays: value_of(&entry.array_format) == Some(ArrayFormat::Comma),
            int_bools: value_of(&entry.bool_format) == Some(BoolFormat::Int),
        })
    }

    fn graphql(&self, scope: &mut Scope) -> Option<BackendCall> {
        let variables = self.mapper.object(scope, &self.entry.variables, "variables");
        let query = self.required(scope.load, self.entry.query.as_ref(), "query")?;
        graphql::check(scope.load, query, self.entry.variables.as_ref(), self.mapper.input);
        Some(BackendCall::GraphQl { query: query.to_string(), variables })
    }

    /// A gRPC `address` as a URL.
    fn address(&self, scope: &mut Scope) -> Option<String> {
        let written = self.required(scope.load, own_or_default!(self, address), "address")?;
        let address = scope.expand(written);
        let scheme = if address.text.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{}", address.text.trim().trim_end_matches('/'));
        if parse_http_url(&url).is_none() {
            let message = "`address` should be `host:port`, or an http:// or https:// URL";
            scope.invalid(&address, written.span, message);
        }
        Some(url)
    }

    fn rpc(&self, scope: &mut Scope, protos: &mut ProtoCache) -> Option<BackendCall> {
        let entry = self.entry;
        let request = self.mapper.object(scope, &entry.request_mapping, "request_mapping");
        let load = &mut *scope.load;
        let service = self.required(load, own_or_default!(self, service), "service");
        let method = self.required(load, entry.method.as_ref(), "method");
        for name in [service, method].into_iter().flatten() {
            check_proto_name(load, name);
        }
        let (service, method) = (service?, method?);
        let protocol = match (value_of(&entry.protocol).unwrap_or(Protocol::Connect), &entry.proto)
        {
            (Protocol::Connect, None) => RpcProtocol::Connect,
            (Protocol::Connect, Some(_)) => {
                return load.fail(entry.node.span_of("proto"), "`proto` needs `protocol: grpc`");
            }
            (Protocol::Grpc, None) => RpcProtocol::Grpc(None),
            (Protocol::Grpc, Some(files)) => {
                RpcProtocol::Grpc(Some(protos.descriptors(load, files, service, method)?))
            }
        };
        Some(BackendCall::Rpc(Rpc {
            service: service.to_string(),
            method: method.to_string(),
            request,
            protocol,
        }))
    }
}

/// Reports a missing key, unless the defaults have it with a bad value, which has been reported.
fn missing_key<T>(
    load: &mut Load,
    entry: &BackendEntry,
    defaults: Option<&BackendDefaults>,
    key: &str,
) -> Option<T> {
    if defaults.is_some_and(|defaults| defaults.node.has(key)) {
        return None;
    }
    load.missing_key(&entry.node, key, "`backend`")
}

/// `params` and `headers` list their fields, so `$cel` there would be sent as a field's name.
fn check_not_cel(load: &mut Load, name: &Text) {
    if name.as_str() == CEL_KEY {
        let fault = Fault::error(name.span, "here `$cel` computes one field, not all of them");
        load.add(fault.help("write `NAME: {$cel: EXPRESSION}` for each such field"));
    }
}

/// A `://` in the query or the fragment does not count.
fn is_absolute(url: &str) -> bool {
    url.split(['?', '#']).next().is_some_and(|before_query| before_query.contains("://"))
}

fn join_url(base: Expanded, relative: &Expanded) -> Expanded {
    let has_path = !relative.text.is_empty() && !relative.text.starts_with('?');
    let separator = if has_path { "/" } else { "" };
    let head = base.text.trim().trim_end_matches('/');
    let tail = relative.text.trim_start_matches('/');
    Expanded {
        text: format!("{head}{separator}{tail}"),
        is_incomplete: base.is_incomplete || relative.is_incomplete,
        is_external: base.is_external,
    }
}

/// The offset at which the path or the query starts. 0 if there is no scheme.
fn end_of_host(url: &str) -> usize {
    let Some(scheme_end) = url.find("://") else { return 0 };
    let host_start = scheme_end + "://".len();
    url[host_start..].find(['/', '?']).map_or(url.len(), |host_len| host_start + host_len)
}

fn check_proto_name(load: &mut Load, name: &Text) {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c)) {
        load.error(name.span, "a service or method is named as in its .proto file, with no slash");
    }
}
