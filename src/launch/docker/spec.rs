//! The requests that create containers. Their defaults are the safe ones.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, PortBinding,
};

use super::network::PortAccess;
use crate::config::{Container, Volume};
use crate::launch::job::HelperImage;
use crate::secret::Secret;

/// Threads count too, and a browser has hundreds.
const MAX_PIDS: i64 = 1024;

pub struct Storage {
    /// The configured ones, with their sources as the engine sees them.
    pub volumes: Vec<Volume>,
    /// For the folders that have no source.
    pub provided: Vec<Mount>,
}

/// Which network a server's container is on.
pub enum Networking<'a> {
    /// The configured one, if any. `access` is `None` for a server that speaks stdio.
    Own { network: Option<String>, access: Option<&'a PortAccess> },
    /// That of the egress helper with this name.
    Helper(&'a str),
}

pub fn create_body(
    container: &Container,
    image_id: &str,
    storage: Storage,
    labels: HashMap<String, String>,
    networking: Networking,
) -> ContainerCreateBody {
    let is_stdio = container.http.is_none();
    let binds = storage.volumes.iter().filter(|volume| volume.source.is_some());
    let env = container.env.iter().map(|(name, value)| format!("{name}={}", value.expose()));
    let published_port = match (&container.http, &networking) {
        (Some(http), Networking::Own { access: Some(PortAccess::Published), .. }) => {
            Some(format!("{}/tcp", http.port))
        }
        _ => None,
    };
    // With a helper, it is Remora that looks names up.
    let has_own_network = matches!(networking, Networking::Own { .. });
    let network_mode = match networking {
        Networking::Own { access: Some(PortAccess::SharedNetwork(shared)), .. } => {
            Some(shared.clone())
        }
        Networking::Own { network, .. } => network,
        Networking::Helper(name) => Some(format!("container:{name}")),
    };
    let host_config = HostConfig {
        cap_add: Some(container.cap_add.clone()),
        init: Some(true),
        binds: Some(binds.map(Volume::to_string).collect()),
        mounts: Some(storage.provided),
        extra_hosts: has_own_network.then(|| container.extra_hosts.clone()),
        memory: container.memory.map(u64::cast_signed),
        nano_cpus: container.cpus.map(|cpus| (cpus.0 * 1e9) as i64),
        readonly_rootfs: Some(container.read_only),
        network_mode,
        port_bindings: published_port.clone().map(bind_to_loopback),
        // Over stdio, stdout holds every caller's results, which must not go into the engine's log.
        log_config: is_stdio.then(no_logging),
        ..locked_down()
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

/// The server's container gets its name server and its host name from this one.
pub fn helper_body(
    image: &HelperImage,
    labels: HashMap<String, String>,
    kernel_has_ipv6: bool,
) -> ContainerCreateBody {
    // Engines before 26 switch it off, even for loopback.
    let with_ipv6 = [("net.ipv6.conf.all.disable_ipv6".into(), "0".into())];
    let host_config = HostConfig {
        // To redirect connections, and to listen for them and for DNS.
        cap_add: Some(vec!["NET_ADMIN".into(), "NET_BIND_SERVICE".into()]),
        dns: Some(vec!["127.0.0.1".into()]),
        dns_search: Some(vec![".".into()]),
        sysctls: kernel_has_ipv6.then(|| with_ipv6.into()),
        ..cut_off()
    };
    let no_health_check = HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() };
    ContainerCreateBody {
        image: Some(image.name.clone()),
        labels: Some(labels),
        entrypoint: Some(image.entrypoint.clone()),
        cmd: Some(vec!["egress-helper".into()]),
        // Only root is given the added capabilities.
        user: Some("0".into()),
        // Any other name would be looked up, and so lead out of the container.
        hostname: Some("localhost".into()),
        healthcheck: Some(no_health_check),
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        host_config: Some(host_config),
        ..Default::default()
    }
}

/// Runs one command in an image, with none of a server's secrets or volumes.
pub fn one_off_body(
    image_id: &str,
    command: Vec<String>,
    labels: HashMap<String, String>,
) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image_id.into()),
        labels: Some(labels),
        entrypoint: Some(command),
        host_config: Some(cut_off()),
        ..Default::default()
    }
}

fn locked_down() -> HostConfig {
    HostConfig {
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        pids_limit: Some(MAX_PIDS),
        ..Default::default()
    }
}

/// With no network, nowhere to write, and no log.
fn cut_off() -> HostConfig {
    HostConfig {
        network_mode: Some("none".into()),
        readonly_rootfs: Some(true),
        log_config: Some(no_logging()),
        ..locked_down()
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
