//! One load, from the top file's path to [`Desired`] or to faults.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};

use super::fault::{Fault, Report, Span, closest};
use super::include::{self, File, Origin};
use super::inputs::{Disk, Recorder, Source, Unreadable};
use super::reference::Vault;
use super::yaml::Node;
use super::{Bundle, Desired, Faults, Inputs, build, managed};
use crate::policy::Place;
use crate::store::StateFolder;
use crate::util::hex;

#[derive(Clone)]
pub struct Loader {
    config: PathBuf,
    source: Arc<dyn Source>,
    /// Where `managed.yaml` lies, for a load that takes it in.
    state: Option<StateFolder>,
    needs_secrets: bool,
    sees_environment: bool,
    uses_lock: bool,
}

pub struct Loaded {
    pub result: Result<Desired, Faults>,
    pub warnings: Faults,
    pub inputs: Inputs,
}

impl Loader {
    pub fn new(config: &Path, state: &StateFolder) -> Self {
        Self { needs_secrets: true, ..Self::offline(config).with_managed(state) }
    }

    /// Decrypts nothing, and leaves a reference that finds nothing as it is written instead of
    /// disabling what needs it. The result is for looking at, never for serving.
    pub fn offline(config: &Path) -> Self {
        let config = std::path::absolute(config).unwrap_or_else(|_| config.into());
        Self {
            config,
            source: Arc::new(Disk),
            state: None,
            needs_secrets: false,
            sees_environment: true,
            uses_lock: true,
        }
    }

    pub fn with_managed(self, state: &StateFolder) -> Self {
        Self { state: Some(state.clone()), ..self }
    }

    /// Leaves the lockfile aside, to find out what the servers are like without it.
    pub fn unlocked(self) -> Self {
        Self { uses_lock: false, ..self }
    }

    /// Packs up what a load of this loader read.
    pub fn bundle(&self, inputs: &Inputs, with_secrets: bool) -> Bundle {
        inputs.bundle(&self.config, with_secrets)
    }

    /// An offline loader of `bundle`, as if that lay in this configuration's folder.
    pub fn for_bundle(&self, bundle: Bundle) -> Self {
        let config = self.config.with_file_name(bundle.top.file_name().unwrap_or_default());
        let source = Arc::new(bundle.mount(config.parent().unwrap_or(&config)));
        Self { config, source, needs_secrets: false, ..self.clone() }
    }

    /// For files that come from elsewhere, which must not learn this process's variables.
    pub fn without_environment(self) -> Self {
        Self { sees_environment: false, ..self }
    }

    /// Blocks while it reads.
    pub fn load(&self) -> Loaded {
        self.run(Recorder::new(self.source.clone()), None)
    }

    /// Loads the files as they were in an earlier load, with `managed.yaml` as it is now.
    pub fn load_over(&self, last_good: &Inputs) -> Loaded {
        self.run(Recorder::replaying(last_good), None)
    }

    /// The same with a `managed.yaml` that is not written yet.
    pub(super) fn try_managed(&self, last_good: &Inputs, text: &str) -> Loaded {
        self.run(Recorder::replaying(last_good), Some(text))
    }

    pub(super) fn managed_state(&self) -> Option<&StateFolder> {
        self.state.as_ref()
    }

    fn run(&self, disk: Recorder, draft: Option<&str>) -> Loaded {
        let managed = match (draft, &self.state) {
            (Some(text), _) => Some(Ok(text.into())),
            (None, state) => {
                state.as_ref().map(|state| disk.read_state(&state.path(managed::FILE)))
            }
        };
        let mut load = Load {
            disk: Rc::new(disk),
            vault: Vault::new(self.state.clone().filter(|_| self.needs_secrets)),
            managed: managed
                .filter(|read| !read.as_ref().is_err_and(|why| why.kind == ErrorKind::NotFound)),
            sees_environment: self.sees_environment,
            uses_lock: self.uses_lock,
            contents: BTreeMap::new(),
            report: Report::default(),
            shortfalls: build::Shortfalls::new(),
            stale: Vec::new(),
            files: Vec::new(),
            lost_a_file: false,
            lost_names: HashSet::new(),
        };
        let built = load.disk.read(&self.config).map(|text| {
            let (top, contents) = include::read_all(&mut load, &self.config, text)?;
            Some(build::desired(&mut load, &top, &contents))
        });
        let (errors, warnings) = load.report.render(&load.files);
        let result = match built {
            Ok(desired) => desired.filter(|_| errors.is_empty()).ok_or(errors),
            Err(why) => {
                let mend = match why.kind {
                    ErrorKind::NotFound => "; name another with --config, or run `remora init`",
                    _ => "",
                };
                let path = self.config.display();
                Err(Faults::without_place(format!("cannot read {path}: {why}{mend}")))
            }
        };
        Loaded { result, warnings, inputs: load.disk.inputs() }
    }
}

