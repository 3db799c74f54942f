//! The settings of a tool or a server that each user has a copy of.

use std::sync::Arc;

use super::http::HttpOptions;
use super::personal::{PersonalCredentials, UserValues};

/// It holds no copy, so its size does not grow with the users.
pub struct PerUser<T> {
    with_blanks: Arc<T>,
    credentials: Arc<PersonalCredentials>,
}

impl<T: Personalize> PerUser<T> {
    pub fn new(with_blanks: T, credentials: Arc<PersonalCredentials>) -> Self {
        Self { with_blanks: Arc::new(with_blanks), credentials }
    }

    /// For reading and comparing. Nothing can be called with these.
    pub fn with_blanks(&self) -> &Arc<T> {
        &self.with_blanks
    }

    pub fn credentials(&self) -> &Arc<PersonalCredentials> {
        &self.credentials
    }

    /// The names of those who can have a copy, in order.
    pub fn users(&self) -> impl Iterator<Item = &Arc<str>> {
        self.credentials.holders.keys()
    }

    /// `None` if they lack a secret that it needs.
    pub fn copy_for(&self, user: &str) -> Option<Arc<T>> {
        let user = self.credentials.holders.get(user)?;
        Some(Arc::new(self.with_blanks.filled(user, self.credentials.http_for(user))))
    }
}

/// Settings in which `${user:…}` is allowed.
pub trait Personalize {
    fn http(&self) -> &Arc<HttpOptions>;

    /// A copy with `http`, and with the user's secrets in its other blanks.
    fn filled(&self, user: &UserValues, http: Arc<HttpOptions>) -> Self;
}
