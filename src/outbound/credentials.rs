//! What is added to every request: the `auth` setting and the fixed headers.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use url::{Url, form_urlencoded};

use crate::config::{Auth, HttpOptions};
use crate::protocol::CallError;
use crate::secret::Secret;
use crate::util::COMPONENT;

const DEFAULT_USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("remora/", env!("CARGO_PKG_VERSION")));

/// The credentials that do not change between requests, encoded once.
#[derive(Default)]
pub struct Credentials {
    headers: HeaderMap,
    query_param: Option<QueryParam>,
    /// The secrets that are sent in base64 or percent-encoded. A server would echo them that way.
    pub encoded_secrets: Vec<Secret>,
}

/// A token that is sent in the query string.
struct QueryParam {
    name: String,
    /// `name=token`, percent-encoded.
    encoded: Secret,
}

impl Credentials {
    /// For the same header, `auth` wins over `headers`, and those over a password in the URL.
    pub fn new(url: &Url, options: &HttpOptions) -> Result<Self, CallError> {
        let mut credentials = Self::default();
        if !url.username().is_empty() || url.password().is_some() {
            let username = percent_decode_str(url.username()).decode_utf8_lossy();
            let password =
                percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy();
            credentials.set_basic(&username, &password)?;
        }
        for (name, value) in &options.headers {
            credentials.headers.insert(header_name(name)?, header_value(name, value.expose())?);
        }
        credentials.set_auth(&options.auth)?;
        Ok(credentials)
    }

    fn set_auth(&mut self, auth: &Auth) -> Result<(), CallError> {
        match auth {
            Auth::None | Auth::PrivateUrl | Auth::OAuth(_) => {}
            Auth::Bearer(token) => {
                self.set_secret(AUTHORIZATION, &format!("Bearer {}", token.expose()))?;
            }
            Auth::Header { name, token } => self.set_secret(header_name(name)?, token.expose())?,
            Auth::Basic { username, password } => self.set_basic(username, password.expose())?,
            Auth::Param { name, token } => self.set_query_param(name, token),
        }
        Ok(())
    }

    fn set_basic(&mut self, username: &str, password: &str) -> Result<(), CallError> {
        let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
        self.set_secret(AUTHORIZATION, &format!("Basic {encoded}"))?;
        self.encoded_secrets.push(Secret::new(encoded));
        Ok(())
    }

    fn set_query_param(&mut self, name: &str, token: &Secret) {
        let token = utf8_percent_encode(token.expose(), COMPONENT).to_string();
        let encoded = Secret::new(format!("{}={token}", utf8_percent_encode(name, COMPONENT)));
        self.query_param = Some(QueryParam { name: name.into(), encoded });
        self.encoded_secrets.push(Secret::new(token));
    }

    fn set_secret(&mut self, name: HeaderName, value: &str) -> Result<(), CallError> {
        let value = header_value(name.as_str(), value)?;
        self.set_sensitive(name, value);
        Ok(())
    }

    /// Sets a header whose value is masked when a request is shown.
    pub fn set_sensitive(&mut self, name: HeaderName, mut value: HeaderValue) {
        value.set_sensitive(true);
        self.headers.insert(name, value);
    }

    /// Adds the credentials to `request`, replacing whatever it holds under the same names.
    pub fn apply<B>(&self, request: &mut Request<B>) -> Result<(), CallError> {
        request.headers_mut().entry(USER_AGENT).or_insert(DEFAULT_USER_AGENT);
        for (name, value) in &self.headers {
            request.headers_mut().insert(name, value.clone());
        }
        if let Some(param) = &self.query_param {
            *request.uri_mut() = with_query_param(request.uri(), param)
                .map_err(|error| CallError::gateway(format!("the URL is not valid: {error}")))?;
        }
        Ok(())
    }
}

/// Puts `param` last, in place of any of the same name. The others keep their exact spelling.
fn with_query_param(uri: &Uri, param: &QueryParam) -> Result<Uri, http::Error> {
    let has_other_name =
        |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| name != param.name);
    let mut pairs: Vec<_> =
        uri.query().unwrap_or_default().split('&').filter(has_other_name).collect();
    pairs.push(param.encoded.expose());
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(format!("{}?{}", uri.path(), pairs.join("&")).try_into()?);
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