/// What the steps of one load share.
///
/// A step that gives `None` has reported why, and its caller carries on without that piece.
pub struct Load {
    pub disk: Rc<Recorder>,
    pub vault: Vault,
    /// The text of `managed.yaml`, if there is one.
    pub managed: Option<Result<Arc<str>, Unreadable>>,
    pub sees_environment: bool,
    pub uses_lock: bool,
    /// The text of the files that values name, by where the value stands.
    pub contents: BTreeMap<Span, Arc<str>>,
    pub report: Report,
    pub shortfalls: build::Shortfalls,
    /// Names in the managed entry at hand that nothing declares any longer.
    pub stale: Vec<Fault>,
    pub files: Vec<File>,
    /// What an unreadable file or entry may have declared is not also reported as unknown.
    pub lost_a_file: bool,
    pub lost_names: HashSet<String>,
}

impl Load {
    pub fn add(&mut self, fault: Fault) {
        self.report.add(fault);
    }

    pub fn error(&mut self, span: Span, message: impl Into<String>) {
        self.add(Fault::error(span, message));
    }

    pub fn fail<T>(&mut self, span: Span, message: impl Into<String>) -> Option<T> {
        self.error(span, message);
        None
    }

    /// Reports that `what` lacks `key`, unless it is there, misspelt or with a bad value.
    pub fn missing<T>(&mut self, node: &Node, key: &str, what: &str) -> Option<T> {
        let is_slip = closest(key, node.entries().iter().map(|entry| &*entry.key)).is_some();
        if node.has(key) || is_slip && self.report.has_errors() {
            return None;
        }
        self.fail(node.span, format!("{what} needs `{key}`"))
    }

    /// Reports a name that nothing declares.
    pub fn unknown<'a>(
        &mut self,
        span: Span,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) {
        let fault = Fault::error(span, format!("there is no {what} `{name}`"));
        if self.is_managed(span) {
            self.stale.push(fault);
        } else if !self.lost_a_file && !self.lost_names.contains(name) && !self.report.is_full() {
            self.add(fault.suggest(name, known));
        }
    }

    pub fn is_managed(&self, span: Span) -> bool {
        self.files[span.file()].origin == Origin::Managed
    }

    /// Reports, and says, whether `managed.yaml` asks here for what would reach into the host.
    pub fn only_in_files(&mut self, span: Span, what: &str) -> bool {
        if self.is_managed(span) {
            self.error(span, format!("{what} belongs in a hand-written file"));
        }
        self.is_managed(span)
    }

    /// `None` for a managed entry with a fault. A hand-written one stays, to be checked further.
    pub fn may_keep(&self, span: Span) -> Option<()> {
        (!self.is_managed(span) || !self.report.has_errors()).then_some(())
    }

    pub fn place(&self, span: Span) -> Place {
        Place { file: self.files[span.file()].name.clone(), line: span.line() }
    }

    /// A path as meant by the file that names it.
    pub fn path(&self, span: Span, path: &str) -> PathBuf {
        self.files[span.file()].folder.join(path).components().collect()
    }

    /// Reads the file that the value at `span` names.
    pub fn read_for(&mut self, span: Span, path: &str) -> Result<Arc<str>, Unreadable> {
        let text = self.disk.read_document(&self.path(span, path))?;
        self.contents.insert(span, text.clone());
        Ok(text)
    }

    pub fn read_secret(&mut self, span: Span, path: &str) -> Result<Arc<str>, Unreadable> {
        self.disk.read_secret(&self.path(span, path))?;
        self.read_for(span, path)
    }

    pub fn hash(&self) -> String {
        let mut digest = Context::new(&SHA256);
        for part in self.files.iter().flat_map(|file| [&file.name, &file.text]) {
            digest.update(&(part.len() as u64).to_be_bytes());
            digest.update(part.as_bytes());
        }
        hex(digest.finish().as_ref())
    }
}
