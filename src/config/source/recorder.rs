//! Reads files for one load, and records each read in [`Inputs`].

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::glob;
use super::inputs::Inputs;
use super::tree::{Disk, FileTree, MAX_FILE_SIZE, ReadError, too_large};

/// Reads each file once, so that a load sees one version of it.
pub struct Recorder(RefCell<Inputs>);

impl Recorder {
    pub fn new(tree: Arc<dyn FileTree>) -> Self {
        Self(RefCell::new(Inputs::new(tree)))
    }

    /// Gives what an earlier load saw. Only the files in the state folder are read again.
    pub fn replaying(earlier: &Inputs) -> Self {
        let mut inputs = earlier.clone();
        inputs.files.retain(|path, _| !earlier.state_files.contains(path));
        Self(RefCell::new(inputs))
    }

    pub fn read(&self, path: &Path) -> Result<Arc<str>, ReadError> {
        let contents = self.read_document(path);
        let is_too_large = match &contents {
            Ok(text) => text.len() as u64 > MAX_FILE_SIZE,
            Err(error) => error.kind == ErrorKind::FileTooLarge,
        };
        if is_too_large { Err(too_large(MAX_FILE_SIZE).into()) } else { contents }
    }

    /// Like `read`, with the higher size limit of an OpenAPI document.
    pub fn read_document(&self, path: &Path) -> Result<Arc<str>, ReadError> {
        let Inputs { tree, files, .. } = &mut *self.0.borrow_mut();
        files.entry(path.into()).or_insert_with(|| tree.read_text(path)).clone()
    }

    /// Like `read`, for a file that a bundle without secrets leaves out.
    pub fn read_secret(&self, path: &Path) -> Result<Arc<str>, ReadError> {
        self.0.borrow_mut().secret_files.insert(path.into());
        self.read(path)
    }

    /// Reads a file in the state folder, which is on the disk even when a bundle is loaded.
    pub fn read_state(&self, path: &Path) -> Result<Arc<str>, ReadError> {
        let Inputs { files, state_files, .. } = &mut *self.0.borrow_mut();
        state_files.insert(path.into());
        files.entry(path.into()).or_insert_with(|| Disk.read_text(path)).clone()
    }

    pub fn glob(&self, folder: &Path, pattern: &str) -> Result<BTreeSet<PathBuf>, ReadError> {
        let Inputs { tree, globs, .. } = &mut *self.0.borrow_mut();
        let matches = globs
            .entry((folder.into(), pattern.into()))
            .or_insert_with(|| glob::find(&**tree, folder, pattern));
        Ok(matches.clone()?.files)
    }

    pub fn canonicalize(&self, path: &Path) -> PathBuf {
        let Inputs { tree, canonical_paths, .. } = &mut *self.0.borrow_mut();
        canonical_paths.entry(path.into()).or_insert_with(|| tree.canonicalize(path)).clone()
    }

    pub fn inputs(&self) -> Inputs {
        self.0.borrow().clone()
    }
}
