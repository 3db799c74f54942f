//! How calls that match an `ask` rule wait for a person.

use std::time::Duration;

use super::tool::Mapping;

pub struct ApprovalSettings {
    /// How long a call is held before its caller is told to repeat it.
    pub wait: Duration,
    pub expires: Duration,
    /// `None` also if one of its secrets is missing.
    pub notify: Option<Notify>,
}

/// The call that tells the approvers of a new approval.
pub struct Notify {
    pub server: String,
    /// In the server's own name.
    pub tool: String,
    /// A tool's mapping, whose arguments are `{"approval": {…}}`.
    pub arguments: Mapping,
}
