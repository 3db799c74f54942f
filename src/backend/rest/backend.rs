//! Puts each of a call's arguments in its place in a REST request.

use bytes::Bytes;
use http::header::COOKIE;
use http::{HeaderValue, Method, Request, Uri};

use super::body::BodyTemplate;
use super::filter::DerivedFilter;
use super::form::FormWriter;
use super::template::{Placeholder, UrlTemplate};
use crate::backend::arguments::{PreparedArguments, invalid_arguments};
use crate::backend::field::RequestField;
use crate::backend::http_backend::HttpBackend;
use crate::backend::mapping::CompiledMapping;
use crate::backend::request::{RequestBody, new_request, with_path_and_query};
use crate::backend::response::BackendResponse;
use crate::backend::style::ValueStyle;
use crate::config::{self, Auth, Backend, Mapping};
use crate::protocol::{CallError, Json};

const UNKNOWN_STYLE: ValueStyle = ValueStyle::Plain { comma_arrays: false, int_bools: false };

/// An argument that is not given a place of its own is *unmapped*. In the files' tools, unmapped
/// arguments go into the query or the body, depending on the method.
pub struct RestBackend {
    pub method: Method,
    pub url: UrlTemplate,
    pub query: Vec<RequestField>,
    /// The fields of the query that must not come out empty. None for a safe method.
    pub filters: Vec<DerivedFilter>,
    pub cookies: Vec<RequestField>,
    /// How unmapped arguments are written into the query. `None` if they do not go there.
    pub unmapped_query_style: Option<ValueStyle>,
    /// The arguments that have a place of their own, and the query fields that no other argument
    /// may set. An argument with one of these names is not unmapped.
    pub reserved_names: Vec<String>,
    pub body: Option<BodyTemplate>,
}

impl RestBackend {
    pub fn from_config(backend: &Backend, rest: &config::Rest) -> Self {
        let style =
            ValueStyle::Plain { comma_arrays: rest.comma_arrays, int_bools: rest.int_bools };
        let mut computed_in_url = Vec::new();
        let url = UrlTemplate::parse(backend.url.expose(), |name| {
            let mut placeholder = Placeholder::plain(name, style);
            if let Some((_, Mapping::Computed(computed))) =
                rest.params.iter().find(|(param, _)| param == name)
            {
                placeholder.computed = Some(computed.clone());
                computed_in_url.push(name.to_owned());
            }
            placeholder
        });
        let mut query = Vec::new();
        let mut filters = Vec::new();
        for (name, mapping) in &rest.params {
            query.push(RequestField { name: name.clone(), mapping: mapping.into(), style });
            if !rest.method.is_safe() {
                filters.extend(DerivedFilter::new(name, mapping));
            }
        }
        let body_mapping = rest.body.as_ref().map(CompiledMapping::from);
        let reserved_names = reserved_names(backend, &url, &query, body_mapping.as_ref());
        query.retain(|field| !computed_in_url.contains(&field.name));

        let unmapped_in_query = rest.method.is_safe() || rest.method == Method::DELETE;
        let has_body = !unmapped_in_query || body_mapping.is_some();
        Self {
            method: rest.method.clone(),
            url,
            query,
            filters,
            cookies: Vec::new(),
            unmapped_query_style: unmapped_in_query.then_some(style),
            reserved_names,
            body: has_body
                .then(|| BodyTemplate::from_config(body_mapping, rest.body_format, style)),
        }
    }

    fn unmapped<'a>(
        &'a self,
        arguments: &'a PreparedArguments,
    ) -> impl Iterator<Item = (&'a str, &'a Json)> {
        let is_reserved = |name: &str| self.reserved_names.iter().any(|reserved| reserved == name);
        arguments.members.iter().filter(move |(name, _)| !is_reserved(name))
    }

    /// The query holds the URL's own fields, then the unmapped arguments, then the mapped fields.
    fn path_and_query(&self, arguments: &PreparedArguments) -> Result<String, CallError> {
        let mut writer = FormWriter::query(self.url.path(arguments)?, &self.reserved_names);
        for filter in &self.filters {
            filter.check(arguments)?;
        }
        for field in self.url.query_fields(arguments) {
            writer.push_encoded(&field?);
        }
        if let Some(style) = self.unmapped_query_style {
            for (name, value) in self.unmapped(arguments) {
                writer.push(name, value, style)?;
            }
        }
        if !self.has_unknown_in_body() {
            for (name, value) in arguments.unknown.iter() {
                writer.push(name, value, UNKNOWN_STYLE)?;
            }
        }
        writer.push_fields(&self.query, arguments)?;
        writer.finish()
    }

    /// Where `unknown_arguments: send` puts what has no other place: the body, or else the query.
    pub fn has_unknown_in_body(&self) -> bool {
        !self.method.is_safe()
            && self.method != Method::DELETE
            && self.body.as_ref().is_some_and(BodyTemplate::has_fields)
    }

    fn encode_body(&self, arguments: &PreparedArguments) -> Result<Option<RequestBody>, CallError> {
        let Some(body) = &self.body else { return Ok(None) };
        body.encode(arguments, self.unmapped(arguments), self.has_unknown_in_body())
    }

    fn cookie_header(
        &self,
        arguments: &PreparedArguments,
    ) -> Result<Option<HeaderValue>, CallError> {
        let names: Vec<_> = self.cookies.iter().map(|cookie| cookie.name.clone()).collect();
        let mut writer = FormWriter::cookies(&names);
        writer.push_fields(&self.cookies, arguments)?;
        let cookies = writer.finish()?;
        if cookies.is_empty() {
            return Ok(None);
        }
        HeaderValue::try_from(cookies).map(Some).map_err(invalid_arguments)
    }
}

impl HttpBackend for RestBackend {
    fn request(
        &self,
        base: &Uri,
        arguments: &PreparedArguments,
    ) -> Result<Request<Bytes>, CallError> {
        let path_and_query = self.path_and_query(arguments)?;
        let body = self.encode_body(arguments)?;
        let uri = with_path_and_query(base, path_and_query)?;
        let mut request = new_request(self.method.clone(), uri, body);
        if let Some(cookies) = self.cookie_header(arguments)? {
            request.headers_mut().insert(COOKIE, cookies);
        }
        Ok(request)
    }

    fn check_response(&self, response: BackendResponse) -> Result<BackendResponse, CallError> {
        response.error_for_status()
    }
}

/// [`RestBackend::reserved_names`] for one of the files' tools.
fn reserved_names(
    backend: &Backend,
    url: &UrlTemplate,
    query: &[RequestField],
    body: Option<&CompiledMapping>,
) -> Vec<String> {
    let mut names = url.names();
    for field in query {
        names.push(field.name.clone());
        field.mapping.collect_argument_names(&mut names);
    }
    if let Auth::Param { name, .. } = &backend.http.auth {
        names.push(name.clone());
    }
    for (_, mapping) in &backend.mapped_headers {
        CompiledMapping::from(mapping).collect_argument_names(&mut names);
    }
    if let Some(body) = body {
        body.collect_argument_names(&mut names);
    }
    names
}
