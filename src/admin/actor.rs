//! Who asks the API or the console for something.

use std::fmt;
use std::sync::Arc;

use http::StatusCode;

use crate::http::HttpError;

#[derive(Clone)]
pub struct Actor {
    /// `None` for the operator, who has the state folder's socket or the terminal's link.
    pub user: Option<Arc<str>>,
    pub is_admin: bool,
}

impl Actor {
    pub const OPERATOR: Self = Self { user: None, is_admin: true };

    pub fn is(&self, user: &str) -> bool {
        self.user.as_deref() == Some(user)
    }

    /// The one user whose affairs they may see, or `None` for everybody's.
    pub fn only_user(&self) -> Option<&str> {
        self.user.as_deref().filter(|_| !self.is_admin)
    }

    pub fn require_admin(&self) -> Result<(), HttpError> {
        match self.is_admin {
            true => Ok(()),
            false => Err(HttpError::new(StatusCode::FORBIDDEN, "Only an admin may do this")),
        }
    }

    pub fn require_admin_or(&self, user: &str) -> Result<(), HttpError> {
        if self.is(user) { Ok(()) } else { self.require_admin() }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.user.as_deref().unwrap_or("the operator"))
    }
}
