//! An HTTP request that is refused before it reaches `dispatch`.

use http::{Response, StatusCode};

use super::reply;
use crate::http::{HttpError, ResponseBody};
use crate::protocol::{Malformed, RpcError, code};
use crate::telemetry::RequestStatus;

/// The transports return it, and `router` logs it and turns it into the response.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub reason: Malformed,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<Malformed>) -> Self {
        Self { status, reason: reason.into() }
    }

    /// How it appears in the request log.
    pub fn log_status(&self) -> RequestStatus {
        match self.status {
            StatusCode::UNAUTHORIZED => RequestStatus::Unauthorized,
            StatusCode::FORBIDDEN => RequestStatus::Denied,
            StatusCode::TOO_MANY_REQUESTS => RequestStatus::RateLimited,
            _ => RequestStatus::Error,
        }
    }

    pub fn into_response(self) -> Response<ResponseBody> {
        reply::error(self.status, self.reason)
    }
}

/// For a body that was read, but whose messages were not taken.
impl From<Malformed> for Refusal {
    fn from(malformed: Malformed) -> Self {
        let status = match malformed.error.code {
            code::OVERLOADED => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, malformed)
    }
}

impl From<HttpError> for Refusal {
    fn from(HttpError { status, message, retry_after, .. }: HttpError) -> Self {
        let error = match (retry_after, status) {
            (Some(wait), _) => RpcError { message, ..RpcError::rate_limited(wait) },
            (None, StatusCode::UNAUTHORIZED) => RpcError::new(code::UNAUTHORIZED, message),
            (None, StatusCode::FORBIDDEN) => RpcError::new(code::FORBIDDEN, message),
            (None, _) => RpcError::invalid_request(message),
        };
        Self::new(status, error)
    }
}
