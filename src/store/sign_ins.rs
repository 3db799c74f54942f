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

/// `true` if it cannot be told.
pub fn has_sign_ins(state: &StateFolder) -> bool {
    state.may_have(FOLDER)
}

/// `true` if it cannot be told, so that a failed read makes nobody forget a sign-in.
pub fn is_signed_in(state: &StateFolder, id: &str) -> bool {
    state.may_have(&sign_in_file(id))
}

/// Removes these sign-ins and their locks.
pub fn remove_sign_ins(state: &StateFolder, ids: &HashSet<&str>) -> io::Result<()> {
    for id in ids.iter().filter(|id| is_signed_in(state, id)) {
        remove_sign_in(state, id)?;
    }
    state.remove_files(FOLDER, |name| ids.contains(name.strip_suffix(".lock").unwrap_or(name)))
}

/// Removes the shared sign-in and every user's.
pub fn remove_server_sign_ins(state: &StateFolder, server: &str) -> io::Result<()> {
    for id in sign_in_ids(state)?.iter().filter(|id| is_sign_in_to(id, server)) {
        remove_sign_in(state, id)?;
    }
    Ok(())
}

pub fn sign_in_ids(state: &StateFolder) -> io::Result<Vec<String>> {
    let files = match fs::read_dir(state.path(FOLDER)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        files => files?,
    };
    let mut ids = Vec::new();
    for file in files {
        ids.extend(file?.file_name().into_string().ok().filter(|id| server_of(id).is_some()));
    }
    Ok(ids)
}

pub fn is_sign_in_to(id: &str, server: &str) -> bool {
    server_of(id) == Some(server)
}

/// `None` if it is no sign-in's id.
fn server_of(id: &str) -> Option<&str> {
    let (server, hash) = id.rsplit_once('-')?;
    hash.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(server)
}

/// It blocks while the sign-in is being renewed or saved, which would write its file again.
fn remove_sign_in(state: &StateFolder, id: &str) -> io::Result<()> {
    let name = sign_in_file(id);
    let lock = File::create(state.path(&format!("{name}.lock")))?;
    lock.lock()?;
    fs::remove_file(state.path(&name))
}
