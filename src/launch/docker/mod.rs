//! Servers in containers.

mod build;
mod container;
mod digest;
mod image;
mod ledger;
mod network;
mod package;
mod spec;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bollard::Docker;
use bollard::errors::Error;
use tokio::time::timeout;

pub use container::Container;
use ledger::Ledger;

use crate::config;
use crate::store::StateFolder;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Is told what a slow step is busy with.
pub type Report<'a> = &'a (dyn Fn(String) + Sync);

pub struct Engine {
    pub settings: ArcSwap<config::Docker>,
    ledger: Ledger,
}

impl Engine {
    pub fn new(state: &StateFolder, is_daemon: bool) -> Arc<Self> {
        Arc::new(Self { settings: ArcSwap::default(), ledger: Ledger::new(state, is_daemon) })
    }

    fn host(&self) -> String {
        let from_env = || std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
        self.settings.load().host.clone().or_else(from_env).unwrap_or_else(|| DEFAULT_HOST.into())
    }

    /// Connects anew each time, since the engine may have been replaced by another version.
    async fn connect(&self) -> Result<Docker, String> {
        let host = self.host();
        let connecting = async { Docker::connect_with_host(&host)?.negotiate_version().await };
        let cause = match timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(Ok(docker)) => return Ok(docker),
            Ok(Err(error)) => explain(&error),
            Err(_) => "it does not answer".into(),
        };
        let mend = match cause.to_lowercase().contains("permission denied") {
            true => "add Remora's user to the group that owns the socket (`group_add` in Compose)",
            false => {
                "start Docker or mount its socket, or point `docker.host` or DOCKER_HOST at an engine (unix://, tcp:// or https://)"
            }
        };
        Err(format!("cannot reach the Docker engine at {host}: {cause}; {mend}"))
    }
}

/// The engine's own words, or the innermost cause.
fn explain(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => message.trim().into(),
        _ => {
            let causes =
                std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
    }
}

fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}
