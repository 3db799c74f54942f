//! [`Load`]: the files that one load has read, and the faults that it has found.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::sign::CertifiedKey;

use super::decrypt::Decryptor;
use crate::config::accounts::Accounts;
use crate::config::diagnostics::{
    Fault, IgnoredWarnings, MAX_SUGGESTIONS, Report, Severity, Span, closest, did_you_mean,
};
use crate::config::lock::Pin;
use crate::config::source::{ConfigFile, Origin, ReadError, Recorder};
use crate::config::yaml::{AliasBudget, Node};
use crate::policy::Place;
use crate::secret::Secret;
use crate::state::GivenSecret;
use crate::util::hex;

/// What the steps of one load share.
///
/// A step that returns `None` has reported why, and its caller carries on without that piece.
pub struct Load {
    pub recorder: Rc<Recorder>,
    /// `None` for an offline load.
    pub(super) decryptor: Option<Decryptor>,
    /// If false, every environment variable counts as not set.
    pub(super) sees_environment: bool,
    /// A span's `file` is an index into this.
    pub files: Vec<ConfigFile>,
    /// The text of the files that values name, such as a `ca_file`, by the value's span.
    pub referenced_files: BTreeMap<Span, Arc<str>>,
    pub report: Report,
    pub ignored_warnings: IgnoredWarnings,
    /// For all the hand-written files together.
    pub aliases: AliasBudget,
    /// As they were recorded, until this load has assigned them to its users.
    pub accounts: Accounts,
    /// Those of all accounts, still encrypted.
    pub given_secrets: Arc<[GivenSecret]>,
    pub given_secrets_fault: Option<String>,
    /// For each missing secret, the tools, servers and keys that it disables.
    pub disabled_by: BTreeMap<MissingValue, Disabled>,
    /// The names in the current entry of `managed.yaml` that nothing declares any longer.
    pub dangling_names: Vec<Fault>,
    /// The tools that the current server of `managed.yaml` does not offer, each with the fault in
    /// its override.
    pub withheld_tools: Vec<(String, Fault)>,
    /// Whether a file could not be included. It may have declared any name, so none is then
    /// reported as unknown.
    pub skipped_a_file: bool,
    /// Who had everything in a `managed.yaml` of version 1, if an earlier load has decided that.
    pub had_everything: Option<BTreeSet<String>>,
    /// The last good version of `managed.yaml`, if one is known.
    pub good_managed: Option<Arc<str>>,
    /// What the listener has been serving, if this process has one.
    pub good_certificate: Option<Arc<CertifiedKey>>,
    /// By server, for a load that uses nothing else of the lockfile.
    pub package_pins: Arc<BTreeMap<String, Arc<Pin>>>,
    /// Whether the state folder says that a daemon has had users, or cannot say.
    pub has_served_users: bool,
    /// The environment variables that references have named.
    pub variables: BTreeSet<String>,
    /// The listener's port, if it speaks only HTTPS.
    pub own_https_port: Option<u16>,
    /// The names of entries that could not be read, which are not reported as unknown either.
    skipped_names: HashSet<String>,
    /// By the place of each unknown name that a mend was looked for.
    suggestions: BTreeMap<Span, Option<String>>,
}

/// A reference that found nothing, or found a value that cannot be used.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingValue {
    pub span: Span,
    pub reason: String,
}

/// What one missing value disables.
#[derive(Default)]
pub struct Disabled {
    /// The first few, as a message names them.
    pub named: Vec<String>,
    pub count: usize,
}

impl Disabled {
    const MAX_NAMED: usize = 3;

    pub fn add(&mut self, subjects: impl ExactSizeIterator<Item = String>) {
        self.count += subjects.len();
        self.named.extend(subjects.take(Self::MAX_NAMED - self.named.len()));
    }
}

impl Load {
    pub fn new(recorder: Recorder, decryptor: Option<Decryptor>, sees_environment: bool) -> Self {
        Self {
            recorder: Rc::new(recorder),
            decryptor,
            sees_environment,
            files: Vec::new(),
            referenced_files: BTreeMap::new(),
            report: Report::default(),
            ignored_warnings: IgnoredWarnings::default(),
            aliases: AliasBudget::default(),
            accounts: Accounts::default(),
            given_secrets: Arc::default(),
            given_secrets_fault: None,
            disabled_by: BTreeMap::new(),
            dangling_names: Vec::new(),
            withheld_tools: Vec::new(),
            skipped_a_file: false,
            variables: BTreeSet::new(),
            own_https_port: None,
            had_everything: None,
            good_managed: None,
            good_certificate: None,
            package_pins: Arc::default(),
            has_served_users: false,
            skipped_names: HashSet::new(),
            suggestions: BTreeMap::new(),
        }
    }

    /// An offline load is only for inspection. It decrypts nothing, and disables nothing.
    pub fn is_offline(&self) -> bool {
        self.decryptor.is_none()
    }

