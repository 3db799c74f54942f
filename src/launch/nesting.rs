//! Noticing that a gateway has started itself as one of its servers, which would never end.
//!
//! The copy starts its own servers before anybody has spoken to it, so it learns of the gateways
//! above it from a variable.

use std::path::Path;
use std::sync::OnceLock;

use aws_lc_rs::digest::{SHA256, digest};

use crate::util::hex;

/// A digest of the top file's path for each gateway above a process, separated by colons.
const VARIABLE: &str = "REMORA_PARENTS";
const REFUSAL: &str = "this gateway would be its own upstream, because a server's `command` \
                       serves the same file; remove that server, or give it another --config";

static VALUE_FOR_SERVERS: OnceLock<String> = OnceLock::new();

/// Call it before any server is started.
pub fn set_top_file(top_file: &Path) {
    VALUE_FOR_SERVERS.get_or_init(|| match std::env::var(VARIABLE) {
        Ok(parents) => format!("{parents}:{}", digest_of(top_file)),
        Err(_) => digest_of(top_file),
    });
}

/// Fails if a gateway above this process serves the same file.
pub fn check_not_nested(top_file: &Path) -> Result<(), &'static str> {
    let own = digest_of(top_file);
    let parents = std::env::var(VARIABLE).unwrap_or_default();
    if parents.split(':').any(|parent| parent == own) { Err(REFUSAL) } else { Ok(()) }
}

pub(super) fn variable_for_servers() -> Option<(&'static str, &'static String)> {
    Some((VARIABLE, VALUE_FOR_SERVERS.get()?))
}

/// Explains the exit of a server that [`check_not_nested`] has refused.
pub(super) fn exit_hint(stderr: &[String]) -> &'static str {
    if stderr.last().is_some_and(|line| line.contains(REFUSAL)) {
        "; it is this gateway itself, which cannot be its own upstream; remove the server"
    } else {
        ""
    }
}

fn digest_of(top_file: &Path) -> String {
    let path = top_file.canonicalize().unwrap_or_else(|_| top_file.into());
    hex(&digest(&SHA256, path.as_os_str().as_encoded_bytes()).as_ref()[..8])
}
