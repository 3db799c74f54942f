//! What is added to every request: `auth` and the fixed headers.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use url::{Url, form_urlencoded};

use super::COMPONENT;
use crate::config::{Auth, HttpOptions};
use crate::protocol::CallError;
use crate::secret::Secret;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("remora/", env!("CARGO_PKG_VERSION")));

#[derive(Default)]
pub struct Credentials {
    headers: HeaderMap,
    /// The name of a query field, and the whole field as it is sent.
    param: Option<(String, Secret)>,
    /// The credentials as they are spelled on the wire, which is how a server would echo them.
    pub spellings: Vec<Secret>,
}

impl Credentials {
    pub fn new(url: &Url, options: &HttpOptions) -> Result<Self, CallError> {
        let mut this = Self::default();
        if !url.username().is_empty() || url.password().is_some() {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy();
            this.set_basic(&decode(url.username()), &decode(url.password().unwrap_or_default()))?;
        }
        for (name, value) in &options.headers {
            this.headers.insert(header_name(name)?, header_value(name, value.expose())?);
        }
        match &options.auth {
            Auth::None | Auth::PrivateUrl | Auth::OAuth(_) => {}
            Auth::Bearer(token) => {
                this.set_secret(AUTHORIZATION, &format!("Bearer {}", token.expose()))?;
            }
            Auth::Header { name, token } => this.set_secret(header_name(name)?, token.expose())?,
            Auth::Basic { username, password } => this.set_basic(username, password.expose())?,
            Auth::Param { name, token } => {
                let token = utf8_percent_encode(token.expose(), COMPONENT).to_string();
                let field = format!("{}={token}", utf8_percent_encode(name, COMPONENT));
                this.param = Some((name.clone(), Secret::new(field)));
                this.spellings.push(Secret::new(token));
            }
        }
        Ok(this)
    }

    fn set_basic(&mut self, username: &str, password: &str) -> Result<(), CallError> {
        let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
        self.set_secret(AUTHORIZATION, &format!("Basic {encoded}"))?;
        self.spellings.push(Secret::new(encoded));
        Ok(())
    }

    fn set_secret(&mut self, name: HeaderName, value: &str) -> Result<(), CallError> {
        let value = header_value(name.as_str(), value)?;
        self.set_sensitive(name, value);
        Ok(())
    }

    pub fn set_sensitive(&mut self, name: HeaderName, mut value: HeaderValue) {
        value.set_sensitive(true);
        self.headers.insert(name, value);
    }

    /// Whatever the request holds under the same names is replaced.
    pub fn apply<B>(&self, request: &mut Request<B>) -> Result<(), CallError> {
        request.headers_mut().entry(USER_AGENT).or_insert(AGENT);
        for (name, value) in &self.headers {
            request.headers_mut().insert(name, value.clone());
        }
        if let Some((name, field)) = &self.param {
            *request.uri_mut() = with_field(request.uri(), name, field.expose())
                .map_err(|error| CallError::gateway(format!("the URL is not valid: {error}")))?;
        }
        Ok(())
    }
}

fn with_field(uri: &Uri, name: &str, field: &str) -> Result<Uri, http::Error> {
    let is_other = |old: &&str| form_urlencoded::parse(old.as_bytes()).any(|(key, _)| key != name);
    let others = uri.query().unwrap_or_default().split('&').filter(is_other);
    let query = others.chain([field]).collect::<Vec<_>>().join("&");
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(format!("{}?{query}", uri.path()).try_into()?);
    Ok(Uri::from_parts(parts)?)
}

fn header_name(name: &str) -> Result<HeaderName, CallError> {
    name.parse().map_err(|_| CallError::gateway(format!("{name:?} is not a valid header name")))
}

fn header_value(name: &str, value: &str) -> Result<HeaderValue, CallError> {
    HeaderValue::from_bytes(value.as_bytes()).map_err(|_| {
        CallError::gateway(format!("the {name} header holds a line break or a control character"))
    })
}
