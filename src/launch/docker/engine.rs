//! The Docker engine: its settings, connecting to it, and requests that several steps make.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwap;
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::ImageInspect;
use bollard::query_parameters::{RemoveContainerOptions, RemoveImageOptions};
use tokio::time::timeout;
use url::Url;

use super::logins::{Logins, with_url_safe_logins};
use crate::config;
use crate::util::is_loopback;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The `docker` settings. It holds no connection.
#[derive(Default)]
pub struct Engine {
    settings: ArcSwap<config::DockerSettings>,
    /// No earlier build of a package is used, nor the engine's cache.
    pub resolves_packages_anew: AtomicBool,
}

impl Engine {
    pub fn configure(&self, settings: &config::DockerSettings) {
        self.settings.store(Arc::new(settings.clone()));
    }

    /// `docker.host`, or else `DOCKER_HOST`, or else the usual socket.
    pub fn host(&self) -> String {
        if let Some(host) = &self.settings.load().host {
            return host.clone();
        }
        match std::env::var("DOCKER_HOST") {
            Ok(host) if !host.is_empty() => host,
            _ => DEFAULT_HOST.into(),
        }
    }

    /// Whether it runs on another machine.
    pub fn is_remote(&self) -> bool {
        let Ok(url) = Url::parse(&self.host()) else { return false };
        url.host_str().is_some_and(|host| !is_loopback(host))
    }

    /// The container's own `network`, or else `docker.network`.
    pub fn network_for(&self, container: &config::Container) -> Option<String> {
        container.network.clone().or_else(|| self.settings.load().network.clone())
    }

    pub fn helper_image(&self) -> Option<String> {
        self.settings.load().helper_image.clone()
    }

    pub fn logins(&self) -> Logins {
        Logins::new(&self.settings.load())
    }

    /// Connects anew each time, since the engine may have been replaced by another version.
    pub async fn connect(&self) -> Result<Docker, String> {
        let host = self.host();
        let connecting = async { Docker::connect_with_host(&host)?.negotiate_version().await };
        let cause = match timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(Ok(docker)) => return Ok(docker.with_request_modifier(with_url_safe_logins)),
            Ok(Err(error)) => describe_error(&error),
            Err(_) => "it does not answer".into(),
        };
        // Only the advice depends on the text, which may come from the system or from a proxy.
        let advice = if cause.to_lowercase().contains("permission denied") {
            "add Remora's user to the group that owns the socket (`group_add` in Compose)"
        } else {
            "start Docker or mount its socket, or point `docker.host` or DOCKER_HOST at an engine \
             (unix://, tcp:// or https://)"
        };
        Err(format!("cannot reach the Docker engine at {host}: {cause}; {advice}"))
    }
}

/// `None` if the engine does not have the image.
pub async fn find_image(docker: &Docker, image: &str) -> Result<Option<ImageInspect>, String> {
    match docker.inspect_image(image).await {
        Ok(details) => Ok(Some(details)),
        Err(error) if is_not_found(&error) => Ok(None),
        Err(error) => Err(format!("cannot inspect the image {image}: {}", describe_error(&error))),
    }
}

/// Removes a container even if it is running, with its anonymous volumes.
pub async fn remove_container(docker: &Docker, name: &str) -> Result<(), Error> {
    let options = RemoveContainerOptions { v: true, force: true, link: false };
    docker.remove_container(name, Some(options)).await
}

/// Removes a name, and with an image's last name the image, unless a container uses it.
pub async fn remove_image(docker: &Docker, name: &str) -> Result<(), Error> {
    docker.remove_image(name, None::<RemoveImageOptions>, None).await.map(drop)
}

/// The engine's own message, or else the innermost cause.
pub fn describe_error(error: &Error) -> String {
    if let Error::DockerResponseServerError { message, .. }
    | Error::DockerStreamError { error: message } = error
    {
        return message.trim().into();
    }
    let mut cause: &dyn std::error::Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

pub fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}
