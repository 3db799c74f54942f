//! Makes sure that the engine has a container's image, by pulling or building it.

use bollard::Docker;
use tracing::Instrument;

use super::build::build_image;
use super::engine::{Engine, find_image_id};
use super::progress::ReportProgress;
use super::pull::pull_image;
use crate::config::{self, Image, Pull};
use crate::launch::job::Job;

/// Returns the image's id. A job keeps its image through restarts, even if the tag is moved.
pub async fn prepare_image(
    engine: &Engine,
    job: &Job,
    container: &config::Container,
    report: ReportProgress<'_>,
) -> Result<String, String> {
    let mut known_id = job.image_id.lock().await;
    let docker = engine.connect().await?;
    if let Some(known_id) = known_id.as_deref()
        && let Some(id) = find_image_id(&docker, known_id).await?
    {
        return Ok(id);
    }
    let server = &*job.server;
    let name = match &container.image {
        Image::Named(name) => {
            if needs_pull(&docker, name, container.pull).await? {
                let span = tracing::info_span!(
                    "pull",
                    remora.server = server,
                    container.image.name = name
                );
                pull_image(engine, &docker, server, name, report).instrument(span).await?;
            }
            name.clone()
        }
        Image::Build { .. } | Image::Package { .. } => {
            let span = tracing::info_span!("build", remora.server = server);
            build_image(engine, &docker, job, container, report).instrument(span).await?
        }
    };
    let Some(id) = find_image_id(&docker, &name).await? else {
        return Err(format!("the image {name} has vanished"));
    };
    *known_id = Some(id.clone());
    Ok(id)
}

async fn needs_pull(docker: &Docker, name: &str, policy: Pull) -> Result<bool, String> {
    let is_present = find_image_id(docker, name).await?.is_some();
    match policy {
        Pull::Always => Ok(true),
        Pull::Missing => Ok(!is_present),
        Pull::Never if is_present => Ok(false),
        Pull::Never => Err(format!("the image {name} is not there, and `pull` is never")),
    }
}
