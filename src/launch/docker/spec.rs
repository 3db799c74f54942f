//! What the engine is asked to create. The defaults are the safe ones.

use std::collections::HashMap;

use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig, PortBinding};

use super::network::Reach;
use crate::config::Container;
use crate::secret::Secret;

/// Threads count too, and a browser has hundreds.
const MAX_PIDS: i64 = 1024;

pub fn of(
    container: &Container,
    image: String,
    labels: HashMap<String, String>,
    network: Option<String>,
    reach: Option<&Reach>,
) -> ContainerCreateBody {
    let words = |words: &Vec<Secret>| words.iter().map(|word| word.expose().to_owned()).collect();
    let (binds, anonymous) =
        container.volumes.iter().cloned().partition(|volume| volume.contains(':'));
    let is_stdio = container.http.is_none();
    let published = container.http.as_ref().filter(|_| matches!(reach, Some(Reach::Published)));
    let port = published.map(|http| format!("{}/tcp", http.port));
    let loopback = PortBinding { host_ip: Some("127.0.0.1".into()), host_port: None };
    let host_config = HostConfig {
        cap_drop: Some(vec!["ALL".into()]),
        cap_add: Some(container.cap_add.clone()),
        security_opt: Some(vec!["no-new-privileges".into()]),
        init: Some(true),
        pids_limit: Some(MAX_PIDS),
        binds: Some(binds),
        extra_hosts: Some(container.extra_hosts.clone()),
        memory: container.memory.map(u64::cast_signed),
        nano_cpus: container.cpus.map(|cpus| (cpus.0 * 1e9) as i64),
        readonly_rootfs: Some(container.read_only),
        network_mode: match reach {
            Some(Reach::Shared(name)) => Some(name.clone()),
            _ => network,
        },
        port_bindings: port.clone().map(|port| [(port, Some(vec![loopback]))].into()),
        // Its stdout is every caller's results, which do not belong in the engine's log files.
        log_config: is_stdio
            .then(|| HostConfigLogConfig { typ: Some("none".into()), config: None }),
        ..Default::default()
    };
    ContainerCreateBody {
        image: Some(image),
        labels: Some(labels),
        entrypoint: container.entrypoint.as_ref().map(words),
        cmd: container.command.as_ref().map(words),
        working_dir: container.working_dir.clone(),
        user: container.user.clone(),
        env: Some(
            container
                .env
                .iter()
                .map(|(name, value)| format!("{name}={}", value.expose()))
                .collect(),
        ),
        volumes: Some(anonymous),
        exposed_ports: port.map(|port| vec![port]),
        // If the gateway is killed, the server reads the end of its input.
        open_stdin: Some(is_stdio),
        stdin_once: Some(is_stdio),
        attach_stdin: Some(is_stdio),
        host_config: Some(host_config),
        ..Default::default()
    }
}
