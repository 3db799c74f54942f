//! The folders that running servers depend on, and noticing when one is gone.
//!
//! git-sync publishes a commit by pointing a link at a new folder and deleting the old one. The
//! paths in a server's settings stay the same, but its process is left in a folder with no files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::config::Runtime;
use crate::util::{FileId, is_missing};

/// The folders of those of one upstream's instances that are running.
#[derive(Default)]
pub struct FoldersInUse(Mutex<Vec<Weak<Folder>>>);

/// A folder as an instance found it when it started. It is in use until this is dropped.
pub struct Folder {
    /// As the settings have it.
    path: PathBuf,
    /// Where the symlinks in `path` led.
    real_path: PathBuf,
    id: FileId,
}

impl FoldersInUse {
    /// Notes the folders of an instance that is about to start: a process's working folder, or
    /// those that a container mounts by a path of Remora's own.
    pub fn enter(&self, runtime: &Runtime) -> Vec<Arc<Folder>> {
        let paths = match runtime {
            Runtime::Process(process) => vec![process.working_dir.as_path()],
            Runtime::Container(container) => {
                let own = container.volumes.iter().filter(|volume| volume.is_own_path);
                own.filter_map(|volume| volume.source.as_deref()).map(Path::new).collect()
            }
            Runtime::Remote { .. } => Vec::new(),
        };
        let folders: Vec<_> = paths.into_iter().filter_map(Folder::at).map(Arc::new).collect();
        let mut in_use = self.0.lock();
        in_use.retain(|folder| folder.strong_count() > 0);
        in_use.extend(folders.iter().map(Arc::downgrade));
        folders
    }

    /// Whether an instance has lost a folder, and would find a new one if it were restarted.
    pub fn has_lost_one(&self) -> bool {
        let in_use: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        in_use.iter().any(|folder| folder.is_gone() && folder.path.is_dir())
    }
}

impl Folder {
    fn at(path: &Path) -> Option<Self> {
        let real_path = path.canonicalize().ok().filter(|real_path| real_path.is_dir())?;
        Some(Self { path: path.into(), id: FileId::of(&real_path).ok()?, real_path })
    }

    fn is_gone(&self) -> bool {
        match FileId::of(&self.real_path) {
            Ok(id) => id != self.id,
            Err(error) => is_missing(error.kind()),
        }
    }
}
