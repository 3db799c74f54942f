//! Requests that carry no credential of the gateway's, with bounds on time and size.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response, StatusCode};
use tokio::time::timeout;
use url::Url;

use crate::outbound::{DecodedBody, Outbound};
use crate::secret::Secret;
use crate::store::StateFolder;

const TIMEOUT: Duration = Duration::from_secs(30);
/// npm's list of a much-published package has tens of megabytes.
const MAX_BYTES: usize = 64 << 20;

pub struct Fetcher(Outbound);

impl Fetcher {
    pub fn new(state: &StateFolder) -> Self {
        Self(Outbound::new(state))
    }

    /// `None` for a 404.
    pub async fn get(&self, url: &Url, accept: &str) -> anyhow::Result<Option<Bytes>> {
        let response = self.send(Method::GET, url, accept, "").await?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(status.is_success(), "{} answered {status}", url.origin().ascii_serialization());
        Ok(Some(response.into_body()))
    }

    /// `json` is the body, and may be empty.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        accept: &str,
        json: &'static str,
    ) -> anyhow::Result<Response<Bytes>> {
        let client = self.0.command_client(&Secret::new(url.as_str()), &Arc::default())?;
        let mut request =
            Request::builder().method(method).uri(client.uri()).header(ACCEPT, accept);
        if !json.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        let exchange = async {
            let response = client.send(request.body(json.into())?).await?;
            let (status, headers) = (response.status(), response.headers().clone());
            let mut whole = Response::new(DecodedBody::of(response, MAX_BYTES).read_all().await?);
            (*whole.status_mut(), *whole.headers_mut()) = (status, headers);
            Ok(whole)
        };
        let origin = url.origin().ascii_serialization();
        timeout(TIMEOUT, exchange).await.with_context(|| format!("{origin} did not answer"))?
    }
}

/// `base` with further steps in its path, each of which is escaped.
pub fn below(base: &Url, steps: &[&str]) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(steps);
    }
    url
}

/// The URL in a variable, if that is set.
pub fn url_in(variable: &str) -> anyhow::Result<Option<Url>> {
    let Some(text) = std::env::var(variable).ok().filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.map(Some).with_context(|| format!("{variable} should start with http:// or https://"))
}
