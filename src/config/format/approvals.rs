//! The top file's `approvals`.

use std::time::Duration;

use super::collection::Dict;
use super::mapping::MappingEntry;
use super::value::Setting;
use crate::config::yaml::Text;

section! {
    /// How calls that match an `ask` rule wait for a person.
    #[schemars(rename = "Approvals")]
    ApprovalsEntry, "`approvals`" {
        /// How long a call is held before its caller is told to repeat it. Default `25s`.
        wait: Option<Setting<Duration>>,
        /// How long an approval can be decided and used. Default `15m`.
        expires: Option<Setting<Duration>>,
        /// A tool to call for each new approval.
        notify: Option<NotifyEntry>,
    }
}

section! {
    /// A call of one of the file's own tools, which tells the approvers.
    #[schemars(rename = "Notify")]
    NotifyEntry, "`notify`" {
        /// `SERVER/TOOL`, in the server's own names.
        call: Text,
        /// Its arguments. `$.approval.url` is the page; there are also `id`, `summary`, `user`,
        /// `server` and `name`.
        args: Option<Dict<MappingEntry>>,
    }
}
