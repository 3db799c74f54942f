//! Finding, on the engine's host, a path that Remora sees.
//!
//! The engine reads every source on its own host, and makes an empty folder for one that is not
//! there. So a path inside Remora's container must never reach it as it is.

use std::path::{Component, Path, PathBuf};

use bollard::Docker;
use bollard::models::{ContainerInspectResponse, MountPoint};

use super::engine::{Engine, describe_error};
use super::own_container::inspect_own_container;
use crate::config::Volume;

const MEND: &str = "write the absolute path on the engine's host, or a volume's name";

/// The volumes, with every source as the engine sees it.
pub async fn on_engine_host(
    engine: &Engine,
    docker: &Docker,
    volumes: &[Volume],
) -> Result<Vec<Volume>, String> {
    let mut volumes = volumes.to_vec();
    let Some(first) = volumes.iter().find(|volume| volume.is_own_path) else { return Ok(volumes) };
    let own_container = inspect_own_container(docker).await.map_err(|error| {
        let cause = describe_error(&error);
        format!("cannot inspect Remora's own container for the volume {first}: {cause}; {MEND}")
    })?;
    let Some(own_container) = own_container else {
        if engine.is_remote() {
            return Err(format!("the volume {first} is not on the engine's machine; {MEND}"));
        }
        return Ok(volumes);
    };

    let mounts = mounts_of(own_container);
    for volume in volumes.iter_mut().filter(|volume| volume.is_own_path) {
        let Some(source) = &mut volume.source else { continue };
        let Some(on_host) = through_mounts(&follow_links(Path::new(source)), &mounts) else {
            return Err(format!(
                "{source} is inside Remora's own container, where the engine cannot mount it from; \
                 mount that folder into Remora's container, or {MEND}"
            ));
        };
        *source = on_host.display().to_string();
    }
    Ok(volumes)
}

/// The engine lists a container's `tmpfs` apart from its other mounts.
fn mounts_of(container: ContainerInspectResponse) -> Vec<MountPoint> {
    let mut mounts = container.mounts.unwrap_or_default();
    let tmpfs = container.host_config.and_then(|config| config.tmpfs).unwrap_or_default();
    for folder in tmpfs.into_keys() {
        mounts.push(MountPoint { destination: Some(folder), ..Default::default() });
    }
    mounts
}

/// Links lead elsewhere on the host, so they are followed here, as far as the path exists.
fn follow_links(path: &Path) -> PathBuf {
    let mut followed = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            followed.pop();
        } else {
            followed.push(component);
        }
        followed = followed.canonicalize().unwrap_or(followed);
    }
    followed
}

/// `None` if the innermost mount around `path` has no folder on the host, as a tmpfs has none.
fn through_mounts(path: &Path, mounts: &[MountPoint]) -> Option<PathBuf> {
    let (mount, rest) = mounts
        .iter()
        .filter_map(|mount| Some((mount, path.strip_prefix(mount.destination.as_ref()?).ok()?)))
        .min_by_key(|(_, rest)| rest.components().count())?;
    let source = mount.source.as_deref().filter(|source| !source.is_empty())?;
    Some(Path::new(source).components().chain(rest.components()).collect())
}
