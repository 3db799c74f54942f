//! The state folder: where it is, and reading and atomically replacing small files in it.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use tempfile::NamedTempFile;

use crate::util::{hex, is_missing};

/// The folder in which a gateway keeps what outlives its process. It is only created when something
/// is written, so offline commands leave no trace.
///
/// A `name` in its methods is a path relative to the folder, such as `log/format`.
#[derive(Clone, Debug)]
pub struct StateFolder {
    /// Always absolute.
    root: PathBuf,
}

impl StateFolder {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self { root: std::path::absolute(path)? })
    }

    /// The default folder for a config file, named by a hash of the file's path.
    ///
    /// Symlinks are not resolved, so a checkout that is published by swapping one keeps its state.
    pub fn for_config(config: &Path) -> io::Result<Self> {
        let base = dirs::state_dir().or_else(dirs::data_local_dir).ok_or_else(|| {
            io::Error::other("this user has no home folder; choose a place with --state-dir")
        })?;
        let config = std::path::absolute(config)?;
        Ok(Self { root: base.join("remora").join(short_hash(&config)) })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// A short id that tells this folder from any other on the machine.
    pub fn id(&self) -> String {
        short_hash(&self.root)
    }

    /// Creates the folder that `name` lies in, readable by its owner alone. Returns `name`'s path.
    pub fn create_parent_of(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path(name);
        let parent = path.parent().unwrap_or(&self.root);
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
        Ok(path)
    }

    /// False only if it is certain that there is no such file.
    pub fn may_have(&self, name: &str) -> bool {
        !self.path(name).symlink_metadata().is_err_and(|error| is_missing(error.kind()))
    }

    /// `None` if there is no such file.
    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let path = self.path(name);
        match path.metadata() {
            Err(error) if is_missing(error.kind()) => Ok(None),
            Err(error) => Err(error),
            // Opening a FIFO would block for ever.
            Ok(metadata) if !metadata.is_file() => {
                Err(io::Error::other("it is not a regular file"))
            }
            Ok(_) => std::fs::read(path).map(Some),
        }
    }

    /// Replaces a file. After a crash it holds the old contents or the new, never a mix.
    pub fn write(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let path = self.create_parent_of(name)?;
        let folder = path.parent().unwrap_or(&self.root);
        let mut temporary = NamedTempFile::new_in(folder)?;
        temporary.write_all(contents)?;
        temporary.as_file().sync_all()?;
        temporary.persist(&path)?;
        // The rename is only durable once the folder is synced.
        File::open(folder)?.sync_all()
    }

    /// Gets rid of a file's contents, which works on a full disk and with no descriptor to spare.
    pub fn discard(&self, name: &str) -> io::Result<()> {
        if !self.may_have(name) {
            return Ok(());
        }
        let path = self.path(name);
        if std::fs::remove_file(&path).is_err() {
            // The file may be writable although its folder is not.
            return File::create(path)?.sync_all();
        }
        let folder = path.parent().unwrap_or(&self.root);
        File::open(folder).and_then(|folder| folder.sync_all()).ok();
        Ok(())
    }

    /// Removes the files in `folder` whose names `is_unwanted` picks.
    pub fn remove_files(&self, folder: &str, is_unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
        let entries = match std::fs::read_dir(self.path(folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(&is_unwanted) {
                std::fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

fn short_hash(path: &Path) -> String {
    let hash = digest(&SHA256, path.as_os_str().as_encoded_bytes());
    hex(&hash.as_ref()[..8])
}
