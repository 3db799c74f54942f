//! What the instances of one server have in common.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::audience::Audience;
use super::log_limit::LogLimit;
use crate::capacity::Holder;
use crate::config::{Isolation, Runtime};
use crate::launch::Job;
use crate::protocol::CallError;
use crate::secret::Hider;
use crate::store::CatalogFile;
use crate::telemetry::RecentSecrets;
use crate::upstream::catalog::{Catalog, CatalogCache};
use crate::upstream::context::UpstreamContext;
use crate::util::hex;

const MAX_KEPT_LINES: usize = 50;
const MAX_KEPT_LINE_BYTES: usize = 4096;

pub struct ServerShared {
    pub job: Job,
    /// The user with whose own credential the server runs, if it runs once for each user.
    pub user: Option<Arc<str>>,
    pub audience: watch::Sender<Audience>,
    /// It speaks stdio, and each user is to have a process of their own.
    pub has_process_per_user: bool,
    pub context: Arc<UpstreamContext>,
    pub catalogs: CatalogCache,
    pub hider: Hider,
    /// How often any instance has come to the end of a backoff.
    pub restarts: AtomicU64,
    /// A subscription has found no room, and is to be renewed when the tenants change.
    pub has_waiting_subscription: AtomicBool,
    /// An instance has listed a tool that belongs to an MCP App.
    pub has_app: AtomicBool,
    /// Why a tenant's process last failed.
    /// With the line of its stderr that says why, if it exited.
    pub last_tenant_error: Mutex<Option<(String, Option<String>)>>,
    /// The last lines that were logged, oldest first.
    pub stderr: Mutex<VecDeque<String>>,
    log_limit: Mutex<LogLimit>,
    /// Arguments that are masked in those lines.
    pub secret_arguments: RecentSecrets,
    /// No process or container starts until this is cancelled, so that the upstream which this one
    /// replaces can stop first.
    pub released: CancellationToken,
}

impl ServerShared {
    /// `inherited` is the catalog of the upstream that this one replaces.
    pub fn new(
        job: Job,
        user: Option<Arc<str>>,
        audience: Audience,
        inherited: Option<Arc<Catalog>>,
        context: &Arc<UpstreamContext>,
    ) -> Self {
        let isolates_users =
            job.launch.speaks_stdio() && job.launch.isolation == Isolation::User && user.is_none();
        let has_process_per_user = isolates_users && audience != Audience::Operator;
        let hider = context.outbound.mcp_hider(&job.launch);
        let mut file = catalog_file(&job, user.as_deref(), context);
        if isolates_users && let Some(file) = &mut file {
            file.account_id = audience.sole_owner().map(|owner| owner.catalog_account_id());
        }
        let isolates_sessions = job.launch.isolation == Isolation::Session;
        Self {
            job,
            user,
            audience: watch::Sender::new(audience),
            has_process_per_user,
            context: context.clone(),
            catalogs: CatalogCache::new(file, inherited, isolates_sessions, &hider),
            hider,
            restarts: AtomicU64::new(0),
            has_waiting_subscription: AtomicBool::new(false),
            has_app: AtomicBool::new(false),
            last_tenant_error: Mutex::default(),
            stderr: Mutex::default(),
            log_limit: Mutex::new(LogLimit::new()),
            secret_arguments: RecentSecrets::default(),
            released: CancellationToken::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.job.server
    }

    pub fn speaks_stdio(&self) -> bool {
        self.job.launch.speaks_stdio()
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
            Isolation::User if self.speaks_stdio() => self.has_process_per_user,
            Isolation::User => !self.has_one_user(),
            Isolation::Session => true,
        }
    }

    /// Moves the task off the async workers, if the server's catalogs or the new one are large.
    pub async fn before_catalog_change(&self, new_size: usize) {
        let share = self.context.capacity.memory.share(Holder::Server(self.job.server.clone()));
        share.before_work(self.catalogs.work_of_change(new_size)).await;
    }

    /// The error with the server's name, and without its secrets.
    pub fn for_caller(&self, error: CallError) -> CallError {
        let message = format!("server `{}`: {}", self.name(), self.redact(&error.message));
        CallError { message, ..error }
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.hider.mask_text(self.job.launch.http.redactor.redact(text))
    }

    /// The start of a line, without the server's secrets and its callers'.
    pub fn mask_line(&self, line: &str) -> String {
        self.secret_arguments.mask(&self.redact(line), MAX_KEPT_LINE_BYTES)
    }

    /// Whether a line from the server may be logged, or is part of a flood.
    pub fn admit_line(&self, length: usize) -> bool {
        let Some(skipped) = self.log_limit.lock().admit(length) else { return false };
        if skipped > 0 {
            self.log(&format!("skipped {skipped} lines, because it writes too many"));
        }
        true
    }

    /// Keeps a line from or about the server, with its secrets masked. Only operators see it.
    pub fn log(&self, line: &str) {
        let line = self.mask_line(line);
        tracing::debug!(server = self.name(), "{line}");
        self.context.telemetry.record_stderr(&self.job.server, &line);
        let mut kept = self.stderr.lock();
        if kept.len() == MAX_KEPT_LINES {
            kept.pop_front();
        }
        kept.push_back(line);
    }
}

fn catalog_file(job: &Job, user: Option<&str>, context: &UpstreamContext) -> Option<CatalogFile> {
    let folder = context.catalog_folder.as_ref()?;
    let id = match user {
        Some(user) => CatalogFile::personal_id(&job.server, &job.account.id(user)),
        None => job.server.to_string(),
    };
    let mut file = CatalogFile::new(folder, &id, hex(&job.launch.fingerprint()));
    // What a shared process listed, every user has been shown.
    file.equivalent_fingerprint = Some(hex(&job.launch.fingerprint_if_shared()));
    Some(file)
}
