//! HTTP bodies: reading a request's within its limits, and what a response's can be.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::{Instant, timeout_at};

use super::Front;
use super::capacity::{Capacity, Share, weight_of};
use crate::http::ResponseBody;
use crate::protocol::RpcError;

/// A body gets this long, and a second more for each `SLOWEST_RATE` bytes that have come.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const SLOWEST_RATE: usize = 16 << 10;

/// Counts what a client that reads slowly leaves with the gateway.
pub fn counted(body: ResponseBody, capacity: &Capacity) -> ResponseBody {
    match body {
        ResponseBody::Whole(bytes) => ResponseBody::Whole(capacity.hold_until_read(bytes)),
        ResponseBody::Stream(chunks) => {
            let capacity = capacity.clone();
            ResponseBody::Stream(chunks.map(move |chunk| capacity.hold_until_read(chunk)).boxed())
        }
    }
}

impl Front {
    pub(super) async fn read_body(
        &self,
        mut body: Incoming,
        limit: usize,
    ) -> Result<(Bytes, Share), (StatusCode, RpcError)> {
        let oversize = || (StatusCode::PAYLOAD_TOO_LARGE, RpcError::too_large(limit));
        let busy = |error| (StatusCode::SERVICE_UNAVAILABLE, error);
        if body.size_hint().lower() > limit as u64 {
            return Err(oversize());
        }
        let mut share = self.capacity.take(1).map_err(busy)?;
        // Most bodies are one chunk, which is handed on without a copy or a timer.
        let (mut first, mut joined, mut began) = (Bytes::new(), Vec::new(), None);
        while !body.is_end_stream() {
            let size = first.len() + joined.len();
            let frame = match body.frame().now_or_never() {
                Some(frame) => frame,
                None => {
                    let earned = BODY_TIMEOUT + Duration::from_secs((size / SLOWEST_RATE) as u64);
                    let deadline = *began.get_or_insert_with(Instant::now) + earned;
                    let too_slow =
                        || RpcError::invalid_request("The request's body came too slowly");
                    timeout_at(deadline, body.frame())
                        .await
                        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, too_slow()))?
                }
            };
            let broken = |_| {
                (StatusCode::BAD_REQUEST, RpcError::invalid_request("The request's body broke off"))
            };
            let Some(frame) = frame.transpose().map_err(broken)? else { break };
            let chunk = frame.into_data().unwrap_or_default();
            if size + chunk.len() > limit {
                return Err(oversize());
            }
            share.grow(weight_of(size + chunk.len()) - share.weight()).map_err(busy)?;
            if size == 0 {
                first = chunk;
            } else {
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&chunk);
            }
        }
        Ok((if joined.is_empty() { first } else { joined.into() }, share))
    }
}
