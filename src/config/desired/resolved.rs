//! Settings that need secrets: disabled if one is missing, and per user if they are personal.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The reason in [`Resolved::Disabled`] for a server that its file disables.
pub const SWITCHED_OFF: &str = "`enabled` is false";

/// The settings of a server or a backend, after their secrets have been looked up.
pub enum Resolved<T> {
    /// Switched off, or a secret is missing. The text says which.
    Disabled(String),
    Shared(Arc<T>),
    /// Each user needs a credential of their own. A user who has none is absent.
    PerUser(BTreeMap<String, Arc<T>>),
}

impl<T> Resolved<T> {
    pub fn disabled_reason(&self) -> Option<&str> {
        match self {
            Self::Disabled(reason) => Some(reason),
            Self::Shared(_) | Self::PerUser(_) => None,
        }
    }

    /// Whether it needs a credential of the user's own, which they do not have.
    pub fn lacks_credential(&self, user: Option<&str>) -> bool {
        match self {
            Self::PerUser(by_user) => user.is_none_or(|user| !by_user.contains_key(user)),
            Self::Disabled(_) | Self::Shared(_) => false,
        }
    }

    /// Every copy of the settings with its user, who is `None` for the shared copy.
    pub fn copies(&self) -> impl Iterator<Item = (Option<&str>, &Arc<T>)> {
        let (shared, by_user) = match self {
            Self::Disabled(_) => (None, None),
            Self::Shared(settings) => (Some((None, settings)), None),
            Self::PerUser(by_user) => (None, Some(by_user)),
        };
        let personal = by_user.into_iter().flatten();
        personal.map(|(user, settings)| (Some(user.as_str()), settings)).chain(shared)
    }

    /// Any one copy, for reading the settings that are the same for all users.
    pub fn any_copy(&self) -> Option<&Arc<T>> {
        match self {
            Self::Disabled(_) => None,
            Self::Shared(settings) => Some(settings),
            Self::PerUser(by_user) => by_user.values().next(),
        }
    }
}