    /// `None` in an offline load.
    pub fn decrypt_given(&mut self, given: &GivenSecret) -> Result<Option<Secret>, String> {
        let Some(decryptor) = &mut self.decryptor else { return Ok(None) };
        let ciphertext = BASE64_STANDARD.decode(&given.value).map_err(|_| "it is damaged")?;
        Ok(Some(Secret::new(decryptor.decrypt(ciphertext, &self.recorder)?)))
    }

    /// Returns the index that spans in the file must have.
    pub fn add_file(&mut self, file: ConfigFile) -> usize {
        self.files.push(file);
        self.files.len() - 1
    }

    pub fn add(&mut self, fault: Fault) {
        if let Severity::Warning(name) = fault.severity
            && self.ignored_warnings.covers(name, fault.span)
        {
            return;
        }
        self.report.add(fault);
    }

    pub fn error(&mut self, span: Span, message: impl Into<String>) {
        self.add(Fault::error(span, message));
    }

    /// Like `add`, and returns `None` for the step to return.
    pub fn reject<T>(&mut self, fault: Fault) -> Option<T> {
        self.add(fault);
        None
    }

    /// Like `error`, and returns `None` for the step to return.
    pub fn fail<T>(&mut self, span: Span, message: impl Into<String>) -> Option<T> {
        self.reject(Fault::error(span, message))
    }

    /// Reports that `what` needs `key`, and returns `None`. A key that is misspelt or has a bad
    /// value has been reported already, and is not reported again.
    pub fn missing_key<T>(&mut self, node: &Node, key: &str, what: &str) -> Option<T> {
        let written_keys = node.entries().iter().map(|entry| entry.key.as_str());
        let is_misspelt = closest(key, written_keys).is_some() && self.report.has_errors();
        if node.has(key) || is_misspelt {
            return None;
        }
        self.fail(node.span, format!("{what} needs `{key}`"))
    }

    /// Records the names that an entry would have declared if it could have been read.
    pub fn skip_entry(&mut self, node: &Node) {
        let names = ["name", "server"].into_iter().filter_map(|key| node.get_str(key));
        self.skipped_names.extend(names.map(String::from));
    }

    /// Reports a name that nothing declares.
    pub fn unknown_name<'a>(
        &mut self,
        span: Span,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) {
        let fault = Fault::error(span, format!("there is no {what} `{name}`"));
        let may_be_declared = self.skipped_a_file || self.skipped_names.contains(name);
        if self.is_managed(span) {
            self.dangling_names.push(fault);
        } else if !may_be_declared && !self.report.is_full() {
            let help = self.suggestion(span, || did_you_mean(name, known));
            self.add(fault.maybe_help(help));
        }
    }

    /// Runs `search`, which may read every known name, for the first few unknown names only.
    pub fn suggestion(
        &mut self,
        span: Span,
        search: impl FnOnce() -> Option<String>,
    ) -> Option<String> {
        if self.suggestions.len() < MAX_SUGGESTIONS {
            self.suggestions.entry(span).or_insert_with(search);
        }
        self.suggestions.get(&span)?.clone()
    }

    pub fn is_managed(&self, span: Span) -> bool {
        self.files[span.file()].origin == Origin::Managed
    }

    /// Fails if `span` is in `managed.yaml`. It guards whatever reaches into the host, which the
    /// admin API must not be able to do.
    pub fn require_hand_written(&mut self, span: Span, what: &str) -> Option<()> {
        if self.is_managed(span) {
            return self.reject(Fault::not_for_managed(span, what));
        }
        Some(())
    }

    /// Whether the entry at `span` is in `managed.yaml` and has an error, and so must be left out.
    /// A faulty hand-written entry stays, to be checked further.
    pub fn is_faulty_managed_entry(&self, span: Span) -> bool {
        // Each managed entry is built with a report of its own.
        self.is_managed(span) && self.report.has_errors()
    }

    pub fn place(&self, span: Span) -> Place {
        Place { file: self.files[span.file()].name.clone(), line: span.line() }
    }

    /// Makes `path` absolute, relative to the file that `span` is in.
    pub fn resolve_path(&self, span: Span, path: &str) -> PathBuf {
        self.files[span.file()].folder.join(path).components().collect()
    }

    /// Reads the file that the value at `span` names.
    pub fn read_referenced(&mut self, span: Span, path: &str) -> Result<Arc<str>, ReadError> {
        let text = self.recorder.read_document(&self.resolve_path(span, path))?;
        self.referenced_files.insert(span, text.clone());
        Ok(text)
    }

    /// Like `read_referenced`, for a file that holds a secret.
    pub fn read_secret(&mut self, span: Span, path: &str) -> Result<Arc<str>, ReadError> {
        let text = self.recorder.read_secret(&self.resolve_path(span, path))?;
        self.referenced_files.insert(span, text.clone());
        Ok(text)
    }

    /// A hex digest of the names and text of the files that have been added so far.
    pub fn hash_files(&self) -> String {
        let mut digest = Context::new(&SHA256);
        for part in self.files.iter().flat_map(|file| [&file.name, &file.text]) {
            digest.update(&(part.len() as u64).to_be_bytes());
            digest.update(part.as_bytes());
        }
        hex(digest.finish().as_ref())
    }
}
