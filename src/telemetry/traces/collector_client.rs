//! Carries the OTLP exporter's requests to the collector, over [`outbound`](crate::outbound).

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use opentelemetry_http::{HttpClient, HttpError, ResponseBodyTooLarge};
use tokio::runtime::Handle;
use url::Url;

use crate::config::HttpOptions;
use crate::outbound::{Client, Outbound};
use crate::protocol::CallError;
use crate::secret::Secret;

/// The limit that the message of [`ResponseBodyTooLarge`] names.
const MAX_RESPONSE_BYTES: usize = 4 * 1024 * 1024;

/// Makes a [`CollectorClient`] for each endpoint, from any thread.
#[derive(Clone)]
pub struct CollectorClientFactory {
    outbound: Outbound,
    runtime: Handle,
}

impl CollectorClientFactory {
    /// Must be called inside the tokio runtime that drives `outbound`'s connections.
    pub fn new(outbound: Outbound) -> Self {
        Self { outbound, runtime: Handle::current() }
    }

    /// `timeout` is for each request, with the whole of its response.
    pub fn client(&self, url: &Url, timeout: Duration) -> Result<CollectorClient, CallError> {
        // No credentials here: the exporter puts them in its requests.
        let options = Arc::new(HttpOptions::default());
        let client = self.outbound.client(&Secret::new(url.as_str()), &options)?;
        Ok(CollectorClient { client, runtime: self.runtime.clone(), timeout })
    }
}

pub struct CollectorClient {
    client: Client,
    runtime: Handle,
    timeout: Duration,
}

#[async_trait]
impl HttpClient for CollectorClient {
    /// The SDK polls this on its batch thread, which has no tokio runtime. So the request runs as a
    /// task on the gateway's.
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let exchange = send_and_read(self.client.clone(), request);
        let timeout = self.timeout;
        self.runtime.spawn(async move { tokio::time::timeout(timeout, exchange).await? }).await?
    }
}

async fn send_and_read(
    client: Client,
    mut request: Request<Bytes>,
) -> Result<Response<Bytes>, HttpError> {
    request.headers_mut().entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    // A redirect is a failed export. Followed to a sign-in page, it would look like a success.
    let (head, body) = client.send_without_redirects(request).await?.into_parts();
    match Limited::new(body, MAX_RESPONSE_BYTES).collect().await {
        Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
        // The exporter knows this type, and does not retry it.
        Err(error) if error.is::<LengthLimitError>() => Err(ResponseBodyTooLarge::new().into()),
        Err(error) => Err(error),
    }
}

/// [`HttpClient`] requires `Debug`. This one leaves out the endpoint, which may hold a secret.
impl fmt::Debug for CollectorClient {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("CollectorClient").finish_non_exhaustive()
    }
}
