//! The report behind `/api/status` and `remora status`. Its field names are part of the API.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::loop_state::LoopState;
use crate::backend::OpenApiTools;
use crate::capacity::CapacityStatus;
use crate::config::{Difference, Faults, LOCK_FILE, Resolved, Server};
use crate::egress::{EgressStatus, RefusedHost};
use crate::protocol::Listing;
use crate::search::EmbeddingsStatus;
use crate::secret::Hiders;
use crate::state::SharedStatus;
use crate::table::{Entry, Group, Table};
use crate::telemetry::LogStatus;
use crate::upstream::{ServerState, Upstream, UpstreamContext};

/// How the whole gateway is doing.
#[derive(Serialize)]
pub struct GatewayStatus {
    pub version: &'static str,
    /// How many configurations have been applied since the start.
    pub generation: u64,
    /// The hash of the files that are live.
    pub config_hash: String,
    /// Why the files on disk are not live: `file:line:column: message`, a line for each fault.
    pub config_error: Option<String>,
    /// The same faults with their source lines.
    #[serde(skip)]
    pub faults: Option<Faults>,
    pub warnings: Vec<String>,
    /// The files name another transport, listen address or shared state than at the start.
    pub restart_needed: bool,
    pub log: LogStatus,
    pub servers: Vec<ServerStatus>,
    pub tool_groups: Vec<ToolGroupStatus>,
    pub capacity: CapacityStatus,
    /// `None` without `search.embeddings`.
    pub embeddings: Option<EmbeddingsStatus>,
    /// `None` without `shared_state`.
    pub shared_state: Option<SharedStatus>,
}

/// How one group of declared tools is doing.
#[derive(Serialize)]
pub struct ToolGroupStatus {
    pub name: String,
    pub state: ServerState,
    /// Those that are served, which a disabled one is not.
    pub tools: usize,
    /// Why an API could not be reached at the last call, or else why a tool is disabled.
    pub last_error: Option<String>,
    pub hidden_credentials: u64,
}

impl ToolGroupStatus {
    /// From the files, because the table lacks a group whose tools are all disabled.
    fn all(table: &Table, hiders: &Hiders) -> Vec<Self> {
        let mut groups = BTreeMap::new();
        for tool in &table.desired.tools {
            let status = groups.entry(&tool.server).or_insert_with(|| Self {
                name: tool.server.clone(),
                state: ServerState::Disabled,
                tools: 0,
                last_error: None,
                hidden_credentials: hiders.count(&tool.server),
            });
            if let Resolved::Disabled(why) = &tool.backend {
                status
                    .last_error
                    .get_or_insert_with(|| format!("`{}` is disabled: {why}", tool.name));
            }
        }
        for status in groups.values_mut() {
            if let Some(group) = table.groups.get(status.name.as_str()) {
                status.add_served_tools(&table.entries[group.entries.clone()]);
            }
        }
        groups.into_values().collect()
    }

    fn add_served_tools(&mut self, entries: &[Entry]) {
        let tools = || entries.iter().filter_map(|entry| entry.declared.as_ref());
        self.tools = entries.len();
        self.state = ServerState::Ready;
        if tools().any(|tool| tool.needs_login()) {
            self.state = ServerState::NeedsLogin;
        } else if let Some(outage) = tools().find_map(|tool| tool.outage()) {
            self.state = ServerState::Failed;
            self.last_error = Some(outage);
        }
    }
}

/// How one entry of `servers` is doing.
#[derive(Serialize)]
pub struct ServerStatus {
    pub name: String,
    pub display_name: Option<String>,
    pub state: ServerState,
    /// The MCP revision that it speaks, once that is known.
    pub revision: Option<&'static str>,
    pub tools: usize,
    pub prompts: usize,
    /// Resources and resource templates together.
    pub resources: usize,
    pub restarts: u64,
    /// How many times a credential has been hidden in what it sent.
    pub hidden_credentials: u64,
    /// What its `egress` has kept it from reaching. `warnings` says how to allow each.
    pub egress_refused: Vec<RefusedHost>,
    /// How many connections that was since the start. `None` without `egress`.
    #[serde(skip)]
    pub egress_refusals: Option<u64>,
    pub last_error: Option<String>,
    /// What a start is busy with, such as a pull.
    pub progress: Option<String>,
    /// Its settings have changed, and the old ones serve until the new ones work.
    pub replacing: bool,
    /// While it is `replacing`, `last_error` is that of the new ones.
    pub replacement_failed: bool,
    /// The lockfile has a pin for it.
    pub locked: bool,
    /// How what it offers differs from that pin.
    pub drift: Vec<Difference>,
    /// The tools and prompts that are not served because of that.
    pub withheld: Vec<String>,
    pub warnings: Vec<String>,
    /// The last lines that it wrote.
    pub stderr: Vec<String>,
}

