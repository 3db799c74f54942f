//! Answering a request whose body nobody has read, such as one that is refused for its key.
//!
//! hyper then closes an HTTP/1 connection without saying so, and the client's next request on it
//! fails. That next request is how a client finds out where to sign in.

use std::time::Duration;

use http::header::{CONNECTION, EXPECT};
use http::request::Parts;
use http::{HeaderValue, Response, Version};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

const MAX_SKIPPED_SIZE: usize = 64 << 10;
/// Many clients send the body right after the head, in a write of its own.
const SKIP_TIMEOUT: Duration = Duration::from_millis(250);

/// Skips what is left of a small body, or else has the response say that the connection ends.
pub async fn skip_unread_body<B>(head: &Parts, body: &mut Incoming, response: &mut Response<B>) {
    if body.is_end_stream() || head.version == Version::HTTP_2 {
        return;
    }
    // Reading would invite the body that such a client is holding back.
    let is_coming = !head.headers.contains_key(EXPECT);
    let is_small = body.size_hint().lower() <= MAX_SKIPPED_SIZE as u64;
    if !(is_coming && is_small && timeout(SKIP_TIMEOUT, skip(body)).await == Ok(true)) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
}

/// Returns whether it has reached the end.
async fn skip(body: &mut Incoming) -> bool {
    let mut body = Limited::new(body, MAX_SKIPPED_SIZE);
    while let Some(frame) = body.frame().await {
        if frame.is_err() {
            return false;
        }
    }
    true
}
