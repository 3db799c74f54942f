//! Keeps the processes that Remora starts from reading its variables and memory through `/proc`.

use std::io;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{
    CapabilitySet, capabilities, remove_capability_from_bounding_set, set_capabilities,
};

/// The first opens all of a process that is not dumpable. On recent kernels either of the others is
/// enough for its `environ`.
const INSPECTING_CAPABILITIES: [CapabilitySet; 3] =
    [CapabilitySet::SYS_PTRACE, CapabilitySet::PERFMON, CapabilitySet::SYS_ADMIN];

/// Call it before any thread is started: capabilities belong to a thread, and only new ones inherit.
pub fn hide_from_children() -> io::Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    // A child gets the ambient capabilities, which shrink with the inheritable ones.
    let mut own = capabilities(None)?;
    let inspecting = CapabilitySet::from_iter(INSPECTING_CAPABILITIES);
    if own.inheritable.intersects(inspecting) {
        own.inheritable.remove(inspecting);
        set_capabilities(None, own)?;
    }
    // A child of root gets the whole bounding set too.
    if rustix::process::geteuid().is_root() {
        for capability in own.permitted.intersection(inspecting) {
            remove_capability_from_bounding_set(capability)?;
        }
    }
    Ok(())
}
