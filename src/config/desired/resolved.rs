//! Settings that need secrets: disabled if one is missing, and per user if they are personal.

use std::sync::Arc;

use super::per_user::{PerUser, Personalize};

/// The reason in [`Resolved::Disabled`] for a server that its file disables.
pub const SWITCHED_OFF: &str = "`enabled` is false";

/// The settings of a server or a backend, after their secrets have been looked up.
pub enum Resolved<T> {
    /// Switched off, or a secret is missing. The text says which.
    Disabled(String),
    Shared(Arc<T>),
    /// Each user needs a credential of their own.
    PerUser(PerUser<T>),
}

impl<T: Personalize> Resolved<T> {
    pub fn disabled_reason(&self) -> Option<&str> {
        match self {
            Self::Disabled(reason) => Some(reason),
            Self::Shared(_) | Self::PerUser(_) => None,
        }
    }

    /// Whether it needs a credential of the user's own, which they do not have.
    pub fn lacks_credential(&self, user: Option<&str>) -> bool {
        self.per_user().is_some_and(|per_user| !per_user.credentials().is_held_by(user))
    }

    pub fn per_user(&self) -> Option<&PerUser<T>> {
        match self {
            Self::PerUser(per_user) => Some(per_user),
            Self::Disabled(_) | Self::Shared(_) => None,
        }
    }

    /// The shared settings, or a new copy for this user. `None` if they cannot use them.
    pub fn for_user(&self, user: Option<&str>) -> Option<Arc<T>> {
        match self {
            Self::Disabled(_) => None,
            Self::Shared(settings) => Some(settings.clone()),
            Self::PerUser(per_user) => per_user.copy_for(user?),
        }
    }

    /// For reading the settings that are the same for all users. It has nobody's own secrets, or one
    /// user could choose what is hidden in the definitions that all are shown.
    pub fn any_copy(&self) -> Option<&Arc<T>> {
        match self {
            Self::Disabled(_) => None,
            Self::Shared(settings) => Some(settings),
            Self::PerUser(per_user) => Some(per_user.with_blanks()),
        }
    }
}
