//! The request that creates a container. Its defaults are the safe ones.

use std::collections::HashMap;

use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, PortBinding};

use super::network::PortAccess;
use crate::config::{Container, Volume};
use crate::secret::Secret;

/// Threads count too, and a browser has hundreds.
const MAX_PIDS: i64 = 1024;

pub struct Storage {
    /// The configured ones, with their sources as the engine sees them.
    pub volumes: Vec<Volume>,
    /// For the folders that have no source.
    pub provided: Vec<Mount>,
}

/// `network` is the configured one, and `access` is `None` for a server that speaks stdio.
pub fn create_body(
    container: &Container,
    image_id: &str,
    storage: Storage,
    labels: HashMap<String, String>,
    network: Option<String>,
    access: Option<&PortAccess>,
) -> ContainerCreateBody {
    let is_stdio = container.http.is_none();
    let binds = storage.volumes.iter().filter(|volume| volume.source.is_some());
    let env = container.env.iter().map(|(name, value)| format!("{name}={}", value.expose()));
    let published_port = match (&container.http, access) {
        (Some(http), Some(PortAccess::Published)) => Some(format!("{}/tcp", http.port)),
        _ => None,
    };
    let network_mode = match access {
        Some(PortAccess::SharedNetwork(shared)) => Some(shared.clone()),
        _ => network,
    };
    let host_config = HostConfig {
        cap_drop: Some(vec!["ALL".into()]),
        cap_add: Some(container.cap_add.clone()),
        security_opt: Some(vec!["no-new-privileges".into()]),
        init: Some(true),
        pids_limit: Some(MAX_PIDS),
        binds: Some(binds.map(Volume::to_string).collect()),
        mounts: Some(storage.provided),
        extra_hosts: Some(container.extra_hosts.clone()),
        memory: container.memory.map(u64::cast_signed),
        nano_cpus: container.cpus.map(|cpus| (cpus.0 * 1e9) as i64),
        readonly_rootfs: Some(container.read_only),
        network_mode,
        port_bindings: published_port.clone().map(bind_to_loopback),
        // Over stdio, stdout holds every caller's results, which must not go into the engine's log.
        log_config: is_stdio.then(no_logging),
        ..Default::default()
    };
    ContainerCreateBody {
        image: Some(image_id.into()),
        labels: Some(labels),
        entrypoint: container.entrypoint.as_deref().map(expose_all),
        cmd: container.command.as_deref().map(expose_all),
        working_dir: container.working_dir.clone(),
        user: container.user.clone(),
        env: Some(env.collect()),
        exposed_ports: published_port.map(|port| vec![port]),
        open_stdin: Some(is_stdio),
        // Closes stdin when the gateway detaches, so that a server exits if the gateway is killed.
        stdin_once: Some(is_stdio),
        attach_stdin: Some(is_stdio),
        host_config: Some(host_config),
        ..Default::default()
    }
}

/// Publishes `port` on the host's loopback address only, at a port that the engine picks.
fn bind_to_loopback(port: String) -> HashMap<String, Option<Vec<PortBinding>>> {
    let binding = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: None };
    HashMap::from([(port, Some(vec![binding]))])
}

fn no_logging() -> HostConfigLogConfig {
    HostConfigLogConfig { typ: Some("none".into()), config: None }
}

fn expose_all(words: &[Secret]) -> Vec<String> {
    words.iter().map(|word| word.expose().to_owned()).collect()
}
