//! Which containers are this process's, and removing those of them that it no longer runs.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use bollard::Docker;
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::{ListContainersOptions, RemoveContainerOptions};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::{Engine, explain};
use crate::config::Runtime;
use crate::launch::Job;
use crate::store::StateFolder;
use crate::util::{hex, random_bytes};

const INSTANCE: &str = "remora.instance";
/// Absent on the daemon's containers.
const COPY: &str = "remora.copy";
const SERVER: &str = "remora.server";
const HASH: &str = "remora.hash";
/// In the state folder: its random name, which outlives a crash. It is there once Docker was used.
const INSTANCE_FILE: &str = "instance";
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const FINISH_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Ledger {
    state: StateFolder,
    is_daemon: bool,
    owner: OnceLock<Owner>,
    /// The containers in use, by name.
    claimed: Mutex<HashSet<String>>,
    /// The hashes of the HTTP servers that the files want, whose containers may be adopted.
    adoptable: Mutex<HashSet<String>>,
    /// A start waits for a sweep, which may be removing what it would share a volume with.
    sweeping: tokio::sync::Mutex<()>,
    sweeper: Once,
    untidy: Notify,
    pub starts: TaskTracker,
}

struct Owner {
    instance: String,
    /// A copy's name, and the lock that shows others that it is alive.
    copy: Option<(String, Option<File>)>,
}

/// Keeps a container from being swept away.
pub struct Claim {
    engine: Arc<Engine>,
    pub name: String,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.engine.ledger.claimed.lock().remove(&self.name);
        self.engine.ledger.untidy.notify_one();
    }
}

fn random_name() -> String {
    hex(&random_bytes::<6>())
}

impl Ledger {
    pub fn new(state: &StateFolder, is_daemon: bool) -> Self {
        Self {
            state: state.clone(),
            is_daemon,
            owner: OnceLock::new(),
            claimed: Mutex::default(),
            adoptable: Mutex::default(),
            sweeping: Default::default(),
            sweeper: Once::new(),
            untidy: Notify::new(),
            starts: TaskTracker::new(),
        }
    }

    /// The path alone would not do: every Remora in a container has the same one.
    fn owner(&self) -> &Owner {
        self.owner.get_or_init(|| {
            let stored = self.state.read(INSTANCE_FILE).ok().flatten();
            let name = stored
                .map(|bytes| String::from_utf8_lossy(bytes.trim_ascii()).into_owned())
                .unwrap_or_else(|| {
                    let name = random_name();
                    if let Err(error) = self.state.write(INSTANCE_FILE, name.as_bytes()) {
                        tracing::warn!("containers will not be cleaned up after a crash: {error}");
                    }
                    name
                });
            let lock = |copy: &str| {
                let file =
                    File::create(self.state.prepare(&format!("copies/{copy}")).ok()?).ok()?;
                file.lock().ok().map(|()| file)
            };
            let copy = (!self.is_daemon).then(random_name).map(|copy| (copy.clone(), lock(&copy)));
            Owner { instance: format!("{name}-{}", self.state.id()), copy }
        })
    }

    pub fn labels(&self, job: &Job) -> HashMap<String, String> {
        let Owner { instance, copy } = self.owner();
        let labels = [
            (INSTANCE, instance.clone()),
            (SERVER, job.server.to_string()),
            (HASH, hex(&job.fingerprint)),
        ];
        let copy = copy.as_ref().map(|(name, _)| (COPY, name.clone()));
        labels.into_iter().chain(copy).map(|(label, value)| (label.into(), value)).collect()
    }

    fn has_died(&self, copy: &str) -> bool {
        let path = self.state.path(&format!("copies/{copy}"));
        let is_free = File::open(&path).is_ok_and(|file| file.try_lock().is_ok());
        copy.bytes().all(|byte| byte.is_ascii_hexdigit()) && is_free
    }
}

