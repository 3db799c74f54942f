//! Starting or adopting one container, noticing its end, and removing it.

use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::errors::Error;
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, StopContainerOptions,
};
use futures_util::future::{BoxFuture, Shared};
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::ledger::{Claim, remove};
use super::{Engine, explain, is_not_found, spec};
use crate::config::Runtime;
use crate::launch::{Endpoint, Handle, Job, Running};
use crate::secret::Secret;

const PIPE_SIZE: usize = 64 << 10;
/// Between SIGTERM and SIGKILL.
const GRACE_SECONDS: i32 = 3;
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Container {
    docker: Docker,
    claim: Claim,
    end: Shared<BoxFuture<'static, End>>,
    is_stdio: bool,
    output: AbortOnDropHandle<()>,
}

#[derive(Clone)]
enum End {
    Exited(String),
    /// The container may well be running still.
    EngineLost(String),
}

impl Engine {
    pub async fn start(self: &Arc<Self>, job: &Job, image: String) -> Result<Running, String> {
        // In a task, so that a start which nobody waits for any more still ends with a known state.
        let starting = self.ledger.starts.spawn(self.clone().start_or_adopt(job.clone(), image));
        starting.await.map_err(|error| error.to_string())?
    }

    async fn start_or_adopt(self: Arc<Self>, job: Job, image: String) -> Result<Running, String> {
        let Runtime::Container(wanted) = &job.launch.runtime else {
            return Err("it is no container".into());
        };
        let docker = self.connect().await?;
        let reach = match wanted.http {
            Some(_) => Some(self.reach(&docker, wanted).await?),
            None => None,
        };
        let (claim, is_adopted) = self.claim(&docker, &job, &image).await?;
        let name = claim.name.as_str();
        let failed = |step: &'static str| {
            move |error| format!("cannot {step} its container: {}", explain(&error))
        };
        if is_adopted {
            tracing::info!(server = &*job.server, container = name, "adopted a running container");
        } else {
            let body = spec::of(
                wanted,
                image,
                self.ledger.labels(&job),
                self.network_named(wanted),
                reach.as_ref(),
            );
            let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
            docker.create_container(Some(options), body).await.map_err(failed("create"))?;
        }
        // Attached before it starts, so that none of its output is missed.
        let options = AttachContainerOptions {
            stream: true,
            stdin: reach.is_none(),
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let AttachContainerResults { output, input } =
            docker.attach_container(name, Some(options)).await.map_err(failed("attach to"))?;
        if !is_adopted {
            docker.start_container(name, None).await.map_err(failed("start"))?;
        }
        let ((stdout, stdout_sink), (stderr, stderr_sink)) = (duplex(PIPE_SIZE), duplex(PIPE_SIZE));
        let stdout_sink = reach.is_none().then_some(stdout_sink);
        let endpoint = match wanted.http.as_ref().zip(reach) {
            None => Endpoint::Pipes { stdin: Box::new(input), stdout: Box::new(stdout) },
            Some((http, reach)) => {
                let facts =
                    docker.inspect_container(name, None).await.map_err(failed("inspect"))?;
                match reach.address(&facts, http.port) {
                    Some(address) => {
                        let url = |path: &String| Secret::new(format!("http://{address}{path}"));
                        Endpoint::Http {
                            url: url(&http.path),
                            health_check: http.health_check.as_ref().map(url),
                        }
                    }
                    None if facts.state.and_then(|it| it.running) != Some(true) => Endpoint::Gone,
                    None => {
                        return Err(
                            "its port was not published; is its network an internal one?".into()
                        );
                    }
                }
            }
        };
        let container = Container {
            end: until_end(docker.clone(), name.into()).boxed().shared(),
            output: AbortOnDropHandle::new(tokio::spawn(sort_output(
                output,
                stdout_sink,
                stderr_sink,
            ))),
            is_stdio: wanted.http.is_none(),
            docker,
            claim,
        };
        Ok(Running {
            endpoint,
            stderr: Box::new(stderr),
            handle: Handle::Container(Box::new(container)),
        })
    }
}

/// Without a `stdout`, all of the output is the server's log.
async fn sort_output(
    mut output: impl Stream<Item = Result<LogOutput, Error>> + Unpin,
    mut stdout: Option<DuplexStream>,
    mut stderr: DuplexStream,
) {
    while let Some(Ok(frame)) = output.next().await {
        let sink = stdout.as_mut().filter(|_| !matches!(frame, LogOutput::StdErr { .. }));
        sink.unwrap_or(&mut stderr).write_all(frame.as_ref()).await.ok();
    }
}

async fn until_end(docker: Docker, name: String) -> End {
    loop {
        let code = match docker.wait_container(&name, None).next().await {
            Some(Ok(exit)) => Some(exit.status_code),
            Some(Err(Error::DockerContainerWaitError { code, .. })) => Some(code),
            _ => None,
        };
        let state = match (docker.inspect_container(&name, None).await, code) {
            (Ok(facts), _) => facts.state.unwrap_or_default(),
            (Err(_), Some(_)) => Default::default(),
            (Err(error), None) if is_not_found(&error) => {
                return End::Exited("its container was removed".into());
            }
            (Err(error), None) => {
                return End::EngineLost(format!("the Docker engine was lost: {}", explain(&error)));
            }
        };
        match code.or(state.exit_code.filter(|_| state.running != Some(true))) {
            Some(_) if state.oom_killed == Some(true) => {
                return End::Exited("its container ran out of memory; raise its `memory`".into());
            }
            Some(code) => return End::Exited(format!("its container exited with status {code}")),
            // A proxy in front of the engine may cut a quiet request.
            None => sleep(Duration::from_millis(200)).await,
        }
    }
}

impl Container {
    pub async fn exited(&self) -> String {
        let (End::Exited(cause) | End::EngineLost(cause)) = self.end.clone().await;
        cause
    }

    pub fn hint(stderr: &[String]) -> &'static str {
        let is_refusal = |line: &String| {
            ["not permitted", "permission denied", "eperm", "eacces"]
                .iter()
                .any(|it| line.to_lowercase().contains(it))
        };
        match stderr.iter().rev().take(20).any(is_refusal) {
            true => {
                "; it was refused something, probably because containers start with every capability dropped: \
                 give it back what it needs with `cap_add` (often CHOWN, SETUID, SETGID, DAC_OVERRIDE), or set `user`"
            }
            false => "",
        }
    }

    /// What cannot be removed now is swept away, or adopted, once the engine is back.
    pub async fn stop(self) {
        let stopping = async {
            // The end of its input is the polite way. That shares a connection with its output.
            if self.is_stdio {
                self.output.abort();
                timeout(Duration::from_secs(1), self.exited()).await.ok();
            }
            let options = StopContainerOptions { t: Some(GRACE_SECONDS), signal: None };
            self.docker.stop_container(&self.claim.name, Some(options)).await.ok();
            remove(&self.docker, &self.claim.name).await;
        };
        if !matches!(self.end.peek(), Some(End::EngineLost(_))) {
            timeout(STOP_TIMEOUT, stopping).await.ok();
        }
    }
}
