//! Finding the files that an `include` pattern matches.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::tree::{FileTree, FolderEntry, ReadError};

const MAX_FOLDERS: usize = 10_000;

#[derive(Clone, Default, PartialEq)]
pub struct GlobMatches {
    pub files: BTreeSet<PathBuf>,
    /// The folders that were searched.
    pub folders: BTreeSet<PathBuf>,
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// A relative `pattern` starts at `base`.
pub fn find(tree: &dyn FileTree, base: &Path, pattern: &str) -> Result<GlobMatches, ReadError> {
    let root = base.join(if pattern.starts_with('/') { "/" } else { "" });
    let parts: Vec<&str> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let mut matches = GlobMatches::default();
    // A symlink may lead back up, so each folder is matched against each part only once.
    let mut visited = BTreeSet::new();
    // Folders to search, each with the parts of the pattern that are left to match.
    let mut pending = vec![(root, &parts[..])];
    while let Some((folder, parts)) = pending.pop() {
        let Some((&part, rest)) = parts.split_first() else { continue };
        if !is_glob(part) && !rest.is_empty() {
            pending.push((folder.join(part), rest));
            continue;
        }
        if !visited.insert((tree.canonicalize(&folder), parts.len())) {
            continue;
        }
        if visited.len() > MAX_FOLDERS {
            return Err(io::Error::other(format!("it covers over {MAX_FOLDERS} folders")).into());
        }
        let entries = matching_entries(tree, &folder, part)?;
        let is_recursive = part == "**";
        if is_recursive {
            // `**` also matches no folder at all.
            pending.push((folder.clone(), if rest.is_empty() { &["*"] } else { rest }));
        }
        for FolderEntry { name, is_folder } in entries {
            if is_folder? {
                pending.push((folder.join(name), if is_recursive { parts } else { rest }));
            } else if rest.is_empty() {
                matches.files.insert(folder.join(name));
            }
        }
        matches.folders.insert(folder);
    }
    Ok(matches)
}

/// The entries of `folder` that match one part of a pattern, sorted. A missing folder has none.
fn matching_entries(
    tree: &dyn FileTree,
    folder: &Path,
    part: &str,
) -> io::Result<Vec<FolderEntry>> {
    let mut entries = match tree.list(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listing => listing?,
    };
    let pattern = glob::Pattern::new(part).map_err(|error| io::Error::other(error.msg))?;
    entries.retain(|entry| !is_hidden_or_temporary(&entry.name) && pattern.matches(&entry.name));
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

/// Hidden files, and what editors and merge tools leave beside the real file.
fn is_hidden_or_temporary(name: &str) -> bool {
    const SUFFIXES: [&str; 9] =
        ["~", ".swp", ".swo", ".tmp", ".bak", ".orig", ".rej", "___jb_tmp___", "___jb_old___"];
    /// Vim creates this file to test whether a folder is writable.
    const VIM_PROBE: &str = "4913";
    name.starts_with(['.', '#', '~'])
        || name == VIM_PROBE
        || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
