//! The helper container whose network a server with `egress` shares.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use bollard::Docker;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::models::ContainerInspectResponse;
use futures_util::TryStreamExt;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio_util::io::StreamReader;

use super::create::{attach, create, failed_to};
use super::engine::{Engine, describe_error};
use super::own_container::inspect_own_container;
use super::spec::helper_body;
use super::tracker::{ContainerClaim, ContainerTracker};
use crate::config::{Container, Host};
use crate::egress::{Relay, Route, ServerEgress};
use crate::launch::job::{HelperImage, Job};
use crate::protocol::clip;
use crate::secret::Secret;

/// What `extra_hosts` calls the engine's host.
const HOST_GATEWAY: &str = "host-gateway";

pub struct Helper {
    pub relay: Relay,
    pub claim: ContainerClaim,
}

/// A helper's container, which the server's can already be created to join.
pub struct CreatedHelper {
    pub claim: ContainerClaim,
}

impl CreatedHelper {
    pub async fn create(
        image: &HelperImage,
        engine: &Engine,
        docker: &Docker,
        tracker: &Arc<ContainerTracker>,
        job: &Job,
        server_container: &str,
    ) -> Result<Self, String> {
        let claim = tracker.claim_name(format!("{server_container}-egress"));
        let kernel_has_ipv6 = !engine.is_remote() && Path::new("/proc/sys/net/ipv6").exists();
        let body = helper_body(image, tracker.owner().helper_labels(job), kernel_has_ipv6);
        create(docker, &claim.name, body).await.map_err(of_helper)?;
        Ok(Self { claim })
    }

    pub async fn start(
        self,
        engine: &Engine,
        docker: &Docker,
        job: &Job,
        settings: &Container,
        egress: Arc<ServerEgress>,
    ) -> Result<Helper, String> {
        let name = &self.claim.name;
        let own_container = inspect_own_container(docker).await;
        let own_container = own_container.map_err(|error| {
            format!("cannot inspect Remora's own container: {}", describe_error(&error))
        })?;
        let published_addresses = match own_container {
            Some(own) => published_addresses(own, bridge_address(docker).await.ok()),
            None => Vec::new(),
        };
        let in_lower_case = |secret: &Secret| Secret::new(secret.expose().to_ascii_lowercase());
        let route = Route {
            egress,
            extra_hosts: extra_hosts(engine, docker, settings).await?,
            published_addresses,
            redactor: job.launch.http.redactor.map(in_lower_case),
        };

        let AttachContainerResults { output, input } =
            attach(docker, name, true).await.map_err(of_helper)?;
        docker.start_container(name, None).await.map_err(failed_to("start")).map_err(of_helper)?;
        let complaint = Arc::new(Mutex::new(String::new()));
        let first_stderr = complaint.clone();
        let stdout = output.map_err(io::Error::other).map_ok(move |frame| match frame {
            LogOutput::StdErr { message } => {
                let mut kept = first_stderr.lock();
                *kept = clip(&format!("{kept}{}", String::from_utf8_lossy(&message))).into();
                bytes::Bytes::new()
            }
            frame => frame.into_bytes(),
        });
        let stdio = tokio::io::join(StreamReader::new(stdout), input);
        match Relay::start(stdio, route, settings.http.as_ref().map(|http| http.port)).await {
            Ok(relay) => Ok(Helper { relay, claim: self.claim }),
            Err(error) => Err(describe_failure(&error, &complaint.lock())),
        }
    }
}

fn of_helper(message: String) -> String {
    format!("its egress helper: {message}")
}

fn describe_failure(error: &anyhow::Error, stderr: &str) -> String {
    let cause = stderr.lines().next().map_or_else(|| error.to_string(), String::from);
    format!(
        "its egress helper did not start: {cause}; if the engine cannot run this build of Remora, \
         name an image of the same release in `docker.helper_image`"
    )
}

async fn extra_hosts(
    engine: &Engine,
    docker: &Docker,
    settings: &Container,
) -> Result<Vec<(Host, IpAddr)>, String> {
    let mut hosts = Vec::new();
    for (name, address) in settings.extra_hosts.iter().filter_map(|pair| pair.split_once(':')) {
        let address = match Host::new(address) {
            Host::Address(address) => address,
            Host::Name(_) if engine.is_remote() => {
                return Err(format!(
                    "with `egress` it is Remora that connects, and a remote engine's \
                     {HOST_GATEWAY} is out of its reach; write that machine's address"
                ));
            }
            Host::Name(_) => bridge_address(docker).await?,
        };
        hosts.push((Host::new(name), address));
    }
    Ok(hosts)
}

/// The host's address on the engine's default network, which is what `host-gateway` stands for.
async fn bridge_address(docker: &Docker) -> Result<IpAddr, String> {
    let failed = |cause| format!("cannot find {HOST_GATEWAY}: {cause}; write the address instead");
    let bridge = docker.inspect_network("bridge", None).await;
    let bridge = bridge.map_err(|error| failed(describe_error(&error)))?;
    let subnets = bridge.ipam.and_then(|ipam| ipam.config).unwrap_or_default();
    // An engine names no gateway until its first restart. It is then the subnet's first address.
    let gateway = subnets.into_iter().find_map(|it| match it.gateway {
        Some(gateway) => gateway.parse().ok(),
        None => it.subnet?.parse::<IpNet>().ok()?.hosts().next(),
    });
    gateway.ok_or_else(|| failed("the network `bridge` has no gateway".into()))
}

/// The container's published ports, at each address of the host that the engine tells of.
fn published_addresses(own: ContainerInspectResponse, bridge: Option<IpAddr>) -> Vec<SocketAddr> {
    let settings = own.network_settings.unwrap_or_default();
    let networks = settings.networks.unwrap_or_default().into_values();
    let gateways: Vec<IpAddr> =
        networks.filter_map(|network| network.gateway?.parse().ok()).chain(bridge).collect();
    let mut addresses = Vec::new();
    for binding in settings.ports.unwrap_or_default().into_values().flatten().flatten() {
        let Some(Ok(port)) = binding.host_port.map(|port| port.parse()) else { continue };
        let bound = binding.host_ip.and_then(|ip| ip.parse::<IpAddr>().ok());
        match bound.filter(|ip| !ip.is_unspecified()) {
            Some(ip) => addresses.push(SocketAddr::new(ip, port)),
            None => addresses.extend(gateways.iter().map(|ip| SocketAddr::new(*ip, port))),
        }
    }
    addresses
}
