//! What is to be launched.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;
use tokio::sync::Mutex;

use crate::config::{self, Launch, Runtime};
use crate::util::hex;

/// One server, with the settings that it must be restarted to change.
#[derive(Clone)]
pub struct Job {
    pub server: Arc<str>,
    pub launch: Arc<Launch>,
    /// Covers `launch`, and for a container also the server's name, the engine and the network.
    pub fingerprint: [u8; 32],
    /// Set once the image has been pulled or built. It is locked meanwhile, so that the instances
    /// of one server do that only once.
    pub(super) image_id: Arc<Mutex<Option<String>>>,
}

impl Job {
    pub fn new(server: &Arc<str>, launch: &Arc<Launch>, docker: &config::DockerSettings) -> Self {
        let mut fingerprint = launch.fingerprint();
        if matches!(launch.runtime, Runtime::Container(_)) {
            // Containers are labelled with the result, so these bytes must not change in a release.
            let inputs = json!([server, hex(&fingerprint), docker.host, docker.network]);
            fingerprint.copy_from_slice(digest(&SHA256, inputs.to_string().as_bytes()).as_ref());
        }
        Self {
            server: server.clone(),
            launch: launch.clone(),
            fingerprint,
            image_id: Arc::default(),
        }
    }

    /// Whether two instances that run at once could corrupt each other's files.
    pub fn writes_shared_data(&self) -> bool {
        match &self.launch.runtime {
            Runtime::Process(_) => true,
            Runtime::Container(container) => {
                container.volumes.iter().any(|volume| is_shared_and_writable(volume))
            }
            Runtime::Remote { .. } => false,
        }
    }
}

/// `volume` is `SOURCE:TARGET[:MODES]`, or a bare `TARGET`, which each container has to itself.
fn is_shared_and_writable(volume: &str) -> bool {
    let Some((_source, rest)) = volume.split_once(':') else { return false };
    let Some((_target, modes)) = rest.split_once(':') else { return true };
    !modes.split([':', ',']).any(|mode| mode == "ro")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_shared_and_writable_if_it_has_a_source_and_is_not_read_only() {
        for volume in ["data:/data", "/srv:/data:rw", "/srv:/data:z", "ro:ro"] {
            assert!(is_shared_and_writable(volume), "{volume}");
        }
        for volume in ["/data", "data:/data:ro", "/srv:/data:z,ro"] {
            assert!(!is_shared_and_writable(volume), "{volume}");
        }
    }
}
