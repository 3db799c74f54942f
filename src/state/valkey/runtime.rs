//! The thread on which Valkey is spoken to.
//!
//! It is apart from the workers, so that a busy gateway does not take Valkey for slow, and so that
//! code which blocks can wait for an answer on a machine with one core.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

#[derive(Clone)]
pub struct Runtime(Handle);

impl Runtime {
    /// It runs until the process ends.
    pub(super) fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name("shared-state".into());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Self(handle))
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.0.spawn(work)
    }

    /// Blocks until `work` is done. Unlike tokio's `block_on`, it may be called inside a runtime.
    pub fn wait_for<T: Send>(&self, work: impl Future<Output = T> + Send) -> T {
        let outcome = std::thread::scope(|scope| scope.spawn(|| self.0.block_on(work)).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
