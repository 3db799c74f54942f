//! What the instances of one server have in common.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::config::{Isolation, Runtime};
use crate::launch::Job;
use crate::upstream::catalog::CatalogCache;
use crate::upstream::context::UpstreamContext;

const MAX_KEPT_LINES: usize = 50;
const MAX_KEPT_LINE_BYTES: usize = 4096;

pub struct ServerShared {
    pub job: Job,
    /// The user with whose own credential the server runs, if it runs once for each user.
    pub user: Option<Arc<str>>,
    pub context: Arc<UpstreamContext>,
    pub catalogs: CatalogCache,
    /// How often any instance has come to the end of a backoff.
    pub restarts: AtomicU64,
    /// The last lines that were logged, oldest first.
    pub stderr: Mutex<VecDeque<String>>,
    /// No process or container starts until this is cancelled, so that the upstream which this one
    /// replaces can stop first.
    pub released: CancellationToken,
}

impl ServerShared {
    pub fn new(
        job: Job,
        user: Option<Arc<str>>,
        catalogs: CatalogCache,
        context: &Arc<UpstreamContext>,
    ) -> Self {
        Self {
            job,
            user,
            context: context.clone(),
            catalogs,
            restarts: AtomicU64::new(0),
            stderr: Mutex::default(),
            released: CancellationToken::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.job.server
    }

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

    /// Whether all of the server's callers are the same user.
    pub fn has_one_user(&self) -> bool {
        self.user.is_some() || self.context.single_principal.load(Relaxed)
    }

    /// Whether callers get instances of their own.
    pub fn isolates_callers(&self) -> bool {
        match self.job.launch.isolation {
            Isolation::Shared => false,
            Isolation::User => !self.has_one_user(),
            Isolation::Session => true,
        }
    }

    /// Tells the reconciler that the server's state or catalog has changed.
    pub fn wake_reconciler(&self) {
        self.context.wake_reconciler.notify_one();
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.job.launch.http.redactor.redact(text)
    }

    /// Keeps a line from or about the server, with its secrets masked. Only operators see it.
    pub fn log(&self, line: &str) {
        let line = self.redact(line);
        let line = &line[..line.floor_char_boundary(MAX_KEPT_LINE_BYTES)];
        tracing::debug!(server = self.name(), "{line}");
        self.context.telemetry.record_stderr(&self.job.server, line);
        let mut kept = self.stderr.lock();
        if kept.len() == MAX_KEPT_LINES {
            kept.pop_front();
        }
        kept.push_back(line.into());
    }
}
