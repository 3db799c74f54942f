//! Packs a build context into the tar archive that the engine takes.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::dockerignore::DockerIgnore;

pub const DEFAULT_DOCKERFILE: &str = "Dockerfile";
const MAX_CONTEXT_SIZE: ByteSize = ByteSize::mib(512);

/// An archive of files that are given by their names and contents.
pub fn archive_files(files: &[(&str, &[u8])]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, *contents)?;
    }
    archive.into_inner()
}

/// An archive of `folder`, without what its `.dockerignore` excludes. The same contents give the
/// same bytes, whatever their owners and times, since the image's tag is a digest of them.
pub fn archive_folder(folder: &Path, dockerfile: &str) -> io::Result<Vec<u8>> {
    let name_folder = |error: io::Error| io::Error::other(format!("{}: {error}", folder.display()));
    let dockerfile = Path::new(dockerfile.trim_start_matches("./"));
    let ignore = DockerIgnore::read(folder).map_err(name_folder)?;
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    // The engine refuses the entry of a sparse file.
    archive.sparse(false);

    // These paths are relative to `folder`.
    let mut unvisited = vec![PathBuf::new()];
    while let Some(subfolder) = unvisited.pop() {
        let listing = fs::read_dir(folder.join(&subfolder)).map_err(name_folder)?;
        let mut entries = listing.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(DirEntry::file_name);
        for entry in entries {
            let path = subfolder.join(entry.file_name());
            let metadata = entry.metadata()?;
            // The engine needs the Dockerfile and the folders above it, even if they are excluded.
            let is_included = !ignore.excludes(&path) || dockerfile.starts_with(&path);
            // An exception may bring back something inside an excluded folder.
            if metadata.is_dir() && (is_included || ignore.has_exceptions()) {
                unvisited.push(path.clone());
            }
            if is_included && (metadata.is_dir() || metadata.is_file() || metadata.is_symlink()) {
                check_size(archive.get_ref().len() as u64 + metadata.len()).map_err(name_folder)?;
                archive.append_path_with_name(entry.path(), &path).map_err(name_folder)?;
            }
        }
    }
    archive.into_inner()
}

fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > MAX_CONTEXT_SIZE.0 {
        let message =
            format!("it holds over {MAX_CONTEXT_SIZE}; leave things out in .dockerignore");
        return Err(io::Error::other(message));
    }
    Ok(())
}
