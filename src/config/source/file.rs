//! A configuration file that a load has read.

use std::path::PathBuf;
use std::sync::Arc;

pub struct ConfigFile {
    /// Its path relative to the top file's folder, as messages show it.
    pub name: Arc<str>,
    /// What the paths in it are relative to. Symlinks are not resolved.
    pub folder: PathBuf,
    pub text: Arc<str>,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    HandWritten,
    /// `remora.lock`.
    Lock,
    /// `managed.yaml`.
    Managed,
}
