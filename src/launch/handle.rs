//! Watching and stopping a server, whether it is a process or a container.

use super::docker::{RunningContainer, capability_hint};
use super::nesting;
use super::process::ProcessGroup;

pub enum ServerHandle {
    Process(Box<ProcessGroup>),
    Container(Box<RunningContainer>),
}

impl ServerHandle {
    /// Waits until the server has ended, and returns how it did.
    pub async fn exited(&mut self) -> String {
        match self {
            Self::Process(group) => group.exited().await,
            Self::Container(container) => container.exited().await,
        }
    }

    /// Advice to append to what [`ServerHandle::exited`] returned, given the server's last lines of
    /// stderr. It is empty if there is none.
    pub fn exit_hint(&self, stderr: &[String]) -> &'static str {
        match self {
            Self::Process(_) => nesting::exit_hint(stderr),
            Self::Container(_) => capability_hint(stderr),
        }
    }

    pub async fn stop(self) {
        match self {
            Self::Process(group) => group.stop().await,
            Self::Container(container) => container.stop().await,
        }
    }
}
