//! A string that cannot be printed by accident.

use std::fmt;
use std::sync::Arc;

/// What is shown in place of a secret.
pub const MASK: &str = "***";
/// The marker: what a caller gets in place of a credential that a server has sent.
pub const HIDDEN: &str = "[hidden by Remora]";

/// Text that is or may hold a secret. It has no `Display` or `Serialize`, and `Debug` prints
/// [`MASK`], so every use of the text is a visible call to [`Secret::expose`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(Arc<str>);

impl Secret {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}
