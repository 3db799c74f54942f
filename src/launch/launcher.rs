//! Starts a job as a process or as a container, whichever its settings say.

use std::sync::Arc;

use super::docker::{self, ContainerTracker, Engine, ReportProgress, VolumeOwner};
use super::endpoint::{Endpoint, ServerIo, ServerOutput};
use super::handle::{Running, ServerHandle};
use super::job::{Job, PreparedImage};
use super::process;
use crate::config::{self, Desired, Runtime};
use crate::store::StateFolder;

pub struct Launcher {
    engine: Arc<Engine>,
    containers: Arc<ContainerTracker>,
}

pub struct RunningServer {
    pub endpoint: Endpoint,
    pub stderr: ServerOutput,
    pub handle: ServerHandle,
}

impl RunningServer {
    fn new(handle: ServerHandle, io: ServerIo) -> Self {
        Self { endpoint: io.endpoint, stderr: io.stderr, handle }
    }
}

impl Launcher {
    /// `is_daemon` is false for the other Remora processes that may share the state folder, such as
    /// those that an editor starts over stdio.
    pub fn new(state: &StateFolder, is_daemon: bool) -> Self {
        let engine = Arc::new(Engine::default());
        let containers = Arc::new(ContainerTracker::new(engine.clone(), state, is_daemon));
        Self { engine, containers }
    }

    pub fn configure(&self, settings: &config::DockerSettings) {
        self.engine.configure(settings);
    }

    /// Says what the files want, so that an earlier run's containers are adopted or removed, and
    /// the volumes of a server go when it does.
    pub fn set_desired<'a>(&self, desired: &Desired, jobs: impl Iterator<Item = &'a Job>) {
        self.containers.volumes.set_desired(desired);
        self.containers.set_desired(jobs);
    }

    /// Removes the containers that are left. Call it once every server has been stopped.
    pub async fn shut_down(&self) {
        self.containers.shut_down().await;
    }

    /// Pulls or builds a container's image. A process has none.
    ///
    /// It is separate from [`Launcher::start`] because it is slow, and can be done while the server
    /// that is being replaced still runs.
    pub async fn prepare_image(
        &self,
        job: &Job,
        report: ReportProgress<'_>,
    ) -> Result<Option<Arc<PreparedImage>>, String> {
        let Runtime::Container(container) = &job.launch.runtime else { return Ok(None) };
        docker::prepare_image(&self.engine, job, container, report).await.map(Some)
    }

    /// The name by which the lockfile pins `image`.
    pub async fn image_digest(&self, image: &str) -> Result<String, String> {
        docker::image_digest(&self.engine, image).await
    }

    /// A container needs its prepared image. With no `volume_owner`, its data ends with it.
    pub async fn start(
        &self,
        job: &Job,
        image: Option<Arc<PreparedImage>>,
        volume_owner: Option<VolumeOwner>,
    ) -> Result<RunningServer, String> {
        let folders = job.folders.enter(&job.launch.runtime);
        let (running, io) = match (&job.launch.runtime, image) {
            (Runtime::Process(settings), _) => {
                let (group, io) = process::start(&job.server, settings)?;
                (Running::Process(Box::new(group)), io)
            }
            (_, Some(image)) => {
                let (container, io) =
                    docker::start(&self.engine, &self.containers, job, image, volume_owner).await?;
                (Running::Container(Box::new(container)), io)
            }
            (_, None) => return Err("it is neither a process nor a container".into()),
        };
        Ok(RunningServer::new(ServerHandle::new(running, folders), io))
    }
}
