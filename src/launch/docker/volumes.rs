//! The volumes that Remora provides, for the folders that an image or `volumes` gives no source.
//!
//! Left to the engine, each would be anonymous and go with its container. Here it has a name that
//! follows from the server, the folder and the owner, so the owner's next container finds it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use aws_lc_rs::digest::{SHA256, digest};
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{Mount, MountType, MountVolumeOptions};
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OwnedMutexGuard;

use super::owner::{Owner, SERVER_LABEL};
use crate::config::{Desired, Volume};
use crate::util::hex;

/// The folder in the container. It is only for people to read.
const TARGET_LABEL: &str = "remora.target";
const ACCOUNT_LABEL: &str = "remora.account";

/// Whose data a container keeps.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum VolumeOwner {
    /// The container is shared, or all callers are one person.
    AllCallers,
    /// Callers with no key, on a gateway that could have others.
    Anonymous,
    /// By the account's id.
    Account(String),
}

type ServerAndOwner = (Arc<str>, VolumeOwner);

#[derive(Default)]
pub struct Volumes {
    use_locks: Mutex<HashMap<ServerAndOwner, Weak<tokio::sync::Mutex<()>>>>,
    /// The servers in the files. `None` while that is not known for certain.
    declared_servers: Mutex<Option<HashSet<String>>>,
    /// The ids of erased accounts that may still have volumes.
    erased_accounts: Mutex<HashSet<String>>,
}

impl Volumes {
    pub fn set_desired(&self, desired: &Desired) {
        *self.declared_servers.lock() = desired.declared_server_names();
        let erased = desired.accounts.erased();
        self.erased_accounts.lock().extend(erased.into_iter().map(|account| account.id));
    }

    /// Waits until the owner's previous container has stopped, so that two never write at once.
    pub async fn lock(&self, server: &Arc<str>, owner: &VolumeOwner) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.use_locks.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let known = locks.entry((server.clone(), owner.clone())).or_default();
            let lock = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&lock);
            lock
        };
        lock.lock_owned().await
    }

    /// Removes the volumes of servers that have left the files, and of erased accounts. The engine
    /// refuses to remove one that a container still uses, and the next sweep tries again.
    pub async fn remove_abandoned(&self, docker: &Docker, process: &Owner) -> Result<(), Error> {
        let options = ListVolumesOptions { filters: Some(process.instance_filter()) };
        let volumes = docker.list_volumes(Some(options)).await?.volumes.unwrap_or_default();
        let erased = std::mem::take(&mut *self.erased_accounts.lock());
        for volume in volumes {
            let Some(server) = volume.labels.get(SERVER_LABEL) else { continue };
            let erased_id = volume.labels.get(ACCOUNT_LABEL).filter(|id| erased.contains(*id));
            if erased_id.is_none() && !self.has_left(server) {
                continue;
            }
            if docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await.is_ok() {
                tracing::info!(server, volume = volume.name, "removed a volume");
            } else {
                self.erased_accounts.lock().extend(erased_id.cloned());
            }
        }
        Ok(())
    }

    fn has_left(&self, server: &str) -> bool {
        self.declared_servers.lock().as_ref().is_some_and(|names| !names.contains(server))
    }
}

/// The folders that the image declares or `volumes` names, and for which there is no source.
pub fn provided_targets(declared_by_image: &[String], volumes: &[Volume]) -> BTreeSet<PathBuf> {
    let normal = |target: &String| Path::new("/").join(target).components().collect::<PathBuf>();
    let named = volumes.iter().map(|volume| &volume.target);
    let mut targets: BTreeSet<_> = declared_by_image.iter().chain(named).map(normal).collect();
    for volume in volumes.iter().filter(|volume| volume.source.is_some()) {
        targets.remove(&normal(&volume.target));
    }
    targets
}

/// The engine creates the volume with the container, and fills it from the image if it is empty.
/// With no `owner`, it is anonymous.
pub fn mount(process: &Owner, server: &str, owner: Option<&VolumeOwner>, target: &Path) -> Mount {
    let target = target.display().to_string();
    let mut mount = Mount { typ: Some(MountType::VOLUME), ..Default::default() };
    if let Some(owner) = owner {
        let mut labels = process.server_labels(server);
        labels.insert(TARGET_LABEL.into(), target.clone());
        if let VolumeOwner::Account(id) = owner {
            labels.insert(ACCOUNT_LABEL.into(), id.clone());
        }
        mount.source = Some(volume_name(process.lasting_name(), server, owner, &target));
        mount.volume_options =
            Some(MountVolumeOptions { labels: Some(labels), ..Default::default() });
    }
    Mount { target: Some(target), ..mount }
}

/// Users' data is found by this name, so it must stay the same in every release.
fn volume_name(instance: &str, server: &str, owner: &VolumeOwner, target: &str) -> String {
    let owner = match owner {
        VolumeOwner::AllCallers => "all".to_owned(),
        VolumeOwner::Anonymous => "anonymous".to_owned(),
        VolumeOwner::Account(id) => format!("user:{id}"),
    };
    let hash = digest(&SHA256, json!([instance, server, owner, target]).to_string().as_bytes());
    format!("remora-{server}-{}", hex(&hash.as_ref()[..12]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volumes_name_never_changes() {
        let name = volume_name("0a1b", "notes", &VolumeOwner::Account("ann".into()), "/data");
        assert_eq!(name, "remora-notes-fe10c45388b205b112993181");
    }
}
