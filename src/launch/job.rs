//! What is to be launched.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;
use tokio::sync::{Mutex, Notify};

use super::folders::FoldersInUse;
use crate::config::{self, Launch, Runtime};
use crate::store::AccountNumber;
use crate::util::hex;

/// One server, with the settings that it must be restarted to change.
#[derive(Clone)]
pub struct Job {
    pub server: Arc<str>,
    pub launch: Arc<Launch>,
    /// Covers `launch`, and for a container also the server's name, the engine and the network.
    pub fingerprint: [u8; 32],
    /// For a server that runs with one user's credential, which account of that name it serves.
    pub account: AccountNumber,
    pub(super) image: Arc<JobImage>,
    pub(super) folders: Arc<FoldersInUse>,
}

#[derive(Default)]
pub(super) struct JobImage {
    /// Locked during a pull or a build, so that the instances of one server do that only once.
    pub preparing: Mutex<()>,
    pub prepared: ArcSwapOption<PreparedImage>,
}

/// An image that has been pulled or built for a job.
pub struct PreparedImage {
    pub id: String,
    /// The folders in its containers for which Remora provides a volume.
    pub volume_targets: BTreeSet<PathBuf>,
    /// Told when no upstream has the image any more, so that it can be removed.
    pub unused: Arc<Notify>,
}

impl Drop for PreparedImage {
    fn drop(&mut self) {
        self.unused.notify_one();
    }
}

/// The image of an egress helper.
pub struct HelperImage {
    pub name: String,
    /// What runs Remora in it.
    pub entrypoint: Vec<String>,
}

/// All that a job's containers are made from.
pub struct Images {
    pub server: Arc<PreparedImage>,
    /// Only with `egress`.
    pub helper: Option<HelperImage>,
}

impl Job {
    pub fn new(server: &Arc<str>, launch: &Arc<Launch>, docker: &config::DockerSettings) -> Self {
        let mut fingerprint = launch.fingerprint();
        if let Runtime::Container(container) = &launch.runtime {
            // Containers are labelled with the result, so these bytes must not change in a release.
            let mut inputs =
                json!([server, hex(&fingerprint), docker.host, docker.network]).to_string();
            // `./notes` and the absolute path that it stands for may be different folders.
            for volume in container.volumes.iter().filter(|volume| volume.is_own_path) {
                inputs += &volume.to_string();
            }
            fingerprint.copy_from_slice(digest(&SHA256, inputs.as_bytes()).as_ref());
        }
        Self {
            server: server.clone(),
            launch: launch.clone(),
            fingerprint,
            account: AccountNumber::ZERO,
            image: Arc::default(),
            folders: Arc::default(),
        }
    }

    /// With a fingerprint of that account's own, so that no other is given its process or session.
    pub fn for_account(mut self, account: AccountNumber) -> Self {
        if account != AccountNumber::ZERO {
            let inputs = json!([hex(&self.fingerprint), account]).to_string();
            self.fingerprint.copy_from_slice(digest(&SHA256, inputs.as_bytes()).as_ref());
        }
        Self { account, ..self }
    }

    /// A copy for a new upstream, which has no part in the folders that earlier ones have lost.
    pub fn for_new_upstream(&self) -> Self {
        Self { folders: Arc::default(), ..self.clone() }
    }

    /// Whether an instance runs in, or mounts, a folder that has been replaced. Blocks.
    pub fn has_lost_folder(&self) -> bool {
        self.folders.has_lost_one()
    }

    /// Whether two instances that run at once could corrupt each other's files. A container is
    /// taken to, until its image shows that it keeps no data.
    pub fn may_write_shared_data(&self) -> bool {
        match &self.launch.runtime {
            Runtime::Process(_) => true,
            Runtime::Container(container) => {
                let image = self.image.prepared.load();
                container.has_writable_volume()
                    || image.as_ref().is_none_or(|image| !image.volume_targets.is_empty())
            }
            Runtime::Remote { .. } => false,
        }
    }
}
