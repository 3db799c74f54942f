//! The Unix socket through which commands reach a state folder's daemon, and the lock on it.

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tokio::net::{UnixListener, UnixStream};

use super::folder::StateFolder;

const SOCKET_FILE: &str = "remora.sock";
const LOCK_FILE: &str = "daemon.lock";
/// `sockaddr_un` has room for a path of only a little more than this.
const MAX_SOCKET_PATH_BYTES: usize = 100;

/// A path to the socket that is short enough to bind or connect to.
struct SocketAddress {
    path: PathBuf,
    /// `path` may lead through this descriptor, so it must stay open while `path` is used.
    _folder: File,
}

impl StateFolder {
    /// Takes the lock that makes this process the folder's only daemon, until the returned file is
    /// dropped. `None` if another process holds it.
    pub fn try_lock_as_daemon(&self) -> io::Result<Option<File>> {
        let lock = File::create(self.create_parent_of(LOCK_FILE)?)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Whether a daemon runs with this folder, or ever has.
    pub(super) fn has_had_daemon(&self) -> bool {
        self.may_have(LOCK_FILE)
    }

    /// Call only while holding the daemon's lock: this replaces the socket of an earlier daemon.
    pub fn listen(&self) -> io::Result<UnixListener> {
        std::fs::remove_file(self.path(SOCKET_FILE)).ok();
        let address = self.socket_address()?;
        let listener = UnixListener::bind(&address.path)?;
        std::fs::set_permissions(self.path(SOCKET_FILE), Permissions::from_mode(0o600))?;
        Ok(listener)
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        let address = self.socket_address()?;
        UnixStream::connect(&address.path).await
    }

    /// A path that is too long is replaced by one through `/proc` and the open folder.
    fn socket_address(&self) -> io::Result<SocketAddress> {
        let folder = File::open(self.path(""))?;
        let mut path = self.path(SOCKET_FILE);
        if path.as_os_str().len() > MAX_SOCKET_PATH_BYTES {
            path = format!("/proc/self/fd/{}/{SOCKET_FILE}", folder.as_raw_fd()).into();
        }
        Ok(SocketAddress { path, _folder: folder })
    }
}
