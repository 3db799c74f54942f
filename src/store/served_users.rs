//! The marker that keeps a gateway closed to callers without a key once it has had users.

use std::io;

use super::folder::StateFolder;

const MARKER_FILE: &str = "served-users";

impl StateFolder {
    /// Also true if that cannot be found out.
    pub fn has_served_users(&self) -> bool {
        self.may_have(MARKER_FILE)
    }

    pub fn mark_served_users(&self) -> io::Result<()> {
        self.write(MARKER_FILE, b"1\n")
    }
}
