//! Servers in containers.
//!
//! `image` pulls or builds what a job needs, `start` creates or adopts its container, and
//! `container` watches and stops that. `tracker` removes the containers that a crash or an
//! interrupted start leaves behind, which it finds by the labels in `owner`. `volumes` keeps a
//! container's data for the next one, and `built_images` removes what no server needs. A server with
//! `egress` also gets a `helper`.

mod archive;
mod availability;
mod build;
mod built_images;
mod container;
mod create;
mod digest;
mod dockerignore;
mod engine;
mod helper;
mod helper_image;
mod host_path;
mod image;
mod inspect;
mod logins;
mod network;
mod own_container;
mod owner;
mod package;
mod package_versions;
mod progress;
mod pull;
mod spec;
mod start;
mod tracker;
mod volumes;

pub use availability::{check_engine, get_base_image};
pub use container::{RunningContainer, capability_hint};
pub use digest::image_digest;
pub use engine::Engine;
pub use image::prepare_images;
pub use package_versions::package_versions;
pub use progress::ReportProgress;
pub use start::start;
pub use tracker::ContainerTracker;
pub use volumes::VolumeOwner;
