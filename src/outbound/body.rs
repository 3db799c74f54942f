//! Reads the body of a response: whole within a size limit, or chunk by chunk.

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use super::failure;
use crate::protocol::CallError;

/// Reads a whole body of at most `limit` bytes.
pub async fn read_body(body: Incoming, limit: usize) -> Result<Bytes, CallError> {
    let (bytes, _trailers) = read_body_and_trailers(body, limit).await?;
    Ok(bytes)
}

/// [`read_body`], and the trailers in which gRPC sends its status.
pub async fn read_body_and_trailers(
    mut body: Incoming,
    limit: usize,
) -> Result<(Bytes, Option<HeaderMap>), CallError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(failure::too_large(limit));
    }
    // Most bodies are one chunk, which is returned without a copy. A second chunk moves the first
    // into `joined`.
    let mut first = Bytes::new();
    let mut joined = Vec::new();
    let mut trailers = None;
    while let Some(frame) = body.frame().await {
        match frame.map_err(|error| failure::body_interrupted(&error))?.into_data() {
            Ok(chunk) if first.len() + joined.len() + chunk.len() > limit => {
                return Err(failure::too_large(limit));
            }
            Ok(chunk) if first.is_empty() && joined.is_empty() => first = chunk,
            Ok(chunk) => {
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&chunk);
            }
            Err(not_data) => trailers = not_data.into_trailers().ok(),
        }
    }
    let bytes = if joined.is_empty() { first } else { joined.into() };
    Ok((bytes, trailers))
}

/// The next chunk of a streamed body, or `None` at its end. Trailers come as an empty chunk.
pub async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, CallError> {
    match body.frame().await {
        Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
        Some(Err(error)) => Err(failure::body_interrupted(&error)),
        None => Ok(None),
    }
}
