//! The instances of a server: each is one process, container or HTTP session.
//!
//! Every server has a *primary* instance, which fetches the shared catalog and owns the container
//! of an HTTP server. Callers who must not share it get a *tenant* instance of their own.
//!
//! If only one user can call a server on stdio, their tenant *stands in* as the primary, so that one
//! process is enough. It goes on as a plain tenant when somebody else comes.
//!
//! Callers take a lease from the `pool`, and wait on the instance's `status`. Each instance has a
//! `supervisor` task, which asks the `lifecycle` what to do next and has the `runner` do it.

mod audience;
mod connector;
mod events;
mod handle;
mod idle;
mod launched;
mod lease;
mod lifecycle;
mod log_limit;
mod owner;
mod pool;
mod refresh;
mod runner;
mod shared;
mod staleness;
mod status;
mod subscription;
mod supervisor;
mod task;
mod tenants;
mod twin;

pub use audience::Audience;
pub use handle::{Instance, Purpose};
pub use owner::Owner;
pub use pool::InstancePool;
pub use shared::ServerShared;
pub use status::Phase;
pub use subscription::Subscription;
pub use task::UpstreamTask;
