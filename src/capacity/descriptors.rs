//! How the limit on open files is divided, so that traffic cannot take the last of them.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const MAX_DESCRIPTORS: u64 = 65_536;

/// An eighth of the limit is in neither field. It is kept for reading the files, the state folder
/// and its socket, the servers that always run, and newcomers while `inbound` is full.
#[derive(Clone, Copy)]
pub struct Descriptors {
    /// For clients' connections.
    pub inbound: usize,
    /// For what callers make Remora open: connections to servers and backends.
    pub outbound: usize,
}

impl Descriptors {
    /// Raises the limit on open files as far as allowed, and divides it.
    pub fn claim() -> Self {
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let wanted = maximum.unwrap_or(MAX_DESCRIPTORS).min(MAX_DESCRIPTORS);
        if current.is_some_and(|current| current < wanted) {
            setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).ok();
        }
        let total = getrlimit(Resource::Nofile).current.unwrap_or(wanted).min(wanted) as usize;
        Self { inbound: total / 2, outbound: total / 8 * 3 }
    }
}