impl Engine {
    /// Says what the files want. A gateway that has never had a container leaves Docker alone.
    pub fn expect<'a>(self: &Arc<Self>, jobs: impl Iterator<Item = &'a Job>) {
        let container = |job: &'a Job| match &job.launch.runtime {
            Runtime::Container(container) => Some((job, container.http.is_some())),
            _ => None,
        };
        let containers: Vec<_> = jobs.filter_map(container).collect();
        let ledger = &self.ledger;
        *ledger.adoptable.lock() =
            containers.iter().filter(|it| it.1).map(|it| hex(&it.0.fingerprint)).collect();
        if ledger.is_daemon && (!containers.is_empty() || ledger.state.path(INSTANCE_FILE).exists())
        {
            ledger.sweeper.call_once(|| drop(tokio::spawn(self.clone().keep_tidy())));
        }
    }

    async fn keep_tidy(self: Arc<Self>) {
        loop {
            if let Ok(docker) = self.connect().await {
                self.sweep(&docker).await.ok();
            }
            timeout(SWEEP_INTERVAL, self.ledger.untidy.notified()).await.ok();
        }
    }

    /// Removes this process's orphans and a dead copy's. Returns those kept to be adopted.
    async fn sweep(&self, docker: &Docker) -> Result<Vec<ContainerSummary>, String> {
        let (ledger, _alone) = (&self.ledger, self.ledger.sweeping.lock().await);
        let Owner { instance, copy } = ledger.owner();
        let filters = Some([("label".into(), vec![format!("{INSTANCE}={instance}")])].into());
        let listed = docker
            .list_containers(Some(ListContainersOptions {
                all: true,
                filters,
                ..Default::default()
            }))
            .await;
        let mut kept = Vec::new();
        for found in
            listed.map_err(|error| format!("cannot list containers: {}", explain(&error)))?
        {
            let (label, name) = (|name| found.labels.as_ref()?.get(name), name_of(&found));
            let is_mine = label(COPY) == copy.as_ref().map(|(name, _)| name);
            let is_claimed = ledger.claimed.lock().contains(name);
            if is_claimed || !is_mine && !label(COPY).is_some_and(|copy| ledger.has_died(copy)) {
                continue;
            }
            let is_wanted = label(HASH).is_some_and(|hash| ledger.adoptable.lock().contains(hash));
            if is_mine && is_wanted && found.state == Some(ContainerSummaryStateEnum::RUNNING) {
                kept.push(found);
            } else if remove(docker, name).await {
                tracing::info!(container = name, "removed a container that was left behind");
            }
        }
        Ok(kept)
    }

    /// Claims a running container that fits, and says so, or else a name for a new one.
    pub(super) async fn claim(
        self: &Arc<Self>,
        docker: &Docker,
        job: &Job,
        image: &str,
    ) -> Result<(Claim, bool), String> {
        let hash = hex(&job.fingerprint);
        let fits = |it: &&ContainerSummary| {
            it.labels.as_ref().and_then(|labels| labels.get(HASH)) == Some(&hash)
        };
        let kept = self.sweep(docker).await?;
        let mut adopted = kept.iter().find(fits);
        if let Some(outdated) = adopted.take_if(|it| it.image_id.as_deref() != Some(image)) {
            remove(docker, name_of(outdated)).await;
        }
        let name = adopted.map_or_else(
            || format!("remora-{}-{}", job.server, random_name()),
            |it| name_of(it).into(),
        );
        self.ledger.claimed.lock().insert(name.clone());
        Ok((Claim { engine: self.clone(), name }, adopted.is_some()))
    }

    /// Leaves no container behind, not even one whose start was cut short.
    pub async fn finish(&self) {
        let ledger = &self.ledger;
        let Some(owner) = ledger.owner.get() else { return };
        ledger.adoptable.lock().clear();
        ledger.starts.close();
        let tidy = async {
            ledger.starts.wait().await;
            self.sweep(&self.connect().await?).await
        };
        if let (Ok(Ok(_)), Some((copy, _))) = (timeout(FINISH_TIMEOUT, tidy).await, &owner.copy) {
            std::fs::remove_file(ledger.state.path(&format!("copies/{copy}"))).ok();
        }
    }
}

fn name_of(container: &ContainerSummary) -> &str {
    container.names.iter().flatten().next().map_or("", |name| name.trim_start_matches('/'))
}

/// With its anonymous volumes.
pub async fn remove(docker: &Docker, name: &str) -> bool {
    docker
        .remove_container(name, Some(RemoveContainerOptions { v: true, force: true, link: false }))
        .await
        .is_ok()
}
