//! Finding out whether a server could run in a container, before there is an entry for it.

use super::engine::{Engine, find_image};
use super::package::default_base;
use super::progress::ReportProgress;
use super::pull::pull_image;
use crate::config::{DockerSettings, Registry};

pub async fn check_engine(settings: &DockerSettings) -> Result<(), String> {
    configured(settings).connect().await.map(drop)
}

/// Pulls the image that the registry's packages are installed on, unless the engine has it.
pub async fn get_base_image(
    settings: &DockerSettings,
    registry: Registry,
    server: &str,
    report: ReportProgress<'_>,
) -> Result<(), String> {
    let engine = configured(settings);
    let docker = engine.connect().await?;
    let image = default_base(registry);
    if find_image(&docker, image).await?.is_none() {
        pull_image(&engine, &docker, server, image, report).await?;
    }
    Ok(())
}

fn configured(settings: &DockerSettings) -> Engine {
    let engine = Engine::default();
    engine.configure(settings);
    engine
}
