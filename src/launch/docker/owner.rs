//! Which Remora process a container belongs to, and the labels that say so.
//!
//! All the processes that share a state folder are one *instance*. At most one of them is the
//! daemon. Each of the others, such as those that an editor starts over stdio, is a *copy*.

use std::collections::HashMap;
use std::fs::File;

use crate::launch::job::Job;
use crate::store::StateFolder;
use crate::util::{hex, random_bytes};

const INSTANCE_LABEL: &str = "remora.instance";
/// Absent on the daemon's containers.
pub const COPY_LABEL: &str = "remora.copy";
pub const SERVER_LABEL: &str = "remora.server";
/// The job's fingerprint, in hexadecimal.
pub const HASH_LABEL: &str = "remora.hash";
/// Only on an egress helper.
const ROLE_LABEL: &str = "remora.role";
/// Images have labels of their own, because a container inherits its image's, whoever starts it.
const IMAGE_INSTANCE_LABEL: &str = "remora.build.instance";
pub const IMAGE_COPY_LABEL: &str = "remora.build.copy";
pub const IMAGE_SERVER_LABEL: &str = "remora.build.server";
/// In the state folder. It holds the instance's random name, so that the name outlives a crash.
const INSTANCE_FILE: &str = "instance";

/// This process, as its containers' labels name it.
pub struct Owner {
    instance: String,
    lasting_name: String,
    /// `None` in the daemon.
    copy: Option<CopyIdentity>,
}

struct CopyIdentity {
    name: String,
    /// Locked for as long as this process lives, which is how the others can tell that it does.
    _lock_file: Option<File>,
}

impl Owner {
    /// Writes to the state folder, so it is only called once Docker is needed.
    pub fn register(state: &StateFolder, is_daemon: bool) -> Self {
        let lasting_name = read_or_create_instance_name(state);
        // The folder's id alone would not do: it comes from the path, which is the same for every
        // Remora that runs in a container.
        let instance = format!("{lasting_name}-{}", state.id());
        let copy = if is_daemon { None } else { Some(CopyIdentity::register(state)) };
        Self { instance, lasting_name, copy }
    }

    /// The part of the instance's name that stays the same when its state folder is moved.
    pub fn lasting_name(&self) -> &str {
        &self.lasting_name
    }

    /// `None` in the daemon.
    pub fn copy_name(&self) -> Option<&str> {
        self.copy.as_ref().map(|copy| copy.name.as_str())
    }

    /// The labels that a server's containers and volumes all have.
    pub fn server_labels(&self, server: &str) -> HashMap<String, String> {
        HashMap::from([
            (INSTANCE_LABEL.into(), self.instance.clone()),
            (SERVER_LABEL.into(), server.into()),
        ])
    }

    pub fn container_labels(&self, job: &Job) -> HashMap<String, String> {
        let mut labels = self.server_labels(&job.server);
        labels.insert(HASH_LABEL.into(), hex(&job.fingerprint));
        if let Some(name) = self.copy_name() {
            labels.insert(COPY_LABEL.into(), name.into());
        }
        labels
    }

    pub fn helper_labels(&self, job: &Job) -> HashMap<String, String> {
        let mut labels = self.container_labels(job);
        labels.insert(ROLE_LABEL.into(), "egress".into());
        labels
    }

    pub fn image_labels(&self, server: &str) -> HashMap<String, String> {
        HashMap::from([
            (IMAGE_INSTANCE_LABEL.into(), self.lasting_name.clone()),
            (IMAGE_SERVER_LABEL.into(), server.into()),
            (IMAGE_COPY_LABEL.into(), self.copy_name().unwrap_or_default().into()),
        ])
    }

    /// The engine's filter for the images that this instance has built.
    pub fn image_filter(&self) -> HashMap<String, Vec<String>> {
        let label = format!("{IMAGE_INSTANCE_LABEL}={}", self.lasting_name);
        HashMap::from([("label".into(), vec![label])])
    }

    /// The engine's filter for the containers or volumes of this instance, other copies' included.
    pub fn instance_filter(&self) -> HashMap<String, Vec<String>> {
        HashMap::from([("label".into(), vec![format!("{INSTANCE_LABEL}={}", self.instance)])])
    }

    /// Removes a copy's lock file. Call it only once no container is left: without the file, no
    /// other process can tell that this copy has died, and so none would remove its containers.
    pub fn unregister(&self, state: &StateFolder) {
        if let Some(name) = self.copy_name() {
            std::fs::remove_file(state.path(&lock_file_name(name))).ok();
        }
    }
}

impl CopyIdentity {
    fn register(state: &StateFolder) -> Self {
        let name = random_name();
        Self { _lock_file: create_locked_file(state, &lock_file_name(&name)), name }
    }
}

/// Whether any process with this state folder has ever used Docker.
pub fn has_used_docker(state: &StateFolder) -> bool {
    state.path(INSTANCE_FILE).exists()
}

/// Whether a copy's lock file is still there, but no longer locked.
pub fn is_dead_copy(state: &StateFolder, name: &str) -> bool {
    open_lock_file(state, name).is_some_and(|file| file.try_lock().is_ok())
}

pub fn is_running_copy(state: &StateFolder, name: &str) -> bool {
    open_lock_file(state, name).is_some_and(|file| file.try_lock().is_err())
}

fn open_lock_file(state: &StateFolder, copy: &str) -> Option<File> {
    // The name comes from a label and goes into a path, so it must look like one of ours.
    if copy.is_empty() || !copy.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    File::open(state.path(&lock_file_name(copy))).ok()
}

pub fn random_name() -> String {
    hex(&random_bytes::<6>())
}

fn read_or_create_instance_name(state: &StateFolder) -> String {
    match state.read(INSTANCE_FILE) {
        Ok(Some(stored)) => return String::from_utf8_lossy(stored.trim_ascii()).into_owned(),
        Ok(None) => {}
        Err(error) => {
            // Overwriting it would lose the volumes that are labelled with it.
            tracing::warn!("earlier containers and volumes are not found until a restart: {error}");
            return random_name();
        }
    }
    let name = random_name();
    if let Err(error) = state.write(INSTANCE_FILE, name.as_bytes()) {
        tracing::warn!("containers will not be cleaned up after a crash: {error}");
    }
    name
}

fn lock_file_name(copy: &str) -> String {
    format!("copies/{copy}")
}

fn create_locked_file(state: &StateFolder, name: &str) -> Option<File> {
    let file = File::create(state.create_parent_of(name).ok()?).ok()?;
    file.lock().ok()?;
    Some(file)
}
