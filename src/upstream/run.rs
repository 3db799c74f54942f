//! One start of an instance, from nothing to a connection.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::connection::Connection;
use super::instance::Instance;
use super::site::Site;
use super::{handshake, pipe};
use crate::config::Runtime;
use crate::launch::{Endpoint, Handle, Reader, Sink};
use crate::outbound::Client;
use crate::protocol::{CallError, Revision};
use crate::secret::Secret;

/// Long enough for `uvx` or `npx` to fetch a package.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
const KNOCK_INTERVAL: Duration = Duration::from_millis(100);
/// How long after its exit a server's last output may take to arrive.
const OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);

/// What a start has brought about, and must be undone.
#[derive(Default)]
pub struct Run {
    pub handle: Option<Handle>,
    pub stderr: Option<JoinHandle<()>>,
    pub client: Option<Client>,
    pub connection: Option<Arc<Connection>>,
    pub ready_at: Option<Instant>,
}

impl Run {
    /// For a further session of an HTTP server, also returns the first. `skips_probe` is left set
    /// if a server on stdio ends while it is probed, so that the next start greets it the old way.
    pub async fn connect(
        &mut self,
        instance: &Arc<Instance>,
        skips_probe: &mut bool,
    ) -> Result<(Arc<Connection>, Option<Arc<Connection>>), CallError> {
        let (site, launch) = (&instance.site, &instance.site.job.launch);
        let mut pinned = launch.protocol_version.as_deref().and_then(Revision::parse);
        let mut first = None;
        let endpoint = match (&instance.tenant, &launch.runtime) {
            (Some((_, primary)), _) if !site.speaks_stdio() => {
                let connection = primary.lease().connection().await?;
                pinned = Some(connection.revision().min(Revision::NEWEST_LEGACY));
                self.client = first.insert(connection).client.clone();
                None
            }
            _ if self.client.is_some() => None,
            (_, Runtime::Remote { url }) => {
                Some(Endpoint::Http { url: url.clone(), health_check: None })
            }
            _ => Some(self.launch(instance).await?),
        };
        let is_booting = self.handle.is_some();
        let shaking = async {
            match endpoint {
                Some(Endpoint::Pipes { stdin, stdout }) => {
                    return over_pipes(stdin, stdout, instance, pinned, skips_probe).await;
                }
                Some(Endpoint::Http { url, health_check }) => {
                    if let Some(check) = health_check {
                        until_healthy(instance, &check).await?;
                    }
                    self.client = Some(site.context.outbound.mcp_client(&url, &launch.http)?);
                }
                Some(Endpoint::Gone) | None => {}
            }
            match &self.client {
                Some(client) if is_booting => until_listening(client, instance, pinned).await,
                Some(client) => handshake::over_http(client, instance, pinned).await,
                None => pending().await,
            }
        };
        let too_slow = |_| {
            let progress = instance.status.borrow().progress.as_ref().map(|it| format!(" ({it})"));
            CallError::unsent(format!(
                "it did not answer within {START_TIMEOUT:?}{}",
                progress.unwrap_or_default()
            ))
        };
        let connection = tokio::select! {
            shaken = timeout(START_TIMEOUT, shaking) => shaken.map_err(too_slow)??,
            cause = exited(&mut self.handle) => return Err(CallError::unsent(cause)),
        };
        Ok((Arc::new(connection), first))
    }

    async fn launch(&mut self, instance: &Instance) -> Result<Endpoint, CallError> {
        let (site, launcher) = (&instance.site, &instance.site.context.launcher);
        let report = |progress: String| instance.update(|it| it.progress = Some(progress));
        let prepared = launcher.prepare(&site.job, &report).await;
        instance.update(|it| (it.is_prepared, it.progress) = (prepared.is_ok(), None));
        let image = prepared.map_err(CallError::unsent)?;
        site.released.cancelled().await;
        let running = launcher.start(&site.job, image).await.map_err(CallError::unsent)?;
        self.stderr = Some(tokio::spawn(site.clone().read_stderr(running.stderr)));
        self.handle = Some(running.handle);
        Ok(running.endpoint)
    }

    /// How its process or container ended, if it does within `patience`.
    pub async fn exit(&mut self, site: &Site, patience: Duration) -> Option<String> {
        let handle = self.handle.as_mut()?;
        let cause = timeout(patience, handle.exited()).await.ok()?;
        if let Some(reading) = &mut self.stderr {
            timeout(OUTPUT_TIMEOUT, reading).await.ok();
        }
        Some(cause + handle.hint(site.stderr.lock().make_contiguous()))
    }
}

pub async fn exited(handle: &mut Option<Handle>) -> String {
    match handle {
        Some(handle) => handle.exited().await,
        None => pending().await,
    }
}

async fn over_pipes(
    stdin: Sink,
    stdout: Reader,
    instance: &Arc<Instance>,
    pinned: Option<Revision>,
    skips_probe: &mut bool,
) -> Result<Connection, CallError> {
    let skipped = std::mem::replace(skips_probe, pinned.is_none() && !*skips_probe);
    let pinned = pinned.or(skipped.then_some(Revision::NEWEST_LEGACY));
    let mut connection = Connection::new(pipe::open(stdin, stdout, instance), None);
    let closed = connection.channel.closed.clone();
    let shaken = closed.run_until_cancelled(handshake::over_pipes(&mut connection, pinned)).await;
    shaken.unwrap_or_else(|| Err(CallError::unsent("it closed its output")))?;
    *skips_probe = skipped;
    Ok(connection)
}

/// A container's port opens some time after the container starts.
async fn until_listening(
    client: &Client,
    instance: &Arc<Instance>,
    pinned: Option<Revision>,
) -> Result<Connection, CallError> {
    loop {
        match handshake::over_http(client, instance, pinned).await {
            Err(error) if error.status.is_none_or(|status| status == 503) => {
                let cause = instance.site.redact(&error.message);
                let progress =
                    format!("waiting for its `port`, on which it must listen at 0.0.0.0: {cause}");
                instance.update(|status| status.progress = Some(progress));
                sleep(KNOCK_INTERVAL).await;
            }
            shaken => return shaken,
        }
    }
}

async fn until_healthy(instance: &Instance, check: &Secret) -> Result<(), CallError> {
    let site = &instance.site;
    let client = site.context.outbound.client(check, &site.job.launch.http)?;
    loop {
        let mut request = http::Request::default();
        *request.uri_mut() = client.uri().clone();
        let verdict = match timeout(CHECK_TIMEOUT, client.send(request)).await {
            Ok(Ok(response)) if response.status().is_success() => return Ok(()),
            Ok(Ok(response)) => format!("HTTP {}", response.status()),
            Ok(Err(error)) => error.message,
            Err(_) => "no answer".into(),
        };
        instance
            .update(|it| it.progress = Some(format!("waiting for its health_check: {verdict}")));
        sleep(KNOCK_INTERVAL).await;
    }
}
