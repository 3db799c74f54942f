//! [`State`]: which form a process's state has, and what holds for all of it.

use std::any::Any;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use super::record::Record;
use super::records::{Form, Records};
use super::valkey::{Endpoint, Mirror, Witness, is_unavailable, unavailable};
use crate::secret::{MasterKey, Sealer};
use crate::store::StateFolder;

/// For how long a replica trusts its copy without word from Valkey.
const MAX_AGE: Duration = Duration::from_secs(1);

/// Clones share it.
#[derive(Clone)]
pub struct State(Arc<Inner>);

struct Inner {
    form: Form,
    /// The `Records` of each kind that has been opened.
    kinds: Mutex<HashMap<&'static str, Box<dyn Any + Send>>>,
    /// When an embedded state took the place of a shared one.
    left: Option<Timestamp>,
    /// The replica's accounts may differ from the fleet's, or its folder has yet to be carried over.
    is_joining: AtomicBool,
}

/// The field names are part of the API.
#[derive(Serialize)]
pub struct SharedStatus {
    pub address: String,
    /// `up` or `down`.
    pub state: &'static str,
    pub error: Option<String>,
    /// The requests and connections that have failed since the start.
    pub failures: u64,
    /// When Valkey was last found to have lost data.
    pub lost_at: Option<Timestamp>,
}

impl State {
    fn new(form: Form, left: Option<Timestamp>) -> Self {
        Self(Arc::new(Inner { form, kinds: Mutex::default(), left, is_joining: false.into() }))
    }

    /// For a process whose records end with it.
    pub fn in_memory() -> Self {
        Self::new(Form::Memory, None)
    }

    /// For a daemon that keeps its records in its folder.
    pub fn embedded(folder: &StateFolder) -> Self {
        let mut witness = Witness::read(folder);
        if witness.is_member() {
            // The marks and the sign-outs have stayed in Valkey.
            witness.is_carried_over = false;
            witness.left = Some(Timestamp::now());
            witness.write(folder).ok();
        }
        Self::new(Form::Folder(folder.clone()), witness.left)
    }

    /// For reading what a replica's folder still holds.
    pub(super) fn in_folder(folder: &StateFolder) -> Self {
        Self::new(Form::Folder(folder.clone()), None)
    }

    /// Nothing is sent before [`Self::connect`].
    pub fn shared(folder: &StateFolder, endpoint: Endpoint, prefix: &str) -> anyhow::Result<Self> {
        let sealer = Sealer::new(&MasterKey::open(folder)?)?;
        let mirror = Mirror::new(endpoint, prefix, sealer, Witness::read(folder))?;
        Ok(Self::new(Form::Valkey(mirror), None))
    }

    /// Blocks for the first attempt, and makes further ones by itself.
    pub fn connect(&self) {
        if let Some(mirror) = self.mirror() {
            mirror.start();
        }
    }

    /// Takes a new address, password or certificate.
    pub fn move_to(&self, endpoint: Endpoint) {
        if let Some(mirror) = self.mirror().cloned() {
            mirror.runtime.clone().spawn(async move { mirror.link.move_to(endpoint).await });
        }
    }

    pub(super) fn mirror(&self) -> Option<&Arc<Mirror>> {
        match &self.0.form {
            Form::Valkey(mirror) => Some(mirror),
            Form::Memory | Form::Folder(_) => None,
        }
    }

    pub fn is_shared(&self) -> bool {
        self.mirror().is_some()
    }

    /// Blocks the first time, while the embedded form reads the kind's files.
    pub fn records<T: Record>(&self) -> Records<T> {
        let mut kinds = self.0.kinds.lock();
        if let Some(open) = kinds.get(T::KIND).and_then(|it| it.downcast_ref::<Records<T>>()) {
            return open.clone();
        }
        let records = Records::open(&self.0.form);
        kinds.insert(T::KIND, Box::new(records.clone()));
        records
    }

    /// Returns once memory has every change that any replica made before the call. In the shared form
    /// that takes a round trip.
    pub async fn catch_up(&self) -> io::Result<()> {
        let Some(mirror) = self.mirror() else { return Ok(()) };
        mirror.catch_up().await?;
        if self.0.is_joining.load(SeqCst) {
            return Err(unavailable("this replica is still joining the others"));
        }
        Ok(())
    }

    /// Whether memory lacks no change that is older than a second.
    pub fn is_recent(&self) -> bool {
        let Some(mirror) = self.mirror() else { return true };
        mirror.heard_at().is_some_and(|heard| heard.elapsed() < MAX_AGE)
            && !self.0.is_joining.load(SeqCst)
    }

    pub(super) fn set_joining(&self, is_joining: bool) {
        self.0.is_joining.store(is_joining, SeqCst);
    }

    /// When records were last found to be lost. Whatever they forbade may have come before that.
    pub fn lost_at(&self) -> Option<Timestamp> {
        self.mirror().map_or(self.0.left, |mirror| mirror.lost_at())
    }

    /// Blocks until a change is done, for code that cannot await.
    pub fn wait_for<T: Send>(
        &self,
        change: impl Future<Output = io::Result<T>> + Send,
    ) -> io::Result<T> {
        let mirror = self.mirror().ok_or(io::ErrorKind::Unsupported)?;
        mirror.runtime.wait_for(change)
    }

    /// Lets other replicas read a result that was cut.
    pub async fn share_result(
        &self,
        account: &str,
        handle: &str,
        contents: Vec<u8>,
        lifetime: Duration,
    ) -> io::Result<()> {
        let Some(mirror) = self.mirror() else { return Ok(()) };
        mirror.keep_result(account, handle, contents, lifetime).await
    }

    /// A result that another replica has shared.
    pub async fn fetch_result(&self, account: &str, handle: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(mirror) = self.mirror() else { return Ok(None) };
        mirror.fetch_result(account, handle).await
    }

    /// `None` for the embedded form.
    pub fn status(&self) -> Option<SharedStatus> {
        let link = &self.mirror()?.link;
        let is_joining = self.0.is_joining.load(SeqCst);
        let error = link.error().or_else(|| is_joining.then(|| "this replica is joining".into()));
        Some(SharedStatus {
            address: link.address(),
            state: if error.is_none() { "up" } else { "down" },
            error,
            failures: link.failures(),
            lost_at: self.lost_at(),
        })
    }
}

/// Logs why `what` could not be stored or looked up. Returns what any caller may be told, which
/// completes "the gateway".
pub fn explain_failure(what: &str, error: &io::Error) -> &'static str {
    if is_unavailable(error) {
        // The outage itself has been logged.
        tracing::debug!("{what} failed: {error}");
        "cannot reach its shared state (Valkey); try again shortly"
    } else {
        tracing::warn!("cannot write {what} to the state folder: {error}");
        "cannot write to its state folder"
    }
}
