//! What the control loop knows that the table does not.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::drift::Drift;
use super::unmatched::Unmatched;
use crate::backend::OpenApiTools;
use crate::config::{Faults, Inputs};
use crate::upstream::Upstream;

/// Written by the loop alone, and read for the status and the admin API.
pub struct LoopState {
    /// What the live configuration was loaded from.
    pub last_good: Arc<Inputs>,
    /// Why the files on disk were rejected, if they were.
    pub faults: Option<Faults>,
    /// The same faults as text, a line for each.
    pub config_error: Option<String>,
    /// Warnings about the live configuration.
    pub warnings: Vec<String>,
    /// Warnings that come and go while it is live, such as of a file that is being waited for.
    pub passing_warnings: Vec<String>,
    /// The files name another transport, listen address or shared state than at the start.
    pub restart_needed: bool,
    /// By server name: the replacement that is starting while the old upstream still serves.
    pub successors: BTreeMap<Arc<str>, Arc<Upstream>>,
    /// By server name: what each OpenAPI document has yielded, before the pins were enforced.
    pub apis: BTreeMap<String, OpenApiTools>,
    /// By server name, for the servers that differ from the lockfile.
    pub drift: BTreeMap<String, Drift>,
    /// What the files name and no server offers.
    pub unmatched: Arc<Unmatched>,
}

impl LoopState {
    pub fn new(last_good: Arc<Inputs>) -> Self {
        Self {
            last_good,
            faults: None,
            config_error: None,
            warnings: Vec::new(),
            passing_warnings: Vec::new(),
            restart_needed: false,
            successors: BTreeMap::new(),
            apis: BTreeMap::new(),
            drift: BTreeMap::new(),
            unmatched: Arc::default(),
        }
    }
}
