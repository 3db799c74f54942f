//! Connecting to a server that may still be starting up.
//!
//! Throughout, `pinned` is a revision that is known beforehand, which skips the detection.

use std::future::pending;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::handle::Instance;
use crate::launch::{Endpoint, ServerInput, ServerOutput};
use crate::outbound::Client;
use crate::protocol::{CallError, Revision};
use crate::upstream::session::{Connection, handshake};

/// Long enough for `uvx` or `npx` to fetch a package.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// For one request to a container's `health_check`.
const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause between attempts to reach a container that is starting.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What to connect to.
pub enum Target {
    Endpoint(Endpoint),
    /// An HTTP server that has been reached before, on which to open another session.
    Client(Client),
}

#[derive(Default)]
pub struct Connector {
    /// For a server on HTTP, the client of the last attempt, even if that failed.
    pub client: Option<Client>,
    /// The next handshake over stdio starts with `initialize`, because some legacy servers exit on
    /// the probe. Each failed handshake flips this, so both ways are tried in turn.
    pub skips_probe: bool,
}

impl Connector {
    pub async fn connect(
        &mut self,
        instance: &Instance,
        target: Target,
        pinned: Option<Revision>,
    ) -> Result<Connection, CallError> {
        let connecting = self.connect_without_timeout(instance, target, pinned);
        timeout(START_TIMEOUT, connecting).await.map_err(|_| start_timed_out(instance))?
    }

    async fn connect_without_timeout(
        &mut self,
        instance: &Instance,
        target: Target,
        pinned: Option<Revision>,
    ) -> Result<Connection, CallError> {
        let client = match target {
            Target::Client(client) => client,
            Target::Endpoint(Endpoint::Http { url, health_check, tunnel }) => {
                let shared = &instance.shared;
                let (mut outbound, http) =
                    (shared.context.outbound.clone(), &shared.job.launch.http);
                if !shared.is_remote() {
                    outbound = outbound.for_container(tunnel);
                }
                if let Some(health_check) = health_check {
                    wait_for_health_check(instance, &outbound.client(&health_check, http)?).await;
                }
                outbound.mcp_client(&url, http)?
            }
            Target::Endpoint(Endpoint::Pipes { stdin, stdout }) => {
                return self.over_stdio(instance, stdin, stdout, pinned).await;
            }
            // The caller is watching the container, and is about to learn how it exited.
            Target::Endpoint(Endpoint::Exited) => return pending().await,
        };
        over_http(instance, self.client.insert(client), pinned).await
    }

    async fn over_stdio(
        &mut self,
        instance: &Instance,
        stdin: ServerInput,
        stdout: ServerOutput,
        pinned: Option<Revision>,
    ) -> Result<Connection, CallError> {
        let skips_probe = self.skips_probe;
        // Flipped beforehand, because this future is dropped if the process exits.
        self.skips_probe = pinned.is_none() && !skips_probe;
        let settings = instance.channel_settings();
        let connection =
            handshake::over_stdio(stdin, stdout, &settings, pinned, skips_probe).await?;
        self.skips_probe = skips_probe;
        Ok(connection)
    }
}

fn start_timed_out(instance: &Instance) -> CallError {
    let mut message = format!("it did not answer within {START_TIMEOUT:?}");
    if let Some(progress) = &instance.status.borrow().progress {
        message += &format!(" ({progress})");
    }
    CallError::unsent(message)
}

/// A container's port opens some time after the container starts, so that is tried until it does.
async fn over_http(
    instance: &Instance,
    client: &Client,
    pinned: Option<Revision>,
) -> Result<Connection, CallError> {
    let settings = instance.channel_settings();
    let is_not_listening = |error: &CallError| matches!(error.status, None | Some(503));
    loop {
        match handshake::over_http(client, &settings, pinned, &instance.opening_session).await {
            Err(error) if instance.runs_http_container() && is_not_listening(&error) => {
                let cause = instance.shared.redact(&error.message);
                instance.report_progress(format!(
                    "waiting for its `port`, on which it must listen at 0.0.0.0: {cause}"
                ));
                sleep(POLL_INTERVAL).await;
            }
            connected => return connected,
        }
    }
}

async fn wait_for_health_check(instance: &Instance, client: &Client) {
    loop {
        let mut request = http::Request::default();
        *request.uri_mut() = client.uri().clone();
        let problem = match timeout(HEALTH_CHECK_TIMEOUT, client.send(request)).await {
            Ok(Ok(response)) if response.status().is_success() => return,
            Ok(Ok(response)) => format!("HTTP {}", response.status()),
            Ok(Err(error)) => error.message,
            Err(_) => "no answer".into(),
        };
        instance.report_progress(format!("waiting for its health_check: {problem}"));
        sleep(POLL_INTERVAL).await;
    }
}
