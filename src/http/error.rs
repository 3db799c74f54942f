//! Why a request was refused or failed, in HTTP's terms.

use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};

use super::response::{add_retry_headers, json_response};
use crate::identity::AuthError;

pub type HttpResult<T = Response<Bytes>> = Result<T, HttpError>;

#[derive(Debug)]
pub struct HttpError {
    pub status: StatusCode,
    /// Shown to the client.
    pub message: String,
    /// Set if the client is being throttled.
    pub retry_after: Option<Duration>,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), retry_after: None }
    }

    /// `{"error": message}`, for the routes that do not speak JSON-RPC.
    pub fn to_response(&self) -> Response<Bytes> {
        let body = serde_json::json!({"error": self.message}).to_string();
        let mut response = json_response(self.status, body);
        add_retry_headers(&mut response, self.retry_after.map(|wait| wait.as_secs() + 1));
        response
    }
}

impl From<AuthError> for HttpError {
    fn from(error: AuthError) -> Self {
        let message = error.to_string();
        match error {
            AuthError::Rejected(_) => Self::new(StatusCode::UNAUTHORIZED, message),
            AuthError::Throttled { retry_after } => Self {
                retry_after: Some(retry_after),
                ..Self::new(StatusCode::TOO_MANY_REQUESTS, message)
            },
            AuthError::Busy | AuthError::Unavailable(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
            }
        }
    }
}
