//! The names of warnings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const IGNORE_WARNINGS: &str = "ignore_warnings";

/// A kind of warning.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Warning {
    /// A key has the `admin` scope, and its user is no admin.
    AdminScopeUnused,
    /// A key has both the `mcp` and the `admin` scope.
    AdminKeyForMcp,
    /// A key is too weak to be used.
    WeakKey,
    /// A key is written out in a file.
    LiteralKey,
    /// Something is disabled, because a secret of its own is missing.
    MissingSecret,
    /// The listener's certificate cannot be used.
    Certificate,
    /// People would sign in over plain HTTP.
    PlainHttp,
    /// Something in `managed.yaml` has a fault.
    ManagedEntry,
    /// The lockfile is older than a server's image, package or selectors.
    StaleLock,
    /// A package has no version.
    UnpinnedPackage,
    /// `egress` names `localhost`, which is the container itself.
    EgressLocalhost,
    /// `isolation: shared` does not hold, because each user has their own credential.
    IsolationOverruled,
    /// `instructions` holds what looks like a reference.
    UnexpandedReference,
    /// A declared argument has no place in its tool's request.
    UnusedArgument,
    /// A rule, test, selector or name matches nothing.
    MatchesNothing,
    /// A rule or a `hide` matches more tools than it seems to.
    MatchesPrefix,
    /// A rule names a label that nothing has.
    UnusedLabel,
    /// A condition compares paths as text.
    PathPrefix,
    /// Nobody could decide on what an `ask` holds.
    NoApprover,
    /// No rule allows a user, or a test's anonymous caller, anything.
    NoRule,
    /// A test expects the use of a server that is disabled.
    DisabledServer,
    /// A tool has a name that clients refuse, or that is shortened.
    ToolName,
    /// A tool has a schema that breaks some clients.
    ToolSchema,
    /// A client would be listed more than 128 tools.
    TooManyTools,
    /// An OpenAPI document, or some of its operations, cannot be used.
    OpenapiDocument,
    /// A caller can reach all three labels with nothing asked or denied.
    ExposedCaller,
}

impl Warning {
    /// As `ignore_warnings` takes it.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }

    /// Tells the reader of a warning its name.
    pub fn how_to_accept(self) -> String {
        format!("`{IGNORE_WARNINGS}: [{}]` accepts this", self.name())
    }
}
