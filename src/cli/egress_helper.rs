//! `remora egress-helper`, which only Remora itself starts, in a container.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
pub fn run() -> anyhow::Result<ExitCode> {
    // One thread, since there is a helper for each container.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(crate::egress::helper::run())?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(not(target_os = "linux"))]
pub fn run() -> anyhow::Result<ExitCode> {
    anyhow::bail!("an egress helper runs only on Linux")
}
