//! REST requests, for the files' tools and for OpenAPI operations alike.

mod body;
mod style;
mod template;

use bytes::Bytes;
use http::header::COOKIE;
use http::{HeaderName, HeaderValue, Method, Request, Uri};

pub use body::{Body, Encoding};
use style::Form;
pub use style::Style;
pub use template::{Slot, Target};

use super::arguments::invalid;
use super::mapping::{Arguments, Mapping};
use super::route;
use crate::config::{self, Auth, Backend};
use crate::protocol::{CallError, Json, Object};

pub struct Rest {
    pub method: Method,
    pub target: Target,
    pub query: Vec<Field>,
    pub cookies: Vec<Field>,
    /// How the arguments that are not `taken` are written into the query, if they go there.
    pub rest_in_query: Option<Style>,
    /// Arguments that have a place of their own, and query fields that no argument may set.
    pub taken: Vec<String>,
    pub body: Option<Body>,
}

/// A query field, a header or a cookie.
pub struct Field {
    pub name: String,
    pub source: Mapping,
    pub style: Style,
}

impl Field {
    fn value(&self, arguments: &Arguments) -> Option<Json> {
        self.source.apply(arguments).filter(|value| !value.is_null())
    }

    pub fn header(
        &self,
        arguments: &Arguments,
    ) -> Result<Option<(HeaderName, HeaderValue)>, CallError> {
        let Some(value) = self.value(arguments) else { return Ok(None) };
        let name = HeaderName::try_from(&self.name).map_err(invalid)?;
        let value =
            HeaderValue::from_bytes(self.style.header(&value).as_bytes()).map_err(|_| {
                invalid(format!(
                    "the {name} header cannot hold a line break or a control character"
                ))
            })?;
        Ok(Some((name, value)))
    }
}

impl Rest {
    pub fn declared(backend: &Backend, rest: &config::Rest) -> Self {
        let style = Style::Plain { comma: rest.comma_arrays, int_bools: rest.int_bools };
        let target = Target::parse(backend.url.expose(), |name| Slot::plain(name, style));
        let params = rest.params.iter();
        let query = params.map(|(name, it)| Field { name: name.clone(), source: it.into(), style });
        let query: Vec<_> = query.collect();
        let source = rest.body.as_ref().map(Mapping::from);

        let mut taken = target.names();
        taken.extend(query.iter().map(|field| field.name.clone()));
        if let Auth::Param { name, .. } = &backend.http.auth {
            taken.push(name.clone());
        }
        let headers: Vec<_> =
            backend.mapped_headers.iter().map(|it| Mapping::path(&it.1)).collect();
        for mapping in query.iter().map(|field| &field.source).chain(&headers).chain(&source) {
            mapping.list_arguments(&mut taken);
        }

        let in_query = rest.method.is_safe() || rest.method == Method::DELETE;
        let has_body = !in_query || source.is_some();
        Self {
            method: rest.method.clone(),
            target,
            query,
            cookies: Vec::new(),
            rest_in_query: in_query.then_some(style),
            taken,
            body: has_body.then(|| Body::declared(source, rest.body_format, style)),
        }
    }

    pub fn request(
        &self,
        origin: &Uri,
        arguments: &Arguments,
    ) -> Result<Request<Bytes>, CallError> {
        let rest = || {
            let is_free = |name: &str| !self.taken.iter().any(|taken| taken == name);
            arguments.members.iter().filter(move |(name, _)| is_free(name))
        };
        let mut target = Form::new(self.target.path(arguments)?, "?", "&", &self.taken);
        for field in self.target.query(arguments) {
            target.push_encoded(&field);
        }
        if let Some(style) = self.rest_in_query {
            rest().for_each(|(name, value)| target.push(name, value, style));
        }
        let mut cookies = Form::new(String::new(), "", "; ", &[]);
        for (form, fields) in [(&mut target, &self.query), (&mut cookies, &self.cookies)] {
            for field in fields {
                if let Some(value) = field.value(arguments) {
                    form.push(&field.name, &value, field.style);
                }
            }
        }
        let rest = || rest().map(|(name, value)| (name, value.clone())).collect::<Object>();
        let body = self.body.as_ref().map(|body| body.encode(arguments, rest)).transpose()?;
        let uri = route::uri_at(origin, target.text)?;
        let mut request = route::request(self.method.clone(), uri, body.flatten());
        if !cookies.text.is_empty() {
            request.headers_mut().insert(COOKIE, cookies.text.try_into().map_err(invalid)?);
        }
        Ok(request)
    }
}
