//! Which containers are in use, and adopting or removing those that are not.
//!
//! A *sweep* lists this instance's containers. It removes each one that nothing has claimed, if it
//! belongs to this process or to a copy that has died. The exception is a running HTTP server that
//! the files still want: it is kept, for the next start of its job to adopt.

use std::collections::HashSet;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use bollard::Docker;
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::ListContainersOptions;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::built_images::BuiltImages;
use super::engine::{Engine, describe_error, remove_container};
use super::inspect::list_containers;
use super::owner::{COPY_LABEL, HASH_LABEL, Owner, has_used_docker, is_dead_copy, random_name};
use super::volumes::Volumes;
use crate::config::Runtime;
use crate::launch::job::Job;
use crate::store::StateFolder;
use crate::util::hex;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);

pub struct ContainerTracker {
    engine: Arc<Engine>,
    state: StateFolder,
    is_daemon: bool,
    /// Unset until this process first uses Docker.
    owner: OnceLock<Owner>,
    /// The containers in use, by name.
    claimed: Mutex<HashSet<String>>,
    /// The fingerprints of the HTTP servers that the files want, as they stand in labels.
    adoptable_hashes: Mutex<HashSet<String>>,
    /// Held during a sweep. Every start sweeps first, and so waits for the removal of a container
    /// that it might otherwise share a volume with.
    sweep_lock: tokio::sync::Mutex<()>,
    sweeper_started: Once,
    /// Asks the background sweeper not to wait for its interval.
    pub sweep_requested: Arc<Notify>,
    /// The starts that are under way, which a shutdown waits for.
    pub starts: TaskTracker,
    pub volumes: Volumes,
    pub images: BuiltImages,
}

/// Keeps sweeps from removing a container, until it is dropped.
pub struct ContainerClaim {
    tracker: Arc<ContainerTracker>,
    pub name: String,
    /// The container was running already. Otherwise it has yet to be created under this name.
    pub is_adopted: bool,
    /// Keeps the owner's next container from starting on the same volumes.
    pub volume_lock: Option<OwnedMutexGuard<()>>,
}

impl Drop for ContainerClaim {
    fn drop(&mut self) {
        self.tracker.claimed.lock().remove(&self.name);
        self.tracker.sweep_requested.notify_one();
    }
}

impl ContainerTracker {
    pub fn new(engine: Arc<Engine>, state: &StateFolder, is_daemon: bool) -> Self {
        Self {
            engine,
            state: state.clone(),
            is_daemon,
            owner: OnceLock::new(),
            claimed: Mutex::default(),
            adoptable_hashes: Mutex::default(),
            sweep_lock: tokio::sync::Mutex::default(),
            sweeper_started: Once::new(),
            sweep_requested: Arc::default(),
            starts: TaskTracker::new(),
            volumes: Volumes::default(),
            images: BuiltImages::default(),
        }
    }

