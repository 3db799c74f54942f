//! Starting, watching and stopping a server's process or container.
//!
//! The [`Launcher`] starts a [`Job`], through `process` or `docker`. It returns the [`Endpoint`] at
//! which the server speaks MCP, and a [`ServerHandle`] by which it is watched and stopped.

mod docker;
mod endpoint;
mod folders;
mod handle;
mod inherited;
mod job;
mod launcher;
mod nesting;
#[cfg(target_os = "linux")]
mod privacy;
mod process;

pub use docker::{VolumeOwner, check_engine, get_base_image};
pub use endpoint::{Endpoint, ServerInput, ServerOutput};
pub use handle::ServerHandle;
pub use job::Job;
pub use launcher::Launcher;
pub use nesting::{check_not_nested, set_top_file};
#[cfg(target_os = "linux")]
pub use privacy::hide_from_children;
