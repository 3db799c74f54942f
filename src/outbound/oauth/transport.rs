//! The HTTP requests of OAuth itself: guarded, bounded, and with the server's TLS settings.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response};
use parking_lot::Mutex;
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest};
use serde::de::DeserializeOwned;
use url::{Url, form_urlencoded};

use super::guard::Guard;
use crate::config::HttpOptions;
use crate::outbound::{Outbound, read_body};
use crate::secret::Secret;

const TIMEOUT: Duration = Duration::from_secs(15);
const MOST_BYTES: usize = 1024 * 1024;

pub struct Transport {
    outbound: Outbound,
    server: Url,
    options: Arc<HttpOptions>,
    pub(super) guard: Guard,
}

impl Transport {
    /// `written` are the URLs besides `server` that the operator wrote.
    pub fn new<'a>(
        outbound: &Outbound,
        server: &Url,
        options: &Arc<HttpOptions>,
        written: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let guard = Guard::new(server, written);
        Self { outbound: outbound.clone(), server: server.clone(), options: options.clone(), guard }
    }

    pub async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>> {
        let url = Url::parse(&request.uri().to_string()).context("a URL is not valid")?;
        let exchange = tokio::time::timeout(TIMEOUT, self.exchange(&url, request)).await;
        let origin = url.origin().ascii_serialization();
        exchange.ok().with_context(|| format!("{origin} did not answer within {TIMEOUT:?}"))?
    }

    async fn exchange(&self, url: &Url, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>> {
        self.guard.check(url).await?;
        let HttpOptions { headers, tls, redactor, .. } = &*self.options;
        // The server's own headers, such as those for an access proxy, go to nobody else.
        let is_server = url.origin() == self.server.origin();
        let headers = headers.iter().filter(|(name, _)| is_server && !is_oauths_own(name));
        let options = HttpOptions {
            headers: headers.cloned().collect(),
            tls: tls.clone(),
            redactor: redactor.clone(),
            ..HttpOptions::default()
        };
        let client = self.outbound.client(&Secret::new(url.as_str()), &Arc::new(options))?;
        let (head, body) = client.send(request.map(Bytes::from)).await?.into_parts();
        // A probe of an MCP endpoint may open a stream that never ends.
        let kind = head.headers.get(CONTENT_TYPE);
        let body = match kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
        {
            true => Vec::new(),
            false => read_body(body, MOST_BYTES).await?.into(),
        };
        Ok(Response::from_parts(head, body))
    }

    /// `None` if there is no such document.
    pub async fn get_json<T: DeserializeOwned>(&self, url: &str) -> Result<Option<T>> {
        let request = Request::get(url).header(ACCEPT, "application/json").body(Vec::new())?;
        let response = self.send(request).await?;
        ensure!(!response.status().is_server_error(), "{url} answered {}", response.status());
        let found = response.status().is_success().then(|| serde_json::from_slice(response.body()));
        Ok(found.and_then(Result::ok))
    }
}

fn is_oauths_own(header: &str) -> bool {
    [ACCEPT, AUTHORIZATION, CONTENT_TYPE]
        .iter()
        .any(|own| header.eq_ignore_ascii_case(own.as_str()))
}

impl OAuthHttpClient for Transport {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async { Ok(self.send(request.request).await?) })
    }
}

/// Carries rmcp's token requests, and mends the two things about them that it cannot be told.
pub struct TokenTransport {
    pub transport: Transport,
    /// Exactly as the server spells it. rmcp would normalize it, and can never leave it out.
    pub resource: Option<String>,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    /// Why the last request got no usable answer, which rmcp's error does not say.
    pub failure: Mutex<Option<anyhow::Error>>,
}

impl TokenTransport {
    async fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>> {
        // Nothing says whether a client was registered to put its secret in a header or in the form.
        let mut response = self.transport.send(self.rewrite(&request, false)).await?;
        let is_refused = response.status() == 401
            || memchr::memmem::find(response.body(), b"\"invalid_client\"").is_some();
        if is_refused && request.headers().contains_key(AUTHORIZATION) {
            response = self.transport.send(self.rewrite(&request, true)).await?;
        }
        let status = response.status();
        let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(response.body()).is_ok();
        ensure!(is_json && !status.is_server_error(), "the token endpoint answered {status}");
        Ok(response)
    }

    fn rewrite(&self, request: &Request<Vec<u8>>, secret_in_form: bool) -> Request<Vec<u8>> {
        let mut request = request.clone();
        let mut changes = vec![("resource", self.resource.as_deref())];
        if secret_in_form {
            request.headers_mut().remove(AUTHORIZATION);
            changes.push(("client_id", Some(&self.client_id)));
            changes.push(("client_secret", self.client_secret.as_ref().map(Secret::expose)));
        }
        *request.body_mut() = with_fields(request.body(), &changes).into_bytes();
        request
    }
}

impl OAuthHttpClient for TokenTransport {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async {
            self.send(request.request).await.map_err(|error| {
                *self.failure.lock() = Some(error);
                "no answer".into()
            })
        })
    }
}

/// A form or a query string, with some fields replaced or, where there is no value, removed.
pub fn with_fields(form: &[u8], changes: &[(&str, Option<&str>)]) -> String {
    let is_kept = |name: &str| changes.iter().all(|(changed, _)| *changed != name);
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(form_urlencoded::parse(form).filter(|(name, _)| is_kept(name)))
        .extend_pairs(changes.iter().filter_map(|(name, value)| Some((name, (*value)?))))
        .finish()
}
