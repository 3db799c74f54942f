//! Sends rmcp's token requests, and changes two things in them that rmcp has no setting for: the
//! `resource` field, and where the client's secret goes.

use anyhow::{Result, ensure};
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use rmcp::transport::auth::{OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest};
use serde::de::IgnoredAny;

use super::form::with_fields;
use super::transport::OAuthTransport;
use crate::secret::Secret;

pub struct TokenTransport {
    pub transport: OAuthTransport,
    /// Exactly as the server spells it. rmcp would normalize it, and can never leave it out.
    pub resource: Option<String>,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    /// Why the last request got no usable response, which rmcp's error does not say.
    pub last_error: Mutex<Option<anyhow::Error>>,
}

impl TokenTransport {
    /// Nothing says whether a client was registered to send its secret in a header or in the form.
    /// So if the header is rejected, the form is tried.
    async fn send(&self, mut request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>> {
        edit_form(&mut request, &[("resource", self.resource.as_deref())]);
        let mut response = self.transport.send(request.clone()).await?;
        if is_client_rejected(&response) && request.headers().contains_key(AUTHORIZATION) {
            self.move_secret_to_form(&mut request);
            response = self.transport.send(request).await?;
        }
        let status = response.status();
        let is_json = serde_json::from_slice::<IgnoredAny>(response.body()).is_ok();
        ensure!(is_json && !status.is_server_error(), "the token endpoint answered {status}");
        Ok(response)
    }

    fn move_secret_to_form(&self, request: &mut Request<Vec<u8>>) {
        request.headers_mut().remove(AUTHORIZATION);
        let secret = self.client_secret.as_ref().map(Secret::expose);
        edit_form(request, &[("client_id", Some(&self.client_id)), ("client_secret", secret)]);
    }
}

impl OAuthHttpClient for TokenTransport {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async {
            self.send(request.request).await.map_err(|error| {
                *self.last_error.lock() = Some(error);
                "no answer".into()
            })
        })
    }
}

fn edit_form(request: &mut Request<Vec<u8>>, changes: &[(&str, Option<&str>)]) {
    *request.body_mut() = with_fields(request.body(), changes).into_bytes();
}

fn is_client_rejected(response: &Response<Vec<u8>>) -> bool {
    response.status() == StatusCode::UNAUTHORIZED
        || memchr::memmem::find(response.body(), b"\"invalid_client\"").is_some()
}
