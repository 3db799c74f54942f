//! What all of a process's upstreams share, and the settings that take effect through it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;

use super::mode::Mode;
use crate::capacity::Capacity;
use crate::config::{Desired, Loader, Settings};
use crate::egress::Egress;
use crate::launch::Launcher;
use crate::outbound::{Outbound, shared_state};
use crate::state::{State, carry_common_sign_ins};
use crate::store::StateFolder;
use crate::telemetry::{Telemetry, TelemetrySettings};
use crate::upstream::{UpstreamContext, UserProcesses};

/// A shared state has yet to connect.
pub fn open_state(settings: &Settings, mode: Mode, folder: &StateFolder) -> anyhow::Result<State> {
    let is_daemon = mode == Mode::Daemon;
    // `remora lock` must work where Valkey's URL is not set, and the load has warned of that.
    if !is_daemon && matches!(settings.shared_state, Some(Err(_))) {
        return Ok(State::in_memory());
    }
    Ok(match shared_state(settings, folder)? {
        Some(shared) => shared,
        None if is_daemon => State::embedded(folder),
        None => State::in_memory(),
    })
}

/// For a gateway on stdio, whose folder may never have a daemon that would do it.
pub fn carry_sign_ins(shared: &State, folder: &StateFolder, loader: &Loader) {
    let accounts = loader.accounts();
    let has_owner = |id: &str| accounts.owner_of_sign_in(id).is_some();
    if let Err(error) = carry_common_sign_ins(shared, folder, has_owner) {
        tracing::warn!("the state folder's sign-ins are not in use until the next start: {error}");
    }
}

/// Starts telemetry, and makes what all of this process's upstreams share.
pub fn new_context(
    settings: &Settings,
    mode: Mode,
    state: &StateFolder,
    records: &State,
) -> UpstreamContext {
    let is_daemon = mode == Mode::Daemon;
    let request_log_folder = is_daemon.then_some(state);
    let capacity = Capacity::new(settings.limits.memory);
    let outbound = Outbound::within(&capacity, state, records);
    let telemetry =
        Telemetry::start(&telemetry_settings(settings, mode), request_log_folder, outbound.clone());
    UpstreamContext {
        user_processes: UserProcesses::default(),
        launcher: Launcher::new(state, is_daemon, Egress::new(&capacity, &outbound)),
        capacity,
        outbound,
        telemetry,
        catalog_folder: if mode == Mode::Command { None } else { Some(state.clone()) },
        changes: Default::default(),
        limits: ArcSwap::from_pointee(settings.limits),
        single_principal: Default::default(),
    }
}

/// Applies the part of a configuration that does not take effect through the table.
pub fn apply_settings(context: &UpstreamContext, desired: &Desired, mode: Mode) {
    let settings = &desired.settings;
    context.telemetry.reconfigure(&telemetry_settings(settings, mode));
    context.limits.store(Arc::new(settings.limits));
    context.capacity.memory.set_limit(settings.limits.memory);
    context.launcher.configure(&settings.docker);

    let serves_many_people = mode == Mode::Daemon && desired.has_users();
    context.single_principal.store(!serves_many_people, Relaxed);
}

fn telemetry_settings(settings: &Settings, mode: Mode) -> TelemetrySettings {
    let log = &settings.log;
    // At the default level, a command would bury its own output under the daemon's usual lines.
    let is_quiet = mode == Mode::Command && log.level == tracing::Level::INFO;
    TelemetrySettings {
        level: if is_quiet { tracing::Level::WARN } else { log.level },
        is_json: log.json,
        retention: log.retention,
        max_size: log.max_size,
        logs_arguments: log.arguments,
        memory: settings.limits.memory,
        otlp_endpoint: settings.telemetry.otlp_endpoint.clone(),
        sample_ratio: settings.telemetry.sample_ratio,
    }
}
