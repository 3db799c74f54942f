//! Which requests are sent again when they meet a connection that its server has just closed.
//!
//! Nothing shows whether the server read such a request first, so only one that changes nothing
//! may be repeated.

use http::{Method, Request};

/// In a request's extensions: it may change something, whatever its method says.
#[derive(Clone)]
pub struct NeverResend;

/// In a request's extensions: it must not use an idle connection. So it is not sent a third time.
#[derive(Clone)]
pub struct NeedsNewConnection;

pub fn may_resend<B>(request: &Request<B>) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
        && request.extensions().get::<NeverResend>().is_none()
}
