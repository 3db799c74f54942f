//! Starts a job as a process or as a container, whichever its settings say.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::docker::{self, ContainerTracker, Engine, ReportProgress, VolumeOwner};
use super::endpoint::{Endpoint, ServerIo, ServerOutput};
use super::handle::{Running, ServerHandle};
use super::job::{Images, Job};
use super::process;
use crate::config::{self, Desired, PackageVersions, Registry, Runtime};
use crate::egress::Egress;
use crate::store::StateFolder;

pub struct Launcher {
    engine: Arc<Engine>,
    containers: Arc<ContainerTracker>,
    pub egress: Egress,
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
    pub fn new(state: &StateFolder, is_daemon: bool, egress: Egress) -> Self {
        let engine = Arc::new(Engine::default());
        let containers = Arc::new(ContainerTracker::new(engine.clone(), state, is_daemon));
        Self { engine, containers, egress }
    }

    pub fn configure(&self, settings: &config::DockerSettings) {
        self.engine.configure(settings);
    }

    /// Says what the files want, so that an earlier run's containers are adopted or removed, and
    /// the volumes of a server go when it does. An edit of `egress` takes effect here.
    pub fn set_desired<'a>(&self, desired: &Desired, jobs: impl Iterator<Item = &'a Job> + Clone) {
        let lists = jobs.clone().filter_map(|job| Some((&job.server, job.launch.egress()?)));
        self.egress.set_lists(lists.collect());
        self.containers.volumes.set_desired(desired);
        self.containers.set_desired(jobs);
    }

    /// Lets the images that were built for other settings than these be removed.
    pub fn keep_only_images_of(&self, desired: &Desired) {
        self.containers.images.set_desired(desired);
    }

    /// From now on, a package gets the newest versions that fit, whatever was built before.
    pub fn resolve_packages_anew(&self) {
        self.engine.resolves_packages_anew.store(true, Relaxed);
    }

    /// Removes the containers that are left. Call it once every server has been stopped.
    pub async fn shut_down(&self) {
        self.containers.shut_down().await;
    }

    /// Pulls or builds a container's images. A process has none.
    ///
    /// It is separate from [`Launcher::start`] because it is slow, and can be done while the server
    /// that is being replaced still runs.
    pub async fn prepare_images(
        &self,
        job: &Job,
        report: ReportProgress<'_>,
    ) -> Result<Option<Images>, String> {
        let Runtime::Container(container) = &job.launch.runtime else { return Ok(None) };
        docker::prepare_images(&self.engine, &self.containers, job, container, report)
            .await
            .map(Some)
    }

    /// The name by which the lockfile pins `image`.
    pub async fn image_digest(&self, image: &str) -> Result<String, String> {
        docker::image_digest(&self.engine, image).await
    }

    /// What is installed in the prepared image of a job that runs a package.
    pub async fn package_versions(
        &self,
        job: &Job,
        registry: Registry,
    ) -> Result<PackageVersions, String> {
        docker::package_versions(&self.engine, &self.containers, job, registry).await
    }

    /// A container needs its prepared images. With no `volume_owner`, its data ends with it.
    pub async fn start(
        &self,
        job: &Job,
        images: Option<Images>,
        volume_owner: Option<VolumeOwner>,
    ) -> Result<RunningServer, String> {
        let folders = job.folders.enter(&job.launch.runtime);
        let (running, io) = match (&job.launch.runtime, images) {
            (Runtime::Process(settings), _) => {
                let (group, io) = process::start(&job.server, settings)?;
                (Running::Process(Box::new(group)), io)
            }
            (_, Some(images)) => {
                let Self { engine, containers, egress } = self;
                let (container, io) =
                    docker::start(engine, containers, egress, job, images, volume_owner).await?;
                (Running::Container(Box::new(container)), io)
            }
            (_, None) => return Err("it is neither a process nor a container".into()),
        };
        Ok(RunningServer::new(ServerHandle::new(running, folders), io))
    }
}
