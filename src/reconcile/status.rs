//! How things stand, for `/api/status` and `remora status`.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use serde::Serialize;

use super::Control;
use super::pins::Drift;
use crate::backend::Api;
use crate::config::{Difference, Faults, Inputs, LOCK_FILE, Server, Settings, Transport};
use crate::protocol::Listing;
use crate::table::{Group, Table};
use crate::telemetry::LogStatus;
use crate::upstream::{State, Upstream};

/// What the loop knows that the table does not.
pub struct Standing {
    pub inputs: Arc<Inputs>,
    pub config_error: Option<String>,
    pub faults: Option<Faults>,
    pub warnings: Vec<String>,
    pub successors: BTreeMap<Arc<str>, Arc<Upstream>>,
    pub apis: BTreeMap<String, Api>,
    pub drift: BTreeMap<String, Drift>,
    started_with: (Transport, SocketAddr),
    restart_needed: bool,
}

#[derive(Serialize)]
pub struct Status {
    pub version: &'static str,
    pub generation: u64,
    pub config_hash: String,
    /// `file:line:column: message`, a line for each fault.
    pub config_error: Option<String>,
    /// The same faults with their source lines.
    #[serde(skip)]
    pub faults: Option<Faults>,
    pub warnings: Vec<String>,
    pub restart_needed: bool,
    pub log: LogStatus,
    pub servers: Vec<ServerStatus>,
}

#[derive(Serialize)]
pub struct ServerStatus {
    pub name: String,
    pub display_name: Option<String>,
    pub state: State,
    pub revision: Option<&'static str>,
    pub tools: usize,
    pub prompts: usize,
    pub resources: usize,
    pub restarts: u64,
    pub last_error: Option<String>,
    /// What a start is busy with, such as a pull.
    pub progress: Option<String>,
    /// The old settings serve until the new ones work.
    pub replacing: bool,
    /// Whether the lockfile names it, what it offers otherwise, and what of that is not served.
    pub locked: bool,
    pub drift: Vec<Difference>,
    pub withheld: Vec<String>,
    pub warnings: Vec<String>,
    pub stderr: Vec<String>,
}

impl Standing {
    pub fn new(inputs: Arc<Inputs>, settings: &Settings) -> Self {
        Self {
            inputs,
            config_error: None,
            faults: None,
            warnings: Vec::new(),
            successors: BTreeMap::new(),
            apis: BTreeMap::new(),
            drift: BTreeMap::new(),
            started_with: (settings.transport, settings.listen),
            restart_needed: false,
        }
    }

    pub fn update(&mut self, inputs: Arc<Inputs>, warnings: Vec<String>, settings: &Settings) {
        let restart_needed = self.started_with != (settings.transport, settings.listen);
        if restart_needed && !self.restart_needed {
            tracing::warn!("a new transport or listen address takes effect at the next restart");
        }
        (self.inputs, self.warnings, self.restart_needed) = (inputs, warnings, restart_needed);
    }

    fn server(&self, table: &Table, server: &Server, group: &Group) -> ServerStatus {
        let count = |listings: &[Listing]| {
            let entries = table.entries[group.entries.clone()]
                .iter()
                .filter(|it| listings.contains(&it.listing));
            entries.map(|entry| &entry.name).collect::<HashSet<_>>().len()
        };
        let drift = self.drift.get(&server.name).cloned().unwrap_or_default();
        let is_unpinned = table.desired.lock.is_some() && server.pin.is_none();
        let unpinned =
            is_unpinned.then(|| format!("it is not in {LOCK_FILE}, so it is served unpinned"));
        let mut status = ServerStatus {
            name: server.name.clone(),
            display_name: server.display_name.clone(),
            state: State::Idle,
            revision: None,
            tools: count(&[Listing::Tools]),
            prompts: count(&[Listing::Prompts]),
            resources: count(&[Listing::Resources, Listing::Templates]),
            restarts: group.upstreams().map(|upstream| upstream.health().restarts).sum(),
            last_error: None,
            progress: None,
            replacing: false,
            locked: server.pin.is_some(),
            warnings: [drift.warning(&server.name), unpinned]
                .into_iter()
                .flatten()
                .chain(group.warnings.clone())
                .collect(),
            drift: drift.differences,
            withheld: drift.withheld,
            stderr: Vec::new(),
        };
        let telling =
            group.upstreams().map(|it| (it.health(), it)).max_by_key(|(health, _)| health.state);
        match (server.disabled_reason(), self.apis.get(&server.name), telling) {
            (Some(why), ..) => {
                (status.state, status.last_error) = (State::Disabled, Some(why.into()))
            }
            _ if table.desired.stopped.contains(&server.name) => status.state = State::Stopped,
            (_, Some(api), _) => {
                status.last_error = api.error.clone();
                status.state = match api.tools.first() {
                    Some(tool) if tool.needs_login() => State::NeedsLogin,
                    None if api.error.is_some() => State::Failed,
                    None if api.pending => State::Starting,
                    _ => State::Ready,
                };
            }
            (_, _, Some((health, upstream))) => {
                (status.state, status.revision) =
                    (health.state, health.revision.map(|it| it.as_str()));
                (status.last_error, status.progress, status.stderr) =
                    (health.last_error, health.progress, upstream.stderr());
            }
            (_, None, None) => {}
        }
        if let Some(successor) = self.successors.get(&group.name) {
            let health = successor.health();
            (status.replacing, status.progress) = (true, health.progress);
            if let Some(error) = health.last_error {
                status.last_error = Some(format!(
                    "the old settings are still in use, because with the new ones {error}"
                ));
                status.stderr.extend(successor.stderr());
            }
        }
        status
    }
}

impl Control {
    pub fn status(&self) -> Status {
        let standing = self.standing.lock();
        let table = self.current.load();
        let servers = table.desired.servers.iter();
        let servers = servers.filter_map(|it| {
            Some(standing.server(&table, it, table.groups.get(it.name.as_str())?))
        });
        let of_declared = table
            .groups
            .values()
            .filter(|group| group.server.is_none())
            .flat_map(|it| &it.warnings);
        Status {
            version: env!("CARGO_PKG_VERSION"),
            generation: table.generation,
            config_hash: table.desired.hash.clone(),
            config_error: standing.config_error.clone(),
            faults: standing.faults.clone(),
            warnings: standing.warnings.iter().chain(of_declared).cloned().collect(),
            restart_needed: standing.restart_needed,
            log: self.context.telemetry.log_status(),
            servers: servers.collect(),
        }
    }
}
