//! Makes sure that the engine has a container's image, by pulling or building it.

use std::sync::Arc;

use bollard::Docker;
use bollard::models::ImageInspect;
use tracing::Instrument;

use super::build::build_image;
use super::engine::{Engine, find_image};
use super::helper_image::prepare_helper_image;
use super::progress::ReportProgress;
use super::pull::pull_image;
use super::tracker::ContainerTracker;
use super::volumes::provided_targets;
use crate::config::{self, Image, Pull};
use crate::launch::job::{Images, Job, PreparedImage};

pub async fn prepare_images(
    engine: &Engine,
    tracker: &ContainerTracker,
    job: &Job,
    container: &config::Container,
    report: ReportProgress<'_>,
) -> Result<Images, String> {
    let docker = engine.connect().await?;
    let server = prepare_server_image(engine, &docker, tracker, job, container, report).await?;
    let mut helper = None;
    if job.launch.egress().is_some() {
        helper = Some(prepare_helper_image(engine, &docker, report).await?);
    }
    Ok(Images { server, helper })
}

/// A job keeps its image through restarts, even if the tag is moved.
async fn prepare_server_image(
    engine: &Engine,
    docker: &Docker,
    tracker: &ContainerTracker,
    job: &Job,
    container: &config::Container,
    report: ReportProgress<'_>,
) -> Result<Arc<PreparedImage>, String> {
    let _preparing = job.image.preparing.lock().await;
    let _no_removals = tracker.images.preparing.read().await;
    if let Some(known) = job.image.prepared.load_full()
        && find_image(docker, &known.id).await?.is_some()
    {
        return Ok(known);
    }
    let server = &*job.server;
    let name = match &container.image {
        Image::Named(name) => {
            if needs_pull(docker, name, container.pull).await? {
                let span = tracing::info_span!(
                    "pull",
                    remora.server = server,
                    container.image.name = name
                );
                pull_image(engine, docker, server, name, report).instrument(span).await?;
            }
            name.clone()
        }
        Image::Build { .. } | Image::Package(_) => {
            let span = tracing::info_span!("build", remora.server = server);
            build_image(engine, docker, tracker, job, container, report).instrument(span).await?
        }
    };
    let Some(ImageInspect { id: Some(id), config, .. }) = find_image(docker, &name).await? else {
        return Err(format!("the image {name} has vanished"));
    };
    let declared = config.and_then(|config| config.volumes).unwrap_or_default();
    let volume_targets = provided_targets(&declared, &container.volumes);
    let image =
        Arc::new(PreparedImage { id, volume_targets, unused: tracker.sweep_requested.clone() });
    job.image.prepared.store(Some(image.clone()));
    tracker.images.add_prepared(&job.server, &image);
    // The server's earlier images are now known not to be needed.
    tracker.sweep_requested.notify_one();
    Ok(image)
}

async fn needs_pull(docker: &Docker, name: &str, policy: Pull) -> Result<bool, String> {
    let is_present = find_image(docker, name).await?.is_some();
    match policy {
        Pull::Always => Ok(true),
        Pull::Missing => Ok(!is_present),
        Pull::Never if is_present => Ok(false),
        Pull::Never => Err(format!("the image {name} is not there, and `pull` is never")),
    }
}
