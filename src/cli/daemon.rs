//! A client of a running daemon's admin API, through its state folder's socket or at a URL.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{Method, Request, StatusCode};
use http_body_util::Full;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::time::timeout;
use url::Url;

use super::Paths;
use crate::config::{Auth, HttpOptions};
use crate::outbound::{Client, DecodedBody, Outbound};
use crate::protocol::Json;
use crate::secret::Secret;

/// Covers connecting, sending the request and reading the whole response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
pub struct DaemonAddress {
    /// Ask the daemon at this address, with the key in REMORA_KEY, and not the local one
    #[arg(long, value_parser = parse_http_url)]
    pub url: Option<Url>,
}

/// Makes a new connection for each request.
pub struct DaemonClient<'a> {
    /// Without a URL, requests go to the socket in the state folder, which needs no key.
    url: Option<&'a Url>,
    paths: &'a Paths,
    timeout: Duration,
}

impl<'a> DaemonClient<'a> {
    pub fn new(address: &'a DaemonAddress, paths: &'a Paths) -> Self {
        Self { url: address.url.as_ref(), paths, timeout: REQUEST_TIMEOUT }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(&self.request(Method::GET, path, Bytes::new()).await?)?)
    }

    /// For an answer whose numbers must keep every digit.
    pub async fn get_exact(&self, path: &str) -> anyhow::Result<Json> {
        Ok(Json::parse(self.request(Method::GET, path, Bytes::new()).await?)?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> anyhow::Result<Value> {
        let answer = self.request(Method::POST, path, body.to_string().into()).await?;
        Ok(serde_json::from_slice(&answer)?)
    }

    /// Returns the JSON of a successful response. Any other status is an error.
    async fn request(&self, method: Method, path: &str, body: Bytes) -> anyhow::Result<Bytes> {
        let (status, bytes) = timeout(self.timeout, self.send(method, path, body))
            .await
            .context("the daemon did not answer")??;
        let Ok(answer) = Json::parse(bytes.clone()) else {
            bail!("the answer ({status}) is not Remora's")
        };
        if !status.is_success() {
            let answer: Value = answer.read().unwrap_or_default();
            bail!("the daemon answered {status}: {}", self.explain(status, &answer["error"]));
        }
        Ok(bytes)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> anyhow::Result<(StatusCode, Bytes)> {
        let request = Request::builder().method(method).header(CONTENT_TYPE, "application/json");
        let response = match self.url {
            Some(url) => {
                let base = url.as_str().trim_end_matches('/');
                let request = request.uri(format!("{base}{path}")).body(body)?;
                http_client(self.paths, base)?.send(request).await?
            }
            None => {
                let mut sender = self.connect_to_socket().await?;
                let request = request.uri(path).header(HOST, "localhost").body(Full::new(body))?;
                sender.send_request(request).await?
            }
        };
        let status = response.status();
        Ok((status, DecodedBody::of(response, MAX_RESPONSE_BYTES).read_all().await?))
    }

    async fn connect_to_socket(&self) -> anyhow::Result<SendRequest<Full<Bytes>>> {
        let stream = self.paths.state()?.connect().await.map_err(|error| {
            let config = self.paths.config.display();
            anyhow!(
                "no daemon is running for {config} ({error}); \
                 start one, or use its --config, --state-dir or --url"
            )
        })?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    /// Advice for the two common mistakes, and otherwise the daemon's own message.
    fn explain<'e>(&self, status: StatusCode, error: &'e Value) -> &'e str {
        // The admin API's `error` is a string. An object is JSON-RPC, from an MCP endpoint.
        let is_json_rpc = error.is_object();
        if is_json_rpc && self.url.is_some_and(|url| url.path().ends_with("/mcp")) {
            "--url takes the gateway's address, without /mcp"
        } else if status == StatusCode::UNAUTHORIZED && api_key().is_none() {
            "set REMORA_KEY to an API key"
        } else {
            error.as_str().or(error["message"].as_str()).unwrap_or_default()
        }
    }
}

pub fn parse_http_url(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err("it should be a URL that starts with http:// or https://"),
    }
}

/// An HTTP client for the gateway at `url`, with the key in `REMORA_KEY` if there is one.
pub fn http_client(paths: &Paths, url: &str) -> anyhow::Result<Client> {
    let auth = match api_key() {
        Some(key) => Auth::Bearer(Secret::new(key.trim())),
        None => Auth::None,
    };
    let options = Arc::new(HttpOptions { auth, ..HttpOptions::default() });
    Ok(Outbound::new(&paths.unchecked_state()?).command_client(&Secret::new(url), &options)?)
}

pub fn api_key() -> Option<String> {
    std::env::var("REMORA_KEY").ok().filter(|key| !key.is_empty())
}
