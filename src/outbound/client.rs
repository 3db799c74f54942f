//! Sends requests to one origin with one set of credentials.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::{BoxFuture, Either};
use http::header::{AUTHORIZATION, HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use url::Url;

use super::credentials::Credentials;
use super::oauth::Account;
use super::redirect::{self, MAX_REDIRECTS};
use super::{Outbound, Peer, Pool, Version};
use crate::config::{Auth, HttpOptions};
use crate::protocol::CallError;
use crate::secret::{MASK, Redactor, Secret};

type Answer = Result<Response<Incoming>, CallError>;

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
    pub async fn send(&self, request: Request<Bytes>) -> Answer {
        self.send_made_by(|| request.clone()).await
    }

    /// [`Client::send`] without its copy: the request is made anew if it is redirected.
    pub async fn send_made_by(&self, make: impl Fn() -> Request<Bytes>) -> Answer {
        let concealed = |error| self.conceal(error);
        let response = self.hop(make()).map_err(concealed)?.await.map_err(concealed)?;
        if redirect::location(&response).is_none() {
            return Ok(response);
        }
        // Whatever becomes of a later hop, the first one arrived.
        let followed = Box::pin(self.follow(make(), response)).await;
        followed.map_err(|error| concealed(CallError { sent: true, ..error }))
    }

    async fn follow(
        &self,
        mut request: Request<Bytes>,
        mut response: Response<Incoming>,
    ) -> Answer {
        let mut hops = 0;
        while let Some(location) = redirect::location(&response) {
            redirect::follow(&mut request, response.status(), location)?;
            hops += 1;
            if hops > MAX_REDIRECTS {
                let endless = format!("the answer redirects more than {MAX_REDIRECTS} times");
                return Err(CallError::sent(endless));
            }
            // Its connection may be the only one that the server allows.
            drop(response);
            response = self.hop(request.clone())?.await?;
        }
        Ok(response)
    }

    /// Neither this nor `send_once` is `async`: each would keep two more copies of the request.
    fn hop(&self, request: Request<Bytes>) -> Result<impl Future<Output = Answer>, CallError> {
        if !redirect::same_origin(request.uri(), &self.0.uri) {
            return Err(CallError::unsent("refused to send credentials to another origin"));
        }
        Ok(match &self.0.account {
            None => Either::Left(self.send_once(request, None)?),
            Some(account) => Either::Right(self.send_signed_in(account, request)),
        })
    }

    /// A request that is answered with 401 has not run, so it is sent again with a new token.
    ///
    /// Boxed, because getting a token comes back to [`Client::send`].
    fn send_signed_in<'a>(
        &'a self,
        account: &'a Arc<Account>,
        request: Request<Bytes>,
    ) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let token = account.token().await?;
            let mut response = self.send_once(request.clone(), Some(&token))?.await?;
            if response.status() == StatusCode::UNAUTHORIZED
                && let Some(token) = account.replace(&token).await?
            {
                response = self.send_once(request, Some(&token))?.await?;
                if response.status() == StatusCode::UNAUTHORIZED {
                    account.note_refused_again();
                }
            }
            account.refusal(response.status(), response.headers()).await.map_or(Ok(response), Err)
        })
    }

    fn send_once(
        &self,
        mut request: Request<Bytes>,
        token: Option<&Secret>,
    ) -> Result<impl Future<Output = Answer>, CallError> {
        self.apply_credentials(&mut request, token)?;
        if let Some(host) = &self.0.host {
            request.headers_mut().entry(HOST).or_insert_with(|| host.clone());
        }
        let peer = self.0.origin.as_deref().unwrap_or("the server");
        Ok(self.0.pool.send(request.map(Full::new)).map_err(|error| error.of(peer)))
    }

    fn apply_credentials(
        &self,
        request: &mut Request<Bytes>,
        token: Option<&Secret>,
    ) -> Result<(), CallError> {
        self.0.credentials.apply(request)?;
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))
                .map_err(|_| CallError::unsent("the provider's token is not fit for a header"))?;
            value.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, value);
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
    pub fn describe(&self, mut request: Request<Bytes>) -> Result<String, CallError> {
        let token = self.0.account.as_ref().map(|_| Secret::new(MASK));
        self.apply_credentials(&mut request, token.as_ref())?;
        let (head, body) = request.into_parts();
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
