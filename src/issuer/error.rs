//! An error in OAuth's own form (RFC 6749, section 5.2).

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::json;

use crate::http::{HttpError, add_retry_headers, json_response};
use crate::state::explain_failure;

pub struct OAuthError {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

impl OAuthError {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code, message: message.into() }
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new("invalid_request", message)
    }

    pub fn invalid_grant(message: impl Into<String>) -> Self {
        Self::new("invalid_grant", message)
    }

    /// Unlike `invalid_grant`, it does not make a client throw its tokens away.
    pub fn unavailable(message: impl Into<String>) -> Self {
        let error = Self::new("temporarily_unavailable", message);
        Self { status: StatusCode::SERVICE_UNAVAILABLE, ..error }
    }

    pub fn not_stored(error: std::io::Error) -> Self {
        Self::unavailable(format!("The gateway {}", explain_failure("a grant", &error)))
    }

    /// The message, in the few characters that `error_description` may hold.
    pub fn description(&self) -> String {
        self.message.replace(|c| !matches!(c, ' '..='~') || matches!(c, '"' | '\\'), "?")
    }

    pub fn to_response(&self) -> Response<Bytes> {
        let body = json!({"error": self.code, "error_description": self.description()});
        let mut response = json_response(self.status, body.to_string());
        if self.status.is_server_error() {
            add_retry_headers(&mut response, None);
        }
        response
    }
}

impl From<HttpError> for OAuthError {
    fn from(error: HttpError) -> Self {
        Self { status: error.status, ..Self::invalid_request(error.message) }
    }
}
