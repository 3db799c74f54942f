//! Pointing out the servers that run once for each user without their file saying so.

use crate::config::context::Load;
use crate::config::desired::{Callers, Desired, Isolation, Resolved};
use crate::config::diagnostics::{Fault, Severity};
use crate::config::format::IncludedFile;

const MEND: &str = "write `isolation: shared` if they should share it or it cannot run twice, and \
                    otherwise `isolation: user`";

/// Only its author knows whether a server locks a file or takes a port.
pub fn check(load: &mut Load, desired: &Desired, files: &[IncludedFile]) {
    // A daemon would show the note as a warning, for as long as it runs.
    if !load.is_offline() {
        return;
    }
    for entry in files.iter().flat_map(IncludedFile::servers) {
        let Some(server) = desired.server(&entry.name) else { continue };
        let Some(Resolved::Shared(launch)) = server.launch() else { continue };
        if entry.isolation.is_none()
            && launch.speaks_stdio()
            && launch.isolation == Isolation::User
            && desired.callers_of(&server.name) == Callers::Several
        {
            let message = format!("server `{}` runs once for each user", server.name);
            load.add(Fault::new(Severity::Note, entry.name.span, message).help(MEND));
        }
    }
}
