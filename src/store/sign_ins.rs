//! Where the sign-ins to OAuth servers are kept, and removing them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};

use super::folder::StateFolder;

const FOLDER: &str = "oauth";

/// A sign-in's path within the state folder. Its id is its server's name, `-` and hex digits.
pub fn sign_in_file(id: &str) -> String {
    format!("{FOLDER}/{id}")
}

pub fn has_sign_ins(state: &StateFolder) -> bool {
    state.may_have(FOLDER)
}

pub fn is_signed_in(state: &StateFolder, id: &str) -> bool {
    state.may_have(&sign_in_file(id))
}

/// Removes these sign-ins and their locks.
pub fn remove_sign_ins(state: &StateFolder, ids: &HashSet<&str>) -> io::Result<()> {
    state.remove_files(FOLDER, |name| ids.contains(name.strip_suffix(".lock").unwrap_or(name)))
}

/// Removes the shared sign-in and every user's. It blocks while one of them is being renewed, or
/// the renewal would write its file again.
pub fn remove_server_sign_ins(state: &StateFolder, server: &str) -> io::Result<()> {
    let files = match fs::read_dir(state.path(FOLDER)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        files => files?,
    };
    for file in files {
        let file = file?;
        let name = file.file_name();
        let is_of_server =
            name.to_str().and_then(|id| id.rsplit_once('-')).is_some_and(|(owner, hash)| {
                owner == server && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
            });
        if is_of_server {
            let lock = File::create(file.path().with_extension("lock"))?;
            lock.lock()?;
            fs::remove_file(file.path())?;
        }
    }
    Ok(())
}
