//! Removing the images that this instance has built and no longer needs.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::ImageSummary;
use bollard::query_parameters::ListImagesOptions;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::engine::remove_image;
use super::owner::{IMAGE_COPY_LABEL, IMAGE_SERVER_LABEL, Owner, is_running_copy};
use crate::config::{Desired, Image, Server};
use crate::launch::job::PreparedImage;
use crate::store::StateFolder;

pub const BUILD_REPOSITORY: &str = "remora-build/";

#[derive(Default)]
pub struct BuiltImages {
    /// Read while an image is prepared, so that none is removed between its build and its use.
    pub preparing: RwLock<()>,
    /// By server. Each lives as long as an upstream has it, even one that is asleep.
    prepared: Mutex<Vec<(Arc<str>, Weak<PreparedImage>)>>,
    /// The tags of images that serve this process alone.
    temporary: Mutex<Vec<String>>,
    /// The servers that may need a built image. `None` while that is not known for certain.
    building_servers: Mutex<Option<HashSet<String>>>,
}

impl BuiltImages {
    pub fn set_desired(&self, desired: &Desired) {
        let names = desired.declared_server_names();
        let may_build = |name: &String| desired.server(name).is_none_or(may_need_build);
        *self.building_servers.lock() =
            names.map(|names| names.into_iter().filter(may_build).collect());
    }

    pub fn add_prepared(&self, server: &Arc<str>, image: &Arc<PreparedImage>) {
        let mut prepared = self.prepared.lock();
        prepared.retain(|(_, image)| image.strong_count() > 0);
        prepared.push((server.clone(), Arc::downgrade(image)));
    }

    pub fn add_temporary(&self, tag: &str) {
        self.temporary.lock().push(tag.into());
    }

    pub async fn remove_temporary(&self, docker: &Docker) {
        let tags = std::mem::take(&mut *self.temporary.lock());
        for tag in tags {
            remove_image(docker, &tag).await.ok();
        }
    }

    /// The engine refuses to remove one that a container uses, and the next sweep tries again.
    pub async fn remove_unneeded(
        &self,
        docker: &Docker,
        process: &Owner,
        state: &StateFolder,
    ) -> Result<(), Error> {
        let Ok(_no_builds) = self.preparing.try_write() else { return Ok(()) };
        let options =
            ListImagesOptions { filters: Some(process.image_filter()), ..Default::default() };
        for image in docker.list_images(Some(options)).await? {
            let Some(server) = image.labels.get(IMAGE_SERVER_LABEL) else { continue };
            // A command or a copy on stdio may be about to run what it has built.
            let is_anothers = image.labels.get(IMAGE_COPY_LABEL).is_some_and(|copy| {
                Some(copy.as_str()) != process.copy_name() && is_running_copy(state, copy)
            });
            if is_anothers || self.may_need(server, &image.id) {
                continue;
            }
            for name in own_names(&image) {
                if remove_image(docker, name).await.is_ok() {
                    tracing::info!(
                        server,
                        image = name,
                        "removed an image that is no longer needed"
                    );
                }
            }
        }
        Ok(())
    }

    /// Until a server has prepared an image, any of its earlier ones may be the one that it wants.
    fn may_need(&self, server: &str, id: &str) -> bool {
        let prepared = self.prepared.lock();
        let in_use: Vec<_> = prepared
            .iter()
            .filter_map(|(server, image)| Some((server, image.upgrade()?)))
            .collect();
        let Some(building) = &*self.building_servers.lock() else { return true };
        let has_prepared = in_use.iter().any(|(name, _)| ***name == *server);
        in_use.iter().any(|(_, image)| image.id == id)
            || (building.contains(server) && !has_prepared)
    }
}

/// A server that is switched off has no settings to go by.
fn may_need_build(server: &Server) -> bool {
    let Some(launch) = server.launch() else { return false };
    launch.any_copy().is_none_or(|launch| {
        launch.container().is_some_and(|container| !matches!(container.image, Image::Named(_)))
    })
}

/// A name that somebody else has given the image stays, and keeps it.
fn own_names(image: &ImageSummary) -> Vec<&String> {
    let tags: Vec<_> = image.repo_tags.iter().filter(|tag| !tag.starts_with("<none>")).collect();
    if tags.is_empty() {
        return vec![&image.id];
    }
    tags.into_iter().filter(|tag| tag.contains(BUILD_REPOSITORY)).collect()
}
