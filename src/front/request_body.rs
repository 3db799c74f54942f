//! Reading a request's body, within its limits of size, time and memory.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;
use crate::capacity::{Chunks, NoRoom, Share};
use crate::protocol::RpcError;

/// A body gets this long, and one more second for each `MIN_BYTES_PER_SECOND` that have arrived.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_BYTES_PER_SECOND: usize = 16 << 10;

/// The bytes carry their charge. A small body needs none, so a caller whose share is full can still
/// cancel a call. After a large body, the task is off the async workers until its next wait.
pub async fn read_body(
    mut body: impl Body<Data = Bytes> + Unpin,
    max_size: usize,
    memory: &Share,
) -> Result<Bytes, Refusal> {
    if body.size_hint().lower() > max_size as u64 {
        return Err(too_large(max_size));
    }
    memory.wait_for_turn().await;
    let mut received = Chunks::new(memory.empty_charge());
    let mut first_wait = None;
    while !body.is_end_stream() {
        // Most bodies have arrived with their head, and need neither the clock nor a timer.
        let frame = match body.frame().now_or_never() {
            Some(frame) => frame,
            None => {
                if received.size() > 0 {
                    memory.wait_for_turn().await;
                }
                let start = *first_wait.get_or_insert_with(Instant::now);
                let deadline = start + time_allowed(received.size());
                timeout_at(deadline, body.frame()).await.map_err(|_| too_slow())?
            }
        };
        let chunk = match frame {
            // A frame that is not data holds trailers, which are ignored.
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(_)) => return Err(broken_off()),
            None => break,
        };
        if received.size() + chunk.len() > max_size {
            return Err(too_large(max_size));
        }
        received.push(chunk).map_err(overloaded)?;
    }
    memory.before_work(received.size()).await;
    Ok(received.into_bytes())
}

fn time_allowed(received: usize) -> Duration {
    BODY_TIMEOUT + Duration::from_secs((received / MIN_BYTES_PER_SECOND) as u64)
}

fn too_large(max_size: usize) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, RpcError::too_large(max_size))
}

fn overloaded(no_room: NoRoom) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, RpcError::from(no_room))
}

fn too_slow() -> Refusal {
    let error = RpcError::invalid_request("The request's body came too slowly");
    Refusal::new(StatusCode::REQUEST_TIMEOUT, error)
}

fn broken_off() -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, RpcError::invalid_request("The request's body broke off"))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};
    use http_body_util::StreamBody;
    use hyper::body::Frame;
    use tokio::time::sleep;

    use super::*;

    /// Reads `count` chunks of `size` bytes, each of which takes `seconds_each` to arrive. Returns
    /// the seconds that it took, and the body's size or the refusal's status.
    async fn read(
        count: usize,
        size: usize,
        seconds_each: u64,
    ) -> (u64, Result<usize, StatusCode>) {
        let frames = stream::iter(0..count).then(|_| async move {
            sleep(Duration::from_secs(seconds_each)).await;
            Ok::<_, Infallible>(Frame::data(Bytes::from(vec![b' '; size])))
        });
        let start = Instant::now();
        let read = read_body(StreamBody::new(frames.boxed()), 8 << 20, &Share::unlimited()).await;
        let outcome = read.map(|body| body.len()).map_err(|refusal| refusal.status);
        (start.elapsed().as_secs(), outcome)
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_does_not_come_is_refused_after_thirty_seconds() {
        assert_eq!(read(1, 10, 29).await, (29, Ok(10)));
        assert_eq!(read(1, 10, 3600).await, (30, Err(StatusCode::REQUEST_TIMEOUT)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_does_not_restart_the_timeout() {
        assert_eq!(read(100, 1, 7).await, (30, Err(StatusCode::REQUEST_TIMEOUT)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_body_may_take_minutes_if_it_keeps_the_minimum_rate() {
        assert_eq!(read(300, 16 << 10, 1).await, (300, Ok(300 * (16 << 10))));
        // At a seventh of that rate, four chunks have earned four seconds.
        assert_eq!(read(300, 16 << 10, 7).await, (34, Err(StatusCode::REQUEST_TIMEOUT)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_of_unknown_length_is_refused_as_soon_as_it_is_too_large() {
        assert_eq!(read(8, 1 << 20, 1).await, (8, Ok(8 << 20)));
        assert_eq!(read(100, 1 << 20, 1).await, (9, Err(StatusCode::PAYLOAD_TOO_LARGE)));
    }
}