impl GatewayStatus {
    pub(super) fn new(
        table: &Table,
        loop_state: &LoopState,
        context: &UpstreamContext,
        embeddings: Option<EmbeddingsStatus>,
        shared_state: Option<SharedStatus>,
    ) -> Self {
        let (hiders, egress) = (context.outbound.hiders(), &context.launcher.egress);
        let mut servers = Vec::new();
        for server in &table.desired.servers {
            if let Some(group) = table.groups.get(server.name.as_str()) {
                let mut status = ServerStatus::new(server, group, table, loop_state, hiders);
                if let Some(egress) = egress.status(&server.name) {
                    status.add_refusals(egress);
                }
                servers.push(status);
            }
        }
        let mut warnings = loop_state.warnings.clone();
        warnings.extend_from_slice(&loop_state.passing_warnings);
        warnings.extend(loop_state.unmatched.deny_warnings());
        for group in table.groups.values() {
            // A group of declared tools has no entry in `servers` to carry its warnings.
            if group.server.is_none() {
                warnings.extend_from_slice(&group.warnings);
            }
        }
        Self {
            version: env!("CARGO_PKG_VERSION"),
            generation: table.generation,
            config_hash: table.desired.hash.clone(),
            config_error: loop_state.config_error.clone(),
            faults: loop_state.faults.clone(),
            warnings,
            restart_needed: loop_state.restart_needed,
            log: context.telemetry.log_status(),
            servers,
            tool_groups: ToolGroupStatus::all(table, hiders),
            capacity: context.capacity.status(),
            embeddings,
            shared_state,
        }
    }
}

impl ServerStatus {
    fn new(
        server: &Server,
        group: &Group,
        table: &Table,
        loop_state: &LoopState,
        hiders: &Hiders,
    ) -> Self {
        let drift = loop_state.drift.get(&server.name).cloned().unwrap_or_default();
        let mut warnings = Vec::new();
        warnings.extend(drift.warning(&server.name));
        if table.desired.lock.is_some() && server.pin.is_none() {
            warnings.push(format!("it is not in {LOCK_FILE}, so it is served unpinned"));
        }
        if let Some(unmatched) = loop_state.unmatched.by_server.get(&server.name) {
            warnings.extend_from_slice(unmatched);
        }
        warnings.extend_from_slice(&group.warnings);

        let mut status = Self {
            name: server.name.clone(),
            display_name: server.display_name.clone(),
            state: ServerState::Idle,
            revision: None,
            tools: count_names(table, group, &[Listing::Tools]),
            prompts: count_names(table, group, &[Listing::Prompts]),
            resources: count_names(table, group, &[Listing::Resources, Listing::Templates]),
            restarts: group.upstreams().map(|upstream| upstream.health().restarts).sum(),
            hidden_credentials: hiders.count(&server.name),
            egress_refused: Vec::new(),
            egress_refusals: None,
            last_error: None,
            progress: None,
            replacing: false,
            replacement_failed: false,
            locked: server.pin.is_some(),
            drift: drift.differences,
            withheld: drift.withheld,
            warnings,
            stderr: Vec::new(),
        };
        if let Some(reason) = server.disabled_reason() {
            status.state = ServerState::Disabled;
            status.last_error = Some(reason.into());
        } else if table.desired.stopped.contains(&server.name) {
            status.state = ServerState::Stopped;
        } else if let Some(api) = loop_state.apis.get(&server.name) {
            status.state = api_state(api);
            status.last_error = api.outage().or_else(|| api.error.clone());
        } else {
            status.add_upstream_health(group);
        }
        if let Some(successor) = loop_state.successors.get(&group.name) {
            status.add_successor_health(successor);
        }
        status
    }

    /// A server may run once for each user. Shows the upstream whose [`ServerState`] sorts last.
    fn add_upstream_health(&mut self, group: &Group) {
        let healths =
            group.sources().filter_map(|source| source.health().zip(source.upstream.as_ref()));
        let Some((health, upstream)) = healths.max_by_key(|(health, _)| health.state) else {
            return;
        };
        self.state = health.state;
        self.revision = health.revision.map(|revision| revision.as_str());
        self.last_error = health.explained_error();
        self.progress = health.progress;
        self.stderr = upstream.stderr();
    }

    fn add_refusals(&mut self, egress: EgressStatus) {
        self.warnings.extend(egress.refused.iter().map(|refused| refused.warning.clone()));
        self.egress_refused = egress.refused;
        self.egress_refusals = Some(egress.total);
    }

    fn add_successor_health(&mut self, successor: &Upstream) {
        let health = successor.health();
        self.replacing = true;
        self.progress.clone_from(&health.progress);
        if let Some(error) = health.explained_error() {
            self.replacement_failed = true;
            self.last_error = Some(format!(
                "the old settings are still in use, because with the new ones {error}"
            ));
            self.stderr.extend(successor.stderr());
        }
    }
}

/// Counts names, not entries, because the table may have an entry of one name for each user.
fn count_names(table: &Table, group: &Group, listings: &[Listing]) -> usize {
    let names: HashSet<_> = group
        .entries_in_use(&table.entries)
        .filter(|(_, entry)| listings.contains(&entry.listing))
        .filter(|(_, entry)| entry.is_listed_to(true) || entry.is_listed_to(false))
        .map(|(_, entry)| &entry.name)
        .collect();
    names.len()
}

/// An OpenAPI server has no upstream, so its state follows from its document and its last call.
fn api_state(api: &OpenApiTools) -> ServerState {
    match api.tools.first() {
        Some(tool) if tool.needs_login() => ServerState::NeedsLogin,
        Some(tool) if tool.outage().is_some() => ServerState::Failed,
        None if api.error.is_some() => ServerState::Failed,
        None if api.pending => ServerState::Starting,
        _ => ServerState::Ready,
    }
}
