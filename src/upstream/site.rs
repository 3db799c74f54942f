//! What the instances of one server have in common.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Context;
use super::discovery::Discovery;
use super::instance::{Instance, Tenant};
use crate::config::{Isolation, Runtime};
use crate::launch::{Job, Reader};
use crate::protocol::{Abilities, Frame};
use crate::util::LineReader;

const KEPT_LINES: usize = 50;
const MAX_LINE: usize = 4096;
/// A line is read well past what is kept of it, so that a secret is masked before it is cut.
const MAX_READ_LINE: usize = 1 << 20;

pub struct Site {
    pub job: Job,
    /// The user whose own credential it runs with.
    pub owner: Option<Arc<str>>,
    pub context: Arc<Context>,
    pub discovery: Discovery,
    /// Every instance but the first.
    pub tenants: Mutex<HashMap<Tenant, Arc<Instance>>>,
    pub restarts: AtomicU64,
    pub stderr: Mutex<VecDeque<String>>,
    /// Nothing starts before this fires.
    pub released: CancellationToken,
    pub supervisors: TaskTracker,
}

impl Site {
    pub fn speaks_stdio(&self) -> bool {
        match &self.job.launch.runtime {
            Runtime::Process(_) => true,
            Runtime::Container(container) => container.http.is_none(),
            Runtime::Remote { .. } => false,
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.job.launch.runtime, Runtime::Remote { .. })
    }

    pub fn has_one_user(&self) -> bool {
        self.owner.is_some() || self.context.single_principal.load(Relaxed)
    }

    /// Whether callers get instances of their own.
    pub fn isolates(&self) -> bool {
        match self.job.launch.isolation {
            Isolation::Shared => false,
            Isolation::User => !self.has_one_user(),
            Isolation::Session => true,
        }
    }

    /// Those of a client's abilities that the server is told about.
    pub fn forwarded(&self, abilities: Abilities) -> Abilities {
        if self.job.launch.forward_roots { abilities } else { abilities.without(Abilities::ROOTS) }
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.job.launch.http.redactor.redact(text)
    }

    /// Keeps a line that the server wrote, for operators alone.
    pub fn log(&self, line: &str) {
        let line = self.redact(line);
        let line = &line[..line.floor_char_boundary(MAX_LINE)];
        tracing::debug!(server = &*self.job.server, "{line}");
        self.context.telemetry.stderr(&self.job.server, line);
        let mut kept = self.stderr.lock();
        if kept.len() == KEPT_LINES {
            kept.pop_front();
        }
        kept.push_back(line.into());
    }

    pub async fn read_stderr(self: Arc<Self>, stderr: Reader) {
        let mut lines = LineReader::new(stderr);
        while let Some(frame) = lines.next(|| MAX_READ_LINE).await {
            match frame {
                Frame::Whole(line) if line.trim_ascii().is_empty() => {}
                Frame::Whole(line) => self.log(&String::from_utf8_lossy(line.trim_ascii_end())),
                Frame::TooLong(_) => self.log("skipped a line of over 1 MiB"),
            }
        }
    }
}
