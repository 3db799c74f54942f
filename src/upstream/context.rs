//! What all upstreams of one process share.

use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;

use super::changes::Changes;
use super::processes::UserProcesses;
use crate::capacity::Capacity;
use crate::config::Limits;
use crate::launch::Launcher;
use crate::outbound::Outbound;
use crate::store::StateFolder;
use crate::telemetry::Telemetry;

/// The services that upstreams use, and the settings that change without restarting them.
pub struct UpstreamContext {
    pub capacity: Capacity,
    pub user_processes: UserProcesses,
    pub launcher: Launcher,
    pub outbound: Outbound,
    pub telemetry: Telemetry,
    /// Where catalogs are saved between runs. `None` keeps them in memory only.
    pub catalog_folder: Option<StateFolder>,
    pub changes: Changes,
    pub limits: ArcSwap<Limits>,
    /// Every caller is the same person, so no server needs isolating by user.
    pub single_principal: AtomicBool,
}

#[cfg(test)]
impl UpstreamContext {
    /// Its timeouts are a minute, and it allows two instances of a server.
    pub fn for_tests(folder: &StateFolder) -> std::sync::Arc<Self> {
        let minute = std::time::Duration::from_secs(60);
        let (capacity, outbound) = (Capacity::new(64 << 20), Outbound::new(folder));
        let egress = crate::egress::Egress::new(&capacity, &outbound);
        std::sync::Arc::new(Self {
            capacity,
            user_processes: UserProcesses::default(),
            launcher: Launcher::new(folder, false, egress),
            outbound,
            telemetry: Telemetry::for_tests(folder),
            catalog_folder: None,
            changes: Changes::default(),
            limits: ArcSwap::from_pointee(Limits {
                request_size: 1 << 20,
                message_size: 1 << 20,
                result_size: Default::default(),
                memory: 64 << 20,
                call_timeout: minute,
                declared_timeout: minute,
                drain_timeout: minute,
                instances_per_server: 2,
            }),
            single_principal: false.into(),
        })
    }
}
