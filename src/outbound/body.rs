//! Reads the body of a response: whole within a size limit, or chunk by chunk.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use super::failure;
use crate::capacity::{Chunks, SMALL_PIECE, Share};
use crate::protocol::CallError;

/// How long a body of known length is left unread while there is no room for it.
const ROOM_TIMEOUT: Duration = Duration::from_secs(5);

/// How large a body may be, and who is charged for it until its last slice is dropped.
pub struct BodyLimit {
    pub size: usize,
    pub memory: Share,
}

/// For a body that is not held for any caller.
impl From<usize> for BodyLimit {
    fn from(size: usize) -> Self {
        Self { size, memory: Share::unlimited() }
    }
}

/// Reads a whole body. After a large one, the task is off the async workers until its next wait.
pub async fn read_body(body: Incoming, limit: impl Into<BodyLimit>) -> Result<Bytes, CallError> {
    let (bytes, _trailers) = read_body_and_trailers(body, limit.into()).await?;
    Ok(bytes)
}

/// [`read_body`], and the trailers in which gRPC sends its status.
pub async fn read_body_and_trailers(
    mut body: Incoming,
    BodyLimit { size: max_size, memory }: BodyLimit,
) -> Result<(Bytes, Option<HeaderMap>), CallError> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced > max_size {
        return Err(failure::too_large(max_size));
    }
    // All at once, or many bodies could each get a part of what they need, and none all of it.
    let charge = if announced > SMALL_PIECE {
        // Boxed, so that it does not enlarge every call's future.
        let charged = Box::pin(memory.charge_within(announced, ROOM_TIMEOUT)).await;
        charged.map_err(CallError::answer_dropped)?
    } else {
        memory.empty_charge()
    };
    let mut chunks = Chunks::new(charge);
    let mut trailers = None;
    while let Some(frame) = body.frame().await {
        match frame.map_err(|error| failure::body_interrupted(&error))?.into_data() {
            Ok(chunk) if chunks.size() + chunk.len() > max_size => {
                return Err(failure::too_large(max_size));
            }
            Ok(chunk) => chunks.push(chunk).map_err(CallError::answer_dropped)?,
            Err(not_data) => trailers = not_data.into_trailers().ok(),
        }
    }
    memory.before_work(chunks.size()).await;
    Ok((chunks.into_bytes(), trailers))
}

/// The next chunk of a streamed body, or `None` at its end. Trailers come as an empty chunk.
pub async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, CallError> {
    match body.frame().await {
        Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
        Some(Err(error)) => Err(failure::body_interrupted(&error)),
        None => Ok(None),
    }
}
