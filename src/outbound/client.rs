//! The HTTP client that the rest of Remora uses: an endpoint, and its OAuth account if it has one.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::Either;
use http::{Request, StatusCode, Uri};

use super::endpoint::Endpoint;
use super::failure::advise_command;
use super::oauth::{Account, rejection_error};
use super::pool::HttpResult;
use crate::config::Auth;
use crate::protocol::CallError;
use crate::secret::{Hider, MASK, Redactor, Secret};

/// Sends requests to one origin with one set of credentials. Clones share everything.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    endpoint: Endpoint,
    /// `None` unless the settings ask for OAuth.
    account: Option<Arc<Account>>,
    hider: Hider,
    /// Its URL was given to a command, and not in the files.
    is_for_command: bool,
}

impl Client {
    pub(super) fn new(endpoint: Endpoint, account: Option<Arc<Account>>, hider: Hider) -> Self {
        Self(Arc::new(Inner { endpoint, account, hider, is_for_command: false }))
    }

    pub(super) fn for_command(endpoint: Endpoint, hider: Hider) -> Self {
        Self(Arc::new(Inner { endpoint, account: None, hider, is_for_command: true }))
    }

    /// The configured URL, without its user name, password and fragment.
    pub fn uri(&self) -> &Uri {
        &self.0.endpoint.uri
    }

    /// Whether a person has to sign in before requests can succeed.
    pub fn needs_login(&self) -> bool {
        self.0.account.as_ref().is_some_and(|account| account.needs_login())
    }

    pub async fn until_signed_in(&self) {
        if let Some(account) = &self.0.account {
            account.until_signed_in().await;
        }
    }

    /// Sends a request, whose URI is absolute, with the credentials, and follows redirects.
    ///
    /// Only connecting has a timeout. The caller limits the wait for the response.
    pub async fn send(&self, request: Request<Bytes>) -> HttpResult {
        self.send_hops(|| request.clone(), |request| self.send_hop(request)).await
    }

    /// Sends the request and each redirect of it through `send_hop`.
    pub(super) async fn send_hops<F: Future<Output = HttpResult>>(
        &self,
        make_request: impl Fn() -> Request<Bytes>,
        send_hop: impl Fn(Request<Bytes>) -> Result<F, CallError>,
    ) -> HttpResult {
        let endpoint = &self.0.endpoint;
        let result = endpoint.send_with_redirects(make_request, send_hop).await;
        result.map_err(|error| self.explain(error))
    }

    /// Like [`Client::send`], but a redirect is returned as the response.
    pub async fn send_without_redirects(&self, request: Request<Bytes>) -> HttpResult {
        let endpoint = &self.0.endpoint;
        let result = async { self.send_hop(endpoint.check_origin(request)?)?.await }.await;
        result.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: CallError) -> CallError {
        let error = self.0.endpoint.redact_error(error, &self.redactor());
        if self.0.is_for_command { advise_command(error) } else { error }
    }

    /// Sends a request whose origin has been checked, with a token if there is an account.
    ///
    /// It is not `async`, because that future would hold two more copies of the request.
    pub(super) fn send_hop(
        &self,
        request: Request<Bytes>,
    ) -> Result<impl Future<Output = HttpResult>, CallError> {
        Ok(match &self.0.account {
            None => Either::Left(self.0.endpoint.send_once(request, None)?),
            // Boxed, to keep OAuth's large future out of the calls that do not use it.
            Some(account) => Either::Right(self.send_with_token(account, request).boxed()),
        })
    }

    /// A request that is answered with 401 has not run, so it is sent once more with a new token.
    async fn send_with_token(&self, account: &Arc<Account>, request: Request<Bytes>) -> HttpResult {
        let endpoint = &self.0.endpoint;
        let token = account.token().await?;
        self.hide_token(account, &token);
        let mut response = endpoint.send_once(request.clone(), Some(&token))?.await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(new_token) = account.replace_rejected(&token).await?
        {
            self.hide_token(account, &new_token);
            response = endpoint.send_once(request, Some(&new_token))?.await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                account.on_new_token_rejected();
            }
        }
        match rejection_error(account, response.status(), response.headers()).await {
            Some(error) => Err(error),
            None => Ok(response),
        }
    }

    /// Hides this client's credentials, including each token that it has sent.
    pub fn hider(&self) -> &Hider {
        &self.0.hider
    }

    /// Called before `token` is sent, so that no answer can come first.
    fn hide_token(&self, account: &Account, token: &Secret) {
        if self.0.hider.knows_token(token) {
            return;
        }
        let mut secrets = account.secrets();
        // Another call may have renewed it meanwhile.
        if !secrets.contains(token) {
            secrets.push(token.clone());
        }
        self.0.hider.set_tokens(account.id(), secrets);
    }

    /// Masks this client's secrets in text that the other side wrote.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.hider.mask_text(self.0.endpoint.redact(text, &self.redactor()))
    }

    /// Knows the configured secrets, and the account's current tokens.
    fn redactor(&self) -> Cow<'_, Redactor> {
        match &self.0.account {
            Some(account) => Cow::Owned(account.redactor()),
            None => Cow::Borrowed(&self.0.endpoint.options.redactor),
        }
    }

    /// The request as [`Client::send`] would send it, with secrets masked.
    pub fn describe(&self, mut request: Request<Bytes>) -> Result<String, CallError> {
        let Inner { endpoint, account, .. } = &*self.0;
        let placeholder_token = if account.is_some() { Some(Secret::new(MASK)) } else { None };
        endpoint.add_credentials(&mut request, placeholder_token.as_ref())?;
        let (head, body) = request.into_parts();
        let mut text = match endpoint.options.auth {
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