    /// Notes which containers may be adopted, and in the daemon starts the background sweeper. A
    /// gateway that has never had a container leaves Docker alone.
    pub fn set_desired<'a>(self: &Arc<Self>, jobs: impl Iterator<Item = &'a Job>) {
        let mut has_containers = false;
        let mut adoptable_hashes = HashSet::new();
        for job in jobs {
            let Runtime::Container(container) = &job.launch.runtime else { continue };
            has_containers = true;
            // A server on stdio loses its stdin with the process that started it, as a helper does.
            if container.http.is_some() && job.launch.egress().is_none() {
                adoptable_hashes.insert(hex(&job.fingerprint));
            }
        }
        *self.adoptable_hashes.lock() = adoptable_hashes;
        if self.is_daemon && (has_containers || has_used_docker(&self.state)) {
            self.sweeper_started.call_once(|| {
                tokio::spawn(self.clone().sweep_periodically());
            });
            self.sweep_requested.notify_one();
        }
    }

    /// Claims a running container with the job's settings and image, or else a name for a new one.
    pub async fn claim(
        self: &Arc<Self>,
        docker: &Docker,
        job: &Job,
        image_id: &str,
    ) -> Result<ContainerClaim, String> {
        let adopted = self.find_adoptable(docker, job, image_id).await?;
        let is_adopted = adopted.is_some();
        let name = adopted.unwrap_or_else(|| format!("remora-{}-{}", job.server, random_name()));
        let mut claim = self.claim_name(name);
        claim.is_adopted = is_adopted;
        Ok(claim)
    }

    /// For a container that is yet to be created.
    pub fn claim_name(self: &Arc<Self>, name: String) -> ContainerClaim {
        self.claimed.lock().insert(name.clone());
        ContainerClaim { tracker: self.clone(), name, is_adopted: false, volume_lock: None }
    }

    /// Sweeps, and returns the name of the job's container if one was kept. One that runs another
    /// image is removed instead.
    async fn find_adoptable(
        &self,
        docker: &Docker,
        job: &Job,
        image_id: &str,
    ) -> Result<Option<String>, String> {
        let hash = hex(&job.fingerprint);
        let kept = self.sweep(docker).await?;
        let found = kept.iter().find(|container| label(container, HASH_LABEL) == Some(&hash));
        let Some(container) = found else { return Ok(None) };
        if container.image_id.as_deref() != Some(image_id) {
            remove_container(docker, name_of(container)).await.ok();
            return Ok(None);
        }
        Ok(Some(name_of(container).into()))
    }

    async fn remove_unneeded_images(&self, docker: &Docker) {
        if let Err(error) = self.images.remove_unneeded(docker, self.owner(), &self.state).await {
            tracing::debug!("cannot list images: {}", describe_error(&error));
        }
    }

    /// Leaves no container behind, not even one whose start was cut short.
    pub async fn shut_down(&self) {
        let Some(owner) = self.owner.get() else { return };
        self.adoptable_hashes.lock().clear();
        self.starts.close();
        let last_sweep = async {
            self.starts.wait().await;
            let docker = self.engine.connect().await?;
            let swept = self.sweep(&docker).await;
            self.images.remove_temporary(&docker).await;
            self.remove_unneeded_images(&docker).await;
            swept
        };
        if let Ok(Ok(_)) = timeout(SHUTDOWN_TIMEOUT, last_sweep).await {
            owner.unregister(&self.state);
        }
    }

    pub fn owner(&self) -> &Owner {
        self.owner.get_or_init(|| Owner::register(&self.state, self.is_daemon))
    }

    async fn sweep_periodically(self: Arc<Self>) {
        loop {
            if let Ok(docker) = self.engine.connect().await {
                self.sweep(&docker).await.ok();
                // Only the daemon does this: a command may have been given other files.
                if let Err(error) = self.volumes.remove_abandoned(&docker, self.owner()).await {
                    tracing::debug!("cannot list volumes: {}", describe_error(&error));
                }
                self.remove_unneeded_images(&docker).await;
            }
            timeout(SWEEP_INTERVAL, self.sweep_requested.notified()).await.ok();
        }
    }

    /// Returns the containers that were kept to be adopted.
    async fn sweep(&self, docker: &Docker) -> Result<Vec<ContainerSummary>, String> {
        let _sweeping = self.sweep_lock.lock().await;
        let owner = self.owner();
        let mut adoptable = Vec::new();
        for container in containers_of(docker, owner).await? {
            let name = name_of(&container);
            if self.claimed.lock().contains(name) {
                continue;
            }
            let copy = label(&container, COPY_LABEL);
            let is_own = copy == owner.copy_name();
            if is_own && self.is_adoptable(&container) {
                adoptable.push(container);
                continue;
            }
            let is_abandoned = is_own || copy.is_some_and(|copy| is_dead_copy(&self.state, copy));
            if is_abandoned && remove_container(docker, name).await.is_ok() {
                tracing::info!(container = name, "removed a container that was left behind");
            }
        }
        Ok(adoptable)
    }

    fn is_adoptable(&self, container: &ContainerSummary) -> bool {
        let Some(hash) = label(container, HASH_LABEL) else { return false };
        container.state == Some(ContainerSummaryStateEnum::RUNNING)
            && self.adoptable_hashes.lock().contains(hash)
    }
}

/// All the containers of the owner's instance, running or not.
async fn containers_of(docker: &Docker, owner: &Owner) -> Result<Vec<ContainerSummary>, String> {
    let filters = Some(owner.instance_filter());
    let options = ListContainersOptions { all: true, filters, ..Default::default() };
    let listed = list_containers(docker, options).await;
    listed.map_err(|error| format!("cannot list containers: {}", describe_error(&error)))
}

fn label<'a>(container: &'a ContainerSummary, name: &str) -> Option<&'a str> {
    container.labels.as_ref()?.get(name).map(String::as_str)
}

/// The engine lists names with a slash before them.
fn name_of(container: &ContainerSummary) -> &str {
    match container.names.as_deref() {
        Some([first, ..]) => first.trim_start_matches('/'),
        _ => "",
    }
}
