//! Asking a running daemon, through its state folder's socket or at a URL.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{Method, Request, StatusCode};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use url::Url;

use super::Paths;
use crate::config::{Auth, HttpOptions};
use crate::outbound::{Client, Outbound, read_body};
use crate::secret::Secret;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Remote {
    /// Ask the daemon at this address, with the key in REMORA_KEY, and not the local one
    #[arg(long, value_parser = web_url)]
    pub url: Option<Url>,
}

pub fn web_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("it should be a URL that starts with http:// or https://")
}

fn key() -> Option<String> {
    std::env::var("REMORA_KEY").ok().filter(|key| !key.is_empty())
}

/// A client for a gateway, with the key in `REMORA_KEY` if there is one.
pub fn client(paths: &Paths, url: &str) -> anyhow::Result<Client> {
    let auth = key().map_or(Auth::None, |key| Auth::Bearer(Secret::new(key.trim())));
    let options = Arc::new(HttpOptions { auth, ..HttpOptions::default() });
    Ok(Outbound::new(&paths.state()?).client(&Secret::new(url), &options)?)
}

impl Remote {
    pub async fn get(&self, paths: &Paths, path: &str) -> anyhow::Result<Value> {
        self.ask(paths, Method::GET, path, Bytes::new()).await
    }

    pub async fn post(&self, paths: &Paths, path: &str, body: &Value) -> anyhow::Result<Value> {
        self.ask(paths, Method::POST, path, body.to_string().into()).await
    }

    async fn ask(
        &self,
        paths: &Paths,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> anyhow::Result<Value> {
        let request = Request::builder().method(method).header(CONTENT_TYPE, "application/json");
        let exchange = async {
            let response = match &self.url {
                Some(url) => {
                    let base = url.as_str().trim_end_matches('/');
                    let request = request.uri(format!("{base}{path}")).body(body)?;
                    client(paths, base)?.send(request).await?
                }
                None => {
                    let stream = paths.state()?.connect().await.map_err(|error| {
                        let config = paths.config.display();
                        anyhow!("no daemon is running for {config} ({error}); start one, or use its --config, --state-dir or --url")
                    })?;
                    let (mut sender, connection) =
                        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
                    tokio::spawn(connection);
                    sender
                        .send_request(
                            request.uri(path).header(HOST, "localhost").body(Full::new(body))?,
                        )
                        .await?
                }
            };
            anyhow::Ok((response.status(), read_body(response.into_body(), MAX_ANSWER).await?))
        };
        let (status, bytes) = tokio::time::timeout(PATIENCE, exchange)
            .await
            .context("the daemon did not answer")??;
        let answer: Value = serde_json::from_slice(&bytes)
            .with_context(|| format!("the answer ({status}) is not Remora's"))?;
        if !status.is_success() {
            let error = &answer["error"];
            let why = if error.is_object()
                && self.url.as_ref().is_some_and(|url| url.path().ends_with("/mcp"))
            {
                "--url takes the gateway's address, without /mcp"
            } else if status == StatusCode::UNAUTHORIZED && key().is_none() {
                "set REMORA_KEY to an API key"
            } else {
                error.as_str().or(error["message"].as_str()).unwrap_or_default()
            };
            bail!("the daemon answered {status}: {why}");
        }
        Ok(answer)
    }
}
