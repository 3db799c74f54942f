//! Changing a file that is the user's, without ever losing what it holds.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::Paths;
use crate::config::{Desired, Loader, append_entry, entry_as_yaml};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// The configuration as it is now, without its secrets.
pub fn load_for_edit(paths: &Paths) -> anyhow::Result<Desired> {
    let config = &paths.config;
    ensure!(config.exists(), "there is no {}; `remora init` makes one", config.display());
    let mut loader = offline_loader(paths)?;
    // A file with nothing in it yet does not load, but can be added to.
    let is_blank = |line: &str| line.trim().is_empty() || line.trim().starts_with('#');
    if loader.top_text().is_some_and(|text| text.lines().all(is_blank)) {
        loader = loader.with_top_draft("tools: []");
    }
    Ok(loader.load().result?)
}

fn offline_loader(paths: &Paths) -> anyhow::Result<Loader> {
    Ok(Loader::offline(&paths.config).with_managed(&paths.state()?))
}

/// The top file's text with one more entry under `list`. It fails unless that would load.
pub fn draft_entry(paths: &Paths, list: &str, entry: &Value) -> anyhow::Result<String> {
    with_entry(paths, &read_file(&paths.config)?, list, entry)
}

pub fn save_entry(paths: &Paths, list: &str, entry: &Value) -> anyhow::Result<()> {
    edit_file(&paths.config, |text| with_entry(paths, text, list, entry)).map(drop)
}

fn with_entry(paths: &Paths, text: &str, list: &str, entry: &Value) -> anyhow::Result<String> {
    let draft = append_entry(text, list, entry).with_context(|| {
        format!(
            "`{list}` in {} is written in a way that cannot be added to safely, such as with an \
             alias; add this yourself:\n{}",
            paths.config.display(),
            entry_as_yaml(list, entry).trim_end()
        )
    })?;
    offline_loader(paths)?.with_top_draft(&draft).load().result?;
    Ok(draft)
}

/// A file that is missing reads as empty, and is made. Returns whether anything has changed.
pub fn edit_file(
    path: &Path,
    edit: impl FnOnce(&str) -> anyhow::Result<String>,
) -> anyhow::Result<bool> {
    let cannot_write = || format!("cannot write {}", path.display());
    // A link stays a link, as into a repository of dotfiles.
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = target.parent().unwrap_or(&target);
    fs::create_dir_all(folder).with_context(cannot_write)?;
    // Two commands at once take turns, on a file system that has locks.
    let _turn = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));

    let before = read_file(path)?;
    let after = edit(&before)?;
    if after == before {
        return Ok(false);
    }
    replace(&target, folder, &after).with_context(cannot_write)?;
    Ok(true)
}

fn read_file(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(String::new()),
            opened => opened?,
        };
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 64 MiB");
        String::from_utf8(bytes).ok().context("it is not UTF-8; save it as that")
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// In one step wherever the file can keep its owner and its other names that way.
fn replace(target: &Path, folder: &Path, text: &str) -> io::Result<()> {
    // This also refuses a file that is read-only, which a rename would not.
    let file = File::options().write(true).create(true).truncate(false).open(target)?;
    let metadata = file.metadata()?;
    if metadata.nlink() == 1
        && !target.is_symlink()
        && let Ok(mut draft) = file_like(folder, &metadata)
    {
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        // A file that is mounted into a container by itself cannot be replaced.
        if draft.persist(target).is_ok() {
            return Ok(());
        }
    }
    // The file grows first, so that a full disk leaves the old text whole.
    let growth = (text.len() as u64).saturating_sub(metadata.len());
    file.write_all_at(&vec![b'\n'; growth as usize], metadata.len())?;
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)?;
    file.sync_all()
}

fn file_like(folder: &Path, metadata: &Metadata) -> io::Result<NamedTempFile> {
    let file = NamedTempFile::new_in(folder)?;
    fchown(&file, Some(metadata.uid()), Some(metadata.gid()))?;
    file.as_file().set_permissions(metadata.permissions())?;
    Ok(file)
}
