//! The tasks that a gateway cannot do without. If one panics, the gateway stops and says so.

use std::sync::{Arc, OnceLock};

use anyhow::bail;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// Clones share everything.
#[derive(Clone)]
pub struct VitalTasks {
    close_gateway: CancellationToken,
    first_failure: Arc<OnceLock<&'static str>>,
}

impl VitalTasks {
    pub fn new(close_gateway: CancellationToken) -> Self {
        Self { close_gateway, first_failure: Arc::default() }
    }

    /// The handle that is returned ends when the task has, however it did.
    pub fn watch(&self, name: &'static str, task: JoinHandle<()>) -> JoinHandle<()> {
        let tasks = self.clone();
        tokio::spawn(async move {
            if task.await.is_err_and(|error| error.is_panic()) {
                tasks.report_panic(name);
            }
        })
    }

    pub fn report_panic(&self, name: &'static str) {
        tracing::error!("stopping, because {name} panicked");
        self.first_failure.set(name).ok();
        self.close_gateway.cancel();
    }

    pub fn check(&self) -> anyhow::Result<()> {
        if let Some(name) = self.first_failure.get() {
            bail!(
                "{name} panicked, which is a bug in Remora; please report it with the lines above"
            );
        }
        Ok(())
    }
}
