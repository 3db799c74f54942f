//! The kinds of process that run a control loop.

/// What kind of process this is.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// `remora serve` over HTTP. Only a daemon keeps a request log and serves several users.
    Daemon,
    /// `remora serve` over stdio. Editors start many such instances on one state folder.
    Stdio,
    /// A one-off command such as `remora call`. It does not watch the files, starts only the
    /// servers that it is asked about, and uses no cached catalog.
    Command,
}
