//! One side of a plan: a configuration on disk, or as it is in a Git revision.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use tempfile::TempDir;

use crate::config::{Bundle, Faults, Loader};

pub struct Snapshot {
    /// The top file. `None` if the revision does not have it, which counts as an empty one.
    config: Option<PathBuf>,
    /// Holds a revision's files, and deletes them when it is dropped.
    _checkout: Option<TempDir>,
}

impl Snapshot {
    pub fn on_disk(config: &Path) -> Self {
        Self { config: Some(config.into()), _checkout: None }
    }

    /// Checks out `revision` of the repository that holds `config`, into a temporary folder.
    pub fn from_git(config: &Path, revision: &str) -> anyhow::Result<Self> {
        let scratch = tempfile::tempdir()?;
        let config = std::path::absolute(config)?;
        let folder = config.parent().unwrap_or(&config);
        let git = Git { index: scratch.path().join("index"), revision };

        let root = PathBuf::from(git.run(folder, &["rev-parse", "--show-toplevel"])?);
        let folder_in_repository = git.run(folder, &["rev-parse", "--show-prefix"])?;
        let checkout = scratch.path().join("tree");
        git.run(&root, &["read-tree", "--end-of-options", revision])?;
        git.run(&root, &["checkout-index", "--all", &format!("--prefix={}/", checkout.display())])?;

        let config =
            checkout.join(folder_in_repository).join(config.file_name().unwrap_or_default());
        Ok(Self { config: config.exists().then_some(config), _checkout: Some(scratch) })
    }

    /// Loads the configuration, and packs up the files that it is made of.
    pub fn bundle(&self, with_secrets: bool) -> Result<Bundle, Faults> {
        let Some(config) = &self.config else { return Ok(Bundle::empty()) };
        let loader = Loader::offline(config);
        let loaded = loader.load();
        loaded.result?;
        Ok(loader.bundle(&loaded.inputs, with_secrets))
    }
}

/// Runs git with an index file of its own, so that the user's repository is left as it is.
struct Git<'a> {
    index: PathBuf,
    /// For error messages.
    revision: &'a str,
}

impl Git<'_> {
    /// Returns what git printed, without the final line break.
    fn run(&self, folder: &Path, arguments: &[&str]) -> anyhow::Result<String> {
        let output = Command::new("git")
            .current_dir(folder)
            .args(arguments)
            .env("GIT_INDEX_FILE", &self.index)
            .output()
            .with_context(|| format!("cannot run git in {}", folder.display()))?;
        ensure!(
            output.status.success(),
            "cannot read the revision `{}`: {}",
            self.revision,
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(String::from_utf8(output.stdout)?.trim_end_matches('\n').to_owned())
    }
}
