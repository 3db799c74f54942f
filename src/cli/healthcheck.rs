//! `remora healthcheck`: succeeds if the daemon answers, for a container's health check.

use std::process::ExitCode;

use super::daemon::{DaemonAddress, DaemonClient};
use super::terminal::print;
use super::{Paths, block_on};

pub fn run(address: DaemonAddress, paths: &Paths) -> anyhow::Result<ExitCode> {
    // `/readyz` needs no key, but the state folder's socket serves only the admin routes.
    let path = if address.url.is_some() { "/readyz" } else { "/api/status" };
    block_on(DaemonClient::new(&address, paths).get(path))?;
    print("ok\n")?;
    Ok(ExitCode::SUCCESS)
}
