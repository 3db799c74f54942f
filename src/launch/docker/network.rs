//! How the gateway reaches a container's port.

use bollard::Docker;
use bollard::models::ContainerInspectResponse;
use url::Url;

use super::Engine;
use crate::config;

pub enum Reach {
    /// On a port of the host's loopback address that the engine picks.
    Published,
    /// The container is on the host's own network.
    Loopback,
    /// At its address on a network that the gateway's own container is on.
    Shared(String),
}

impl Engine {
    pub(super) fn network_named(&self, container: &config::Container) -> Option<String> {
        container.network.clone().or_else(|| self.settings.load().network.clone())
    }

    pub(super) async fn reach(
        &self,
        docker: &Docker,
        container: &config::Container,
    ) -> Result<Reach, String> {
        let named = self.network_named(container);
        if named.as_deref() == Some("none") {
            return Err("an HTTP server cannot be reached with `network: none`".into());
        }
        let own = own_networks(docker).await.filter(|own| !own.iter().any(|name| name == "host"));
        match (own, named) {
            (Some(own), Some(named)) if own.contains(&named) => Ok(Reach::Shared(named)),
            (Some(own), None) if !own.is_empty() => Ok(Reach::Shared(own[0].clone())),
            (Some(own), _) => Err(format!(
                "Remora runs in a container and must share a network with this server; set `docker.network` to one of {own:?}"
            )),
            (None, _) if is_elsewhere(&self.host()) => Err(
                "a port on a remote engine's loopback cannot be reached; run the server over stdio, or start it there and give its `url`".into(),
            ),
            (None, Some(named)) if named == "host" => Ok(Reach::Loopback),
            (None, _) => Ok(Reach::Published),
        }
    }
}

impl Reach {
    /// `HOST:PORT`, once the container runs.
    pub fn address(&self, container: &ContainerInspectResponse, port: u16) -> Option<String> {
        let settings = container.network_settings.as_ref()?;
        match self {
            Self::Loopback => Some(format!("127.0.0.1:{port}")),
            Self::Published => {
                let bindings = settings.ports.as_ref()?.get(&format!("{port}/tcp"))?.as_ref()?;
                Some(format!("127.0.0.1:{}", bindings.first()?.host_port.as_ref()?))
            }
            Self::Shared(network) => {
                let address = settings.networks.as_ref()?.get(network)?.ip_address.as_ref();
                Some(format!("{}:{port}", address.filter(|it| !it.is_empty())?))
            }
        }
    }
}

fn is_elsewhere(host: &str) -> bool {
    Url::parse(host).is_ok_and(|url| url.host_str().is_some_and(|it| !crate::util::is_loopback(it)))
}

/// The networks of the container that this process runs in, if that engine runs it.
async fn own_networks(docker: &Docker) -> Option<Vec<String>> {
    // The engine mounts each container's /etc/hostname from a folder named by the container's id.
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").ok()?;
    let source = mounts
        .lines()
        .find(|line| line.split(' ').nth(4) == Some("/etc/hostname"))?
        .split(' ')
        .nth(3)?;
    let id = source.rsplit('/').find(|part| part.len() == 64)?;
    let networks = docker.inspect_container(id, None).await.ok()?.network_settings?.networks?;
    let mut names: Vec<_> =
        networks.into_keys().filter(|name| name != "none" && name != "ingress").collect();
    names.sort();
    Some(names)
}
