//! How the gateway reaches the port of an HTTP server in a container.

use bollard::Docker;
use bollard::models::ContainerInspectResponse;

use super::engine::Engine;
use super::own_container::inspect_own_container;
use crate::config;

pub enum PortAccess {
    /// On a port of the host's loopback address that the engine picks.
    Published,
    /// At the host's loopback address, because the container is on the host's own network.
    HostNetwork,
    /// At the container's address on this network, which the gateway's own container is on too.
    SharedNetwork(String),
}

impl PortAccess {
    pub async fn choose(
        engine: &Engine,
        docker: &Docker,
        container: &config::Container,
    ) -> Result<Self, String> {
        let network = engine.network_for(container);
        if network.as_deref() == Some("none") {
            return Err("an HTTP server cannot be reached with `network: none`".into());
        }
        // From a container on the host's network, ports are reached as they are from the host.
        if let Some(gateway_networks) = gateway_networks(docker).await
            && !gateway_networks.iter().any(|name| name == "host")
        {
            return shared_network(network, &gateway_networks).map(Self::SharedNetwork);
        }
        if engine.is_remote() {
            return Err("a port on a remote engine's loopback cannot be reached; \
                        give the server `egress`, run it over stdio, or start it there and give its `url`"
                .into());
        }
        Ok(if network.as_deref() == Some("host") { Self::HostNetwork } else { Self::Published })
    }

    /// `HOST:PORT`, once the container runs.
    pub fn address(&self, container: &ContainerInspectResponse, port: u16) -> Option<String> {
        let settings = container.network_settings.as_ref()?;
        match self {
            Self::HostNetwork => Some(format!("127.0.0.1:{port}")),
            Self::Published => {
                let bindings = settings.ports.as_ref()?.get(&format!("{port}/tcp"))?.as_ref()?;
                let host_port = bindings.first()?.host_port.as_ref()?;
                Some(format!("127.0.0.1:{host_port}"))
            }
            Self::SharedNetwork(network) => {
                let attachment = settings.networks.as_ref()?.get(network)?;
                let ip = attachment.ip_address.as_ref().filter(|ip| !ip.is_empty())?;
                Some(format!("{ip}:{port}"))
            }
        }
    }
}

/// The configured network, which must be one of the gateway's, or else the first of those.
fn shared_network(
    configured: Option<String>,
    gateway_networks: &[String],
) -> Result<String, String> {
    match (configured, gateway_networks) {
        (Some(network), _) if gateway_networks.contains(&network) => Ok(network),
        (None, [first, ..]) => Ok(first.clone()),
        _ => Err(format!(
            "Remora runs in a container and must share a network with this server; \
             set `docker.network` to one of {gateway_networks:?}"
        )),
    }
}

/// The networks of the container that this process runs in, sorted. `None` unless this engine runs
/// that container.
async fn gateway_networks(docker: &Docker) -> Option<Vec<String>> {
    let details = inspect_own_container(docker).await.ok()??;
    let mut names: Vec<_> = details.network_settings?.networks?.into_keys().collect();
    // No server can be reached on these two. `ingress` is Swarm's routing mesh.
    names.retain(|name| name != "none" && name != "ingress");
    names.sort();
    Some(names)
}
