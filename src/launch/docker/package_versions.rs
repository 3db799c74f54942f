//! Asking a package's image which versions were installed in it, for the lockfile.

use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::container::LogOutput;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::create::{attach, create, failed_to};
use super::engine::{Engine, remove_container};
use super::owner::random_name;
use super::package::list_versions_command;
use super::spec::one_off_body;
use super::tracker::ContainerTracker;
use crate::config::{PackageVersions, Registry};
use crate::launch::job::Job;
use crate::protocol::clip;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: usize = 4 << 20;

pub async fn package_versions(
    engine: &Engine,
    tracker: &Arc<ContainerTracker>,
    job: &Job,
    registry: Registry,
) -> Result<PackageVersions, String> {
    let image = job.image.prepared.load_full().ok_or("its image has not been built")?;
    let docker = engine.connect().await?;
    let claim = tracker.claim_name(format!("remora-{}-{}", job.server, random_name()));
    let labels = tracker.owner().container_labels(job);
    create(&docker, &claim.name, one_off_body(&image.id, list_versions_command(registry), labels))
        .await?;
    let listed = timeout(TIMEOUT, run(&docker, &claim.name)).await;
    remove_container(&docker, &claim.name).await.ok();
    let listed = listed.unwrap_or_else(|_| Err(format!("it took over {TIMEOUT:?}")));
    listed.map_err(|cause| format!("cannot list the versions in its image: {cause}"))
}

async fn run(docker: &Docker, name: &str) -> Result<PackageVersions, String> {
    let mut output = attach(docker, name, false).await?.output;
    docker.start_container(name, None).await.map_err(failed_to("start"))?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    while let Some(Ok(frame)) = output.next().await
        && stdout.len() + stderr.len() < MAX_OUTPUT_BYTES
    {
        let kept =
            if matches!(frame, LogOutput::StdErr { .. }) { &mut stderr } else { &mut stdout };
        kept.extend_from_slice(frame.as_ref());
    }
    serde_json::from_slice(&stdout).map_err(|error| {
        let stderr = String::from_utf8_lossy(&stderr);
        stderr.lines().last().map_or_else(|| error.to_string(), |line| clip(line).into())
    })
}
