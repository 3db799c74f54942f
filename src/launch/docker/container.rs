//! A container that has been started: noticing its end, and stopping it.

use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::ContainerState;
use bollard::query_parameters::StopContainerOptions;
use futures_util::future::{BoxFuture, Shared};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::engine::{describe_error, is_not_found, remove_container};
use super::helper::Helper;
use super::inspect::inspect_container;
use super::tracker::ContainerClaim;

/// How long a server on stdio gets to exit after its stdin closes.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the engine waits between SIGTERM and SIGKILL.
const SIGTERM_GRACE_SECONDS: i32 = 3;
/// For stopping and removing together.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const WAIT_RETRY_DELAY: Duration = Duration::from_millis(200);

/// How a server's stderr shows that it lacks a capability, in lower case.
const PERMISSION_PHRASES: [&str; 4] = ["not permitted", "permission denied", "eperm", "eacces"];
/// How many of the last lines of stderr are searched for those.
const SEARCHED_LINES: usize = 20;

pub struct RunningContainer {
    server: Arc<str>,
    docker: Docker,
    claim: ContainerClaim,
    /// Only with `egress`.
    helper: Option<Helper>,
    /// Shared, so that it can be awaited any number of times, and survives a cancelled wait.
    end: Shared<BoxFuture<'static, ContainerEnd>>,
    is_stdio: bool,
    /// Reads the attached output.
    output_task: AbortOnDropHandle<()>,
}

/// Each variant holds the cause, as the user is told it.
#[derive(Clone)]
enum ContainerEnd {
    Exited(String),
    /// The container may well be running still.
    EngineLost(String),
}

impl RunningContainer {
    pub fn new(
        server: Arc<str>,
        docker: Docker,
        claim: ContainerClaim,
        helper: Option<Helper>,
        is_stdio: bool,
        output_task: AbortOnDropHandle<()>,
    ) -> Self {
        let end = wait_for_end(docker.clone(), claim.name.clone()).boxed().shared();
        Self { server, docker, claim, helper, end, is_stdio, output_task }
    }

    /// Waits until the container or its helper has ended or the engine is lost, and returns the cause.
    pub async fn exited(&self) -> String {
        let Some(helper) = &self.helper else { return self.server_exited().await };
        tokio::select! {
            biased;
            cause = self.server_exited() => cause,
            () = helper.relay.ended() => "its egress helper was lost, which cut it off".into(),
        }
    }

    async fn server_exited(&self) -> String {
        match self.end.clone().await {
            ContainerEnd::Exited(cause) | ContainerEnd::EngineLost(cause) => cause,
        }
    }

    /// Stops and removes the container. If that fails, a sweep removes or adopts it later.
    pub async fn stop(self) {
        let is_engine_lost = matches!(self.end.peek(), Some(ContainerEnd::EngineLost(_)));
        let mut is_removed = false;
        if !is_engine_lost {
            is_removed = matches!(timeout(STOP_TIMEOUT, self.stop_and_remove()).await, Ok(Ok(())));
        }
        tracing::debug!(
            server = &*self.server,
            container = self.claim.name,
            removed = is_removed,
            "stopped a container"
        );
    }

    async fn stop_and_remove(&self) -> Result<(), Error> {
        if self.is_stdio {
            // A server on stdio exits when its stdin closes. Stdin and the output share one
            // connection to the engine, which only closes once its reader is dropped too.
            self.output_task.abort();
            timeout(EXIT_TIMEOUT, self.server_exited()).await.ok();
        }
        let options = StopContainerOptions { t: Some(SIGTERM_GRACE_SECONDS), signal: None };
        self.docker.stop_container(&self.claim.name, Some(options)).await.ok();
        let removed = remove_container(&self.docker, &self.claim.name).await;
        // Last, so that the server has its network for as long as it runs.
        if let Some(helper) = &self.helper {
            remove_container(&self.docker, &helper.claim.name).await?;
        }
        removed
    }
}

async fn wait_for_end(docker: Docker, name: String) -> ContainerEnd {
    loop {
        let mut exit_code = wait_for_exit_code(&docker, &name).await;
        let state = match inspect_container(&docker, &name).await {
            Ok(details) => details.state.unwrap_or_default(),
            Err(_) if exit_code.is_some() => ContainerState::default(),
            Err(error) if is_not_found(&error) => {
                return ContainerEnd::Exited("its container was removed".into());
            }
            Err(error) => {
                let cause = format!("the Docker engine was lost: {}", describe_error(&error));
                return ContainerEnd::EngineLost(cause);
            }
        };
        if exit_code.is_none() && state.running != Some(true) {
            exit_code = state.exit_code;
        }
        if let Some(code) = exit_code {
            return ContainerEnd::Exited(describe_exit(code, &state));
        }
        // It still runs. A proxy in front of the engine may cut a request that has been quiet.
        sleep(WAIT_RETRY_DELAY).await;
    }
}

/// `None` if the request ended without one.
async fn wait_for_exit_code(docker: &Docker, name: &str) -> Option<i64> {
    match docker.wait_container(name, None).next().await? {
        Ok(exit) => Some(exit.status_code),
        // bollard reports any code but 0 as an error.
        Err(Error::DockerContainerWaitError { code, .. }) => Some(code),
        Err(_) => None,
    }
}

fn describe_exit(code: i64, state: &ContainerState) -> String {
    if state.oom_killed == Some(true) {
        "its container ran out of memory; raise its `memory`".into()
    } else {
        format!("its container exited with status {code}")
    }
}

/// Advice for a container whose last output speaks of a permission, and otherwise nothing.
pub fn capability_hint(stderr: &[String]) -> &'static str {
    let mut last_lines = stderr.iter().rev().take(SEARCHED_LINES).map(|line| line.to_lowercase());
    if last_lines.any(|line| PERMISSION_PHRASES.iter().any(|phrase| line.contains(phrase))) {
        "; it was refused something, probably because containers start with every capability \
         dropped: give it back what it needs with `cap_add` \
         (often CHOWN, SETUID, SETGID, DAC_OVERRIDE), or set `user`"
    } else {
        ""
    }
}
