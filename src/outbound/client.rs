//! Sends requests to one origin with one set of credentials.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, HOST, PROXY_AUTHORIZATION};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use url::Url;

use super::credentials::Credentials;
use super::oauth::Account;
use super::redirect::{self, MAX_REDIRECTS};
use super::{Outbound, Peer, Pool, Version};
use crate::config::{Auth, HttpOptions, MASK, Redactor, Secret};
use crate::protocol::CallError;

#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    pool: Arc<Pool>,
    uri: Uri,
    /// `None` for HTTP/2.
    host: Option<HeaderValue>,
    options: Arc<HttpOptions>,
    credentials: Credentials,
    account: Option<Arc<Account>>,
    /// Masks the secrets in the forms that they take on the wire.
    wire_redactor: Redactor,
    /// What messages call the other side. `None` where its address is a secret.
    origin: Option<String>,
}

impl Client {
    pub(super) fn new(
        outbound: &Outbound,
        url: &Secret,
        options: &Arc<HttpOptions>,
        version: Version,
        peer: Peer,
    ) -> Result<Self, CallError> {
        let invalid = || CallError::gateway("the URL is not a valid http:// or https:// URL");
        let parsed = Url::parse(url.expose()).map_err(|_| invalid())?;
        let tls = match parsed.scheme() {
            "http" => None,
            "https" => Some(&options.tls),
            _ => return Err(invalid()),
        };
        let uri = redirect::to_uri(&parsed).ok_or_else(invalid)?;
        let mut credentials = Credentials::new(&parsed, options)?;
        if let Some(value) = outbound.proxies.authorization(&uri, version) {
            credentials.set_sensitive(PROXY_AUTHORIZATION, value);
        }
        let origin = Some(parsed.origin().ascii_serialization()).filter(|origin| {
            options.auth != Auth::PrivateUrl
                && options.redactor.redact(url.expose()).starts_with(origin)
        });
        Ok(Self(Arc::new(Inner {
            pool: outbound.pool(&parsed, tls, version)?,
            host: uri
                .authority()
                .filter(|_| version == Version::Http1)
                .and_then(|it| it.as_str().parse().ok()),
            uri,
            options: options.clone(),
            wire_redactor: Redactor::new(credentials.spellings.iter().cloned()),
            credentials,
            account: outbound.account(&parsed, options, peer),
            origin,
        })))
    }

    pub fn uri(&self) -> &Uri {
        &self.0.uri
    }

    pub fn needs_login(&self) -> bool {
        self.0.account.as_ref().is_some_and(|account| account.needs_login())
    }

    /// Sends a request, whose URI is absolute, with the credentials. It waits without a limit.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, CallError> {
        let (mut head, mut body) = request.into_parts();
        if !redirect::same_origin(&head.uri, &self.0.uri) {
            return Err(CallError::unsent("refused to send credentials to another origin"));
        }
        for hop in 0..=MAX_REDIRECTS {
            let answer = match &self.0.account {
                None => {
                    // The original goes, because it has room for the headers that are added.
                    let copy = head.clone();
                    self.send_once(std::mem::replace(&mut head, copy), body.clone(), None).await
                }
                Some(account) => self.send_signed_in(account, &head, &body).await,
            };
            let response = answer.map_err(|error| {
                // Whatever became of this hop, the first one arrived.
                self.conceal(CallError { sent: error.sent || hop > 0, ..error })
            })?;
            let Some(location) = redirect::location(&response) else { return Ok(response) };
            redirect::follow(&mut head, &mut body, response.status(), location)
                .map_err(|error| self.conceal(error))?;
        }
        Err(CallError::sent(format!("the answer redirects more than {MAX_REDIRECTS} times")))
    }

    /// A request that is answered with 401 has not run, so it is sent again with a new token.
    ///
    /// Boxed, because getting a token comes back to [`Client::send`].
    fn send_signed_in<'a>(
        &'a self,
        account: &'a Arc<Account>,
        head: &'a Parts,
        body: &'a Bytes,
    ) -> BoxFuture<'a, Result<Response<Incoming>, CallError>> {
        Box::pin(async move {
            let token = account.token().await?;
            let mut response = self.send_once(head.clone(), body.clone(), Some(&token)).await?;
            if response.status() == StatusCode::UNAUTHORIZED
                && let Some(token) = account.replace(&token).await?
            {
                response = self.send_once(head.clone(), body.clone(), Some(&token)).await?;
                if response.status() == StatusCode::UNAUTHORIZED {
                    account.note_refused_again();
                }
            }
            account.refusal(response.status(), response.headers()).await.map_or(Ok(response), Err)
        })
    }

    async fn send_once(
        &self,
        mut head: Parts,
        body: Bytes,
        token: Option<&Secret>,
    ) -> Result<Response<Incoming>, CallError> {
        self.apply_credentials(&mut head, token)?;
        if let Some(host) = &self.0.host {
            head.headers.entry(HOST).or_insert_with(|| host.clone());
        }
        let answer = self.0.pool.send(Request::from_parts(head, Full::new(body))).await;
        let peer = self.0.origin.as_deref().unwrap_or("the server");
        answer.map_err(|error| error.of(peer))
    }

    fn apply_credentials(&self, head: &mut Parts, token: Option<&Secret>) -> Result<(), CallError> {
        self.0.credentials.apply(head)?;
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))
                .map_err(|_| CallError::unsent("the provider's token is not fit for a header"))?;
            value.set_sensitive(true);
            head.headers.insert(AUTHORIZATION, value);
        }
        Ok(())
    }

    /// Masks this client's secrets in text that the other side wrote.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let with_tokens = self.0.account.as_ref().map(|account| account.redactor());
        let redactor = with_tokens.as_ref().unwrap_or(&self.0.options.redactor);
        match self.0.wire_redactor.redact(text) {
            Cow::Borrowed(text) => redactor.redact(text),
            Cow::Owned(text) => redactor.redact(&text).into_owned().into(),
        }
    }

    fn conceal(&self, mut error: CallError) -> CallError {
        error.message = self.redact(&error.message).into_owned();
        // A certificate error quotes the host's name.
        if let (None, Some(host)) = (&self.0.origin, self.0.uri.host()) {
            error.message = error.message.replace(&format!("{host:?}"), MASK);
        }
        error
    }

    /// The request as [`Client::send`] would send it, with secrets masked.
    pub fn describe(&self, request: Request<Bytes>) -> Result<String, CallError> {
        let (mut head, body) = request.into_parts();
        let token = self.0.account.as_ref().map(|_| Secret::new(MASK));
        self.apply_credentials(&mut head, token.as_ref())?;
        let mut text = match self.0.options.auth {
            Auth::PrivateUrl => format!("{} {MASK}\n", head.method),
            _ => format!("{} {}\n", head.method, head.uri),
        };
        for (name, value) in &head.headers {
            let shown = if value.is_sensitive() { MASK.as_bytes() } else { value.as_bytes() };
            text += &format!("{name}: {}\n", String::from_utf8_lossy(shown));
        }
        if !body.is_empty() {
            text += &format!("\n{}\n", String::from_utf8_lossy(&body));
        }
        Ok(self.redact(&text).into_owned())
    }
}
