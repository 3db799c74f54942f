//! Creates or adopts a job's container, and attaches to it.

use std::path::PathBuf;
use std::sync::Arc;

use bollard::Docker;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::errors::Error;
use bollard::models::ContainerCreateBody;
use futures_util::{Stream, StreamExt};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::AbortOnDropHandle;

use super::container::RunningContainer;
use super::create::{attach, create, failed_to};
use super::engine::Engine;
use super::helper::CreatedHelper;
use super::host_path::on_engine_host;
use super::inspect::inspect_container;
use super::network::PortAccess;
use super::spec::{Networking, Storage, create_body};
use super::tracker::ContainerTracker;
use super::volumes::{VolumeOwner, mount};
use crate::config::{Container, ContainerHttp, Volume};
use crate::egress::{Egress, ServerEgress};
use crate::launch::endpoint::{Endpoint, ServerIo};
use crate::launch::job::{HelperImage, Images, Job, PreparedImage};
use crate::outbound::Tunnel;
use crate::secret::Secret;

const PIPE_CAPACITY: usize = 64 << 10;

/// Runs in a task of its own, so that a start which nobody waits for any more is still completed.
/// Its claim is then dropped, and a sweep finds a container that it can remove.
pub async fn start(
    engine: &Arc<Engine>,
    tracker: &Arc<ContainerTracker>,
    egress: &Egress,
    job: &Job,
    images: Images,
    volume_owner: Option<VolumeOwner>,
) -> Result<(RunningContainer, ServerIo), String> {
    let volume_lock = match &volume_owner {
        Some(owner) if !images.server.volume_targets.is_empty() => {
            Some(tracker.volumes.lock(&job.server, owner).await)
        }
        _ => None,
    };
    let start = Start {
        engine: engine.clone(),
        tracker: tracker.clone(),
        job: job.clone(),
        image: images.server,
        egress: images.helper.map(|image| (image, egress.of(&job.server))),
        volume_owner,
    };
    tracker.starts.spawn(start.run(volume_lock)).await.map_err(|error| error.to_string())?
}

struct Start {
    engine: Arc<Engine>,
    tracker: Arc<ContainerTracker>,
    job: Job,
    image: Arc<PreparedImage>,
    egress: Option<(HelperImage, Arc<ServerEgress>)>,
    volume_owner: Option<VolumeOwner>,
}

impl Start {
    async fn run(
        self,
        volume_lock: Option<OwnedMutexGuard<()>>,
    ) -> Result<(RunningContainer, ServerIo), String> {
        let Self { engine, tracker, job, .. } = &self;
        let settings = job.launch.container().ok_or("it is no container")?;
        let is_stdio = settings.http.is_none();
        let docker = engine.connect().await?;
        let mut access = None;
        if !is_stdio && self.egress.is_none() {
            access = Some(PortAccess::choose(engine, &docker, settings).await?);
        }
        let volumes = on_engine_host(engine, &docker, &settings.volumes).await?;
        let mut claim = tracker.claim(&docker, job, &self.image.id).await?;
        claim.volume_lock = volume_lock;
        let name = claim.name.as_str();

        let mut helper = None;
        if claim.is_adopted {
            tracing::info!(server = &*job.server, container = name, "adopted a running container");
        } else if let Some((image, egress)) = &self.egress {
            let created = CreatedHelper::create(image, engine, &docker, tracker, job, name).await?;
            let body = self.body(settings, volumes, Networking::Helper(&created.claim.name));
            let starting = created.start(engine, &docker, job, settings, egress.clone());
            let (started, server_created) = tokio::join!(starting, create(&docker, name, body));
            helper = Some(server_created.and(started)?);
        } else {
            let network = engine.network_for(settings);
            let networking = Networking::Own { network, access: access.as_ref() };
            create(&docker, name, self.body(settings, volumes, networking)).await?;
        }
        let AttachContainerResults { output, input } = attach(&docker, name, is_stdio).await?;
        if !claim.is_adopted {
            docker.start_container(name, None).await.map_err(failed_to("start"))?;
            tracing::debug!(server = &*job.server, container = name, "started a container");
        }

        let mut stdout_writer = None;
        let endpoint = match (&settings.http, &access, &helper) {
            (Some(http), Some(access), _) => find_endpoint(&docker, name, http, access).await?,
            (Some(http), _, Some(helper)) => {
                let tunnel = helper.relay.tunnel.clone();
                http_endpoint(&format!("127.0.0.1:{}", http.port), http, Some(tunnel))
            }
            _ => {
                let (stdout, writer) = duplex(PIPE_CAPACITY);
                stdout_writer = Some(writer);
                Endpoint::Pipes { stdin: Box::new(input), stdout: Box::new(stdout) }
            }
        };
        let (stderr, stderr_writer) = duplex(PIPE_CAPACITY);
        let output_task = AbortOnDropHandle::new(tokio::spawn(split_output(
            output,
            stdout_writer,
            stderr_writer,
        )));
        let container =
            RunningContainer::new(job.server.clone(), docker, claim, helper, is_stdio, output_task);
        Ok((container, ServerIo { endpoint, stderr: Box::new(stderr) }))
    }

    fn body(
        &self,
        settings: &Container,
        volumes: Vec<Volume>,
        networking: Networking,
    ) -> ContainerCreateBody {
        let Self { job, image, volume_owner, .. } = self;
        let process = self.tracker.owner();
        let provide = |target| mount(process, &job.server, volume_owner.as_ref(), target);
        let provided = image.volume_targets.iter().map(PathBuf::as_path).map(provide).collect();
        let labels = process.container_labels(job);
        create_body(settings, &image.id, Storage { volumes, provided }, labels, networking)
    }
}

/// Asks the engine at which address a started container's port can be reached.
async fn find_endpoint(
    docker: &Docker,
    name: &str,
    http: &ContainerHttp,
    access: &PortAccess,
) -> Result<Endpoint, String> {
    let details = inspect_container(docker, name).await.map_err(failed_to("inspect"))?;
    if let Some(address) = access.address(&details, http.port) {
        return Ok(http_endpoint(&address, http, None));
    }
    if details.state.is_some_and(|state| state.running == Some(true)) {
        return Err("its port was not published; is its network an internal one?".into());
    }
    Ok(Endpoint::Exited)
}

fn http_endpoint(address: &str, http: &ContainerHttp, tunnel: Option<Tunnel>) -> Endpoint {
    let url_of = |path: &str| Secret::new(format!("http://{address}{path}"));
    let health_check = http.health_check.as_deref().map(url_of);
    Endpoint::Http { url: url_of(&http.path), health_check, tunnel }
}

/// The engine sends stdout and stderr as frames of one stream. An HTTP server has no `stdout`
/// writer, because all of its output is its log.
async fn split_output(
    mut output: impl Stream<Item = Result<LogOutput, Error>> + Unpin,
    mut stdout: Option<DuplexStream>,
    mut stderr: DuplexStream,
) {
    while let Some(Ok(frame)) = output.next().await {
        let writer = match (&frame, &mut stdout) {
            (LogOutput::StdErr { .. }, _) | (_, None) => &mut stderr,
            (_, Some(stdout)) => stdout,
        };
        writer.write_all(frame.as_ref()).await.ok();
    }
}
