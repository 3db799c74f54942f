//! Starting a server from a draft of the file, to see what it offers.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::header::WWW_AUTHENTICATE;
use http::{Method, StatusCode};
use tokio::time::{Instant, sleep};
use url::Url;

use crate::cli::Paths;
use crate::cli::running::RunningGateway;
use crate::cli::terminal::note;
use crate::dispatch::Caller;
use crate::protocol::{Listing, Object};
use crate::reconcile::IMAGE_TIMEOUT;
use crate::reconcile::ServerStatus;
use crate::registry::Fetcher;
use crate::table::{ClientKind, Credential, Scope};
use crate::upstream::ServerState;
use crate::util::Escaped;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// How long the user is left without a line.
const MAX_SILENCE: Duration = Duration::from_secs(10);

pub struct Trial {
    pub status: ServerStatus,
    /// As `/mcp` lists them.
    pub tools: Vec<Object>,
    /// Its `image`, by digest.
    pub digest: Option<String>,
}

impl Trial {
    /// No other server is woken, and the lockfile, which cannot know this one, is left out.
    pub fn run(
        paths: &Paths,
        draft: &str,
        name: &str,
        image: Option<&str>,
    ) -> anyhow::Result<Self> {
        let loader = paths.loader()?.with_top_draft(draft).without_lock(BTreeMap::new());
        RunningGateway::for_command(paths, loader, async |running| {
            let scope = Scope::Server(name.into());
            let caller = Caller::new(&running.control.table, Credential::Operator, scope);
            let mut caller = caller.map_err(|error| anyhow!(error.message))?;
            tokio::select! {
                waited = running.gateway.wait_for_catalogs(&mut caller, |_, _| IMAGE_TIMEOUT) => {
                    waited.map_err(|error| anyhow!(error.message))?;
                }
                never = show_progress(running, name) => match never {},
            }
            let listed = caller.table.listed(&caller.principal, &caller.scope);
            let tools = listed.filter(|entry| entry.listing == Listing::Tools);
            let tools =
                tools.filter_map(|it| it.render(&Scope::All, ClientKind::FULL).object().ok());
            let tools = tools.collect();
            let status = status_of(running, name).context("the server is not served")?;
            let digest = match image {
                Some(image) => running.control.context.launcher.image_digest(image).await.ok(),
                None => None,
            };
            Ok(Self { status, tools, digest })
        })
    }

    pub fn has_started(&self) -> bool {
        !self.tools.is_empty() || self.status.state == ServerState::Ready
    }

    /// Many servers on PyPI were written for `mcp` 1, and do not say so to the installer.
    pub fn may_need_older_sdk(&self) -> bool {
        let has_line = |test: fn(&str) -> bool| self.status.stderr.iter().any(|line| test(line));
        let is_api_error = |line: &str| {
            ["ImportError", "ModuleNotFoundError", "AttributeError", "TypeError"]
                .iter()
                .any(|error| line.contains(error))
        };
        !self.has_started() && has_line(is_api_error) && has_line(|line| line.contains("mcp"))
    }
}

fn status_of(running: &RunningGateway, name: &str) -> Option<ServerStatus> {
    running.control.status().servers.into_iter().find(|server| server.name == name)
}

/// An image's progress, or else the server's last line, which is its installer's at first.
async fn show_progress(running: &RunningGateway, name: &str) -> Infallible {
    let began = Instant::now();
    let (mut shown, mut shown_at) = (None, began);
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let line = status_of(running, name).and_then(|mut it| it.progress.or(it.stderr.pop()));
        if line != shown || shown_at.elapsed() >= MAX_SILENCE || shown_at == began {
            let doing = line.as_deref().unwrap_or("waiting for it to answer");
            note!("  {} s: {}", began.elapsed().as_secs(), Escaped(doing.trim()));
            (shown, shown_at) = (line, Instant::now());
        }
    }
}

pub enum Credentials {
    SignIn,
    Token,
}

/// What a remote server asks of a caller who has nothing. `None` unless it answers 401.
pub async fn wanted_credentials(fetcher: &Fetcher, url: &str) -> Option<Credentials> {
    let url = Url::parse(url).ok()?;
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    let accept = "application/json, text/event-stream";
    let answer = fetcher.send(Method::POST, &url, accept, ping).await.ok()?;
    if answer.status() != StatusCode::UNAUTHORIZED {
        return None;
    }
    let mut challenges = answer.headers().get_all(WWW_AUTHENTICATE).iter();
    if challenges.any(|it| it.to_str().is_ok_and(|it| it.contains("resource_metadata"))) {
        return Some(Credentials::SignIn);
    }
    let resource = "oauth-protected-resource";
    for document in [&format!("{resource}{}", url.path()), resource, "oauth-authorization-server"] {
        let metadata = url.join(&format!("/.well-known/{document}")).ok()?;
        if let Ok(Some(body)) = fetcher.get(&metadata, "application/json").await
            && Object::parse(&body).is_ok()
        {
            return Some(Credentials::SignIn);
        }
    }
    Some(Credentials::Token)
}
