//! Shorthands for the `HttpError`s that the API and the console return.

use std::fmt::Display;

use http::StatusCode;

use crate::config::{AccountError, EditError};
use crate::http::HttpError;
pub use crate::http::HttpResult;
use crate::state::{explain_failure, is_unavailable};

pub fn bad_request(reason: impl Display) -> HttpError {
    HttpError::new(StatusCode::BAD_REQUEST, format!("{reason:#}"))
}

pub fn unauthorized(message: impl Into<String>) -> HttpError {
    HttpError::new(StatusCode::UNAUTHORIZED, message)
}

pub fn forbidden(message: impl Into<String>) -> HttpError {
    HttpError::new(StatusCode::FORBIDDEN, message)
}

pub fn csrf_error() -> HttpError {
    forbidden("This form did not come from your current session; reload the page and try again")
}

/// `what` completes the sentence "There is no …".
pub fn not_found(what: impl Display) -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, format!("There is no {what}"))
}

pub fn no_such_route() -> HttpError {
    not_found("such route")
}

pub fn internal_error(reason: impl Display) -> HttpError {
    HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{reason:#}"))
}

/// For a record that could not be stored or looked up.
pub fn state_error(what: &str, error: &std::io::Error) -> HttpError {
    let status = if is_unavailable(error) {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::INTERNAL_SERVER_ERROR
    };
    HttpError::new(status, format!("The gateway {}", explain_failure(what, error)))
}

impl From<EditError> for HttpError {
    fn from(error: EditError) -> Self {
        let status = match error {
            EditError::HandWritten { .. } | EditError::Conflict(_) => StatusCode::CONFLICT,
            EditError::NotFound(_) => StatusCode::NOT_FOUND,
            EditError::Invalid(_) | EditError::NeedsHandWrittenFile(_) => StatusCode::BAD_REQUEST,
            EditError::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl From<AccountError> for HttpError {
    fn from(error: AccountError) -> Self {
        let status = match error {
            AccountError::NotSuspended(..) => StatusCode::NOT_FOUND,
            AccountError::NotListed(_) => StatusCode::CONFLICT,
            AccountError::Unavailable(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}
