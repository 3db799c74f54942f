//! Watching and stopping a server, whether it is a process or a container.

use std::sync::Arc;

use super::docker::{RunningContainer, capability_hint};
use super::folders::Folder;
use super::nesting;
use super::process::ProcessGroup;

pub struct ServerHandle {
    running: Running,
    /// They count as in use for as long as this lives.
    _folders: Vec<Arc<Folder>>,
}

pub(super) enum Running {
    Process(Box<ProcessGroup>),
    Container(Box<RunningContainer>),
}

impl ServerHandle {
    pub(super) fn new(running: Running, folders: Vec<Arc<Folder>>) -> Self {
        Self { running, _folders: folders }
    }

    /// Waits until the server has ended, and returns how it did.
    pub async fn exited(&mut self) -> String {
        match &mut self.running {
            Running::Process(group) => group.exited().await,
            Running::Container(container) => container.exited().await,
        }
    }

    /// Advice to append to what [`ServerHandle::exited`] returned, given the server's last lines of
    /// stderr. It is empty if there is none.
    pub fn exit_hint(&self, stderr: &[String]) -> &'static str {
        match self.running {
            Running::Process(_) => nesting::exit_hint(stderr),
            Running::Container(_) => capability_hint(stderr),
        }
    }

    pub async fn stop(self) {
        match self.running {
            Running::Process(group) => group.stop().await,
            Running::Container(container) => container.stop().await,
        }
    }
}
