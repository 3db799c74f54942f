//! Reading a request's body, within its limits of size and time and its sender's share of memory.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use http::request::Parts;
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use super::error::{HttpError, HttpResult};
use super::slot::Slot;
use super::unread_body::skip_unread_body;
use crate::capacity::{Charge, Holder, Ledger, Share};
use crate::config::entry_from_json;
use crate::protocol::{Json, RpcError};

const MAX_BODY_SIZE: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// About what a field of a form or a JSON value takes once it is parsed, besides its text.
const PARSED_FIELD_SIZE: usize = 256;
/// This much is not charged, so that an admin who has filled their share can still act.
const UNCHARGED_SIZE: usize = 16 << 10;

/// What has been read stays charged until this is dropped, at the end of the request.
pub struct RequestBody {
    incoming: Incoming,
    /// `None` on the state folder's socket.
    slot: Option<Arc<Slot>>,
    /// Not limited for strangers, whose bodies are small, or on the socket, which takes few.
    memory: Charge,
}

impl RequestBody {
    pub fn new(incoming: Incoming, slot: Option<Arc<Slot>>) -> Self {
        Self { incoming, slot, memory: Share::unlimited().empty_charge() }
    }

    /// Makes the body, and the connection that it comes on, the holder's.
    pub fn charge_to(&mut self, holder: Holder, memory: &Ledger) {
        let Some(slot) = &self.slot else { return };
        // With no room in their share, they are still served, on a stranger's terms.
        slot.assign(holder.clone()).ok();
        self.memory = memory.share(holder).empty_charge();
    }

    pub async fn read(&mut self, limit: usize) -> HttpResult<Bytes> {
        if self.incoming.size_hint().lower() > limit as u64 {
            return Err(too_large(limit));
        }
        if let Some(slot) = &self.slot {
            slot.wait_for_client();
        }
        let too_slow = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "The body came too slowly");
        let bytes = timeout(BODY_TIMEOUT, self.collect(limit)).await.map_err(too_slow)??;
        if let Some(slot) = &self.slot {
            slot.resume();
        }
        self.memory.share().before_work(bytes.len()).await;
        Ok(bytes)
    }

    /// For a form or JSON, which can take a hundred times its size when it is parsed.
    pub async fn read_fields(&mut self) -> HttpResult<Bytes> {
        let bytes = self.read(MAX_BODY_SIZE).await?;
        let fields = bytes.iter().filter(|byte| b"&,[{".contains(byte)).count();
        self.charge(2 * bytes.len() + fields * PARSED_FIELD_SIZE)?;
        Ok(bytes)
    }

    /// An empty body is read as `{}`.
    pub async fn read_json<T: DeserializeOwned>(&mut self) -> HttpResult<T> {
        serde_json::from_slice(&self.read_json_text().await?).map_err(wrong_json)
    }

    /// Like `read_json`, for a server, role, user or key, in which `1.10` is not `1.1`.
    pub async fn read_entry<T: DeserializeOwned>(&mut self) -> HttpResult<T> {
        let text = self.read_json_text().await?;
        // Only this parser refuses half a surrogate pair, or a number that is out of range.
        serde_json::from_slice::<Value>(&text).map_err(wrong_json)?;
        let json = Json::parse(text).map_err(wrong_json)?;
        json.check_keys().map_err(wrong_json)?;
        serde_json::from_value(entry_from_json(&json)).map_err(wrong_json)
    }

    /// Call it once the response is made.
    pub async fn skip_unread(&mut self, head: &Parts, response: &mut Response<Bytes>) {
        skip_unread_body(head, &mut self.incoming, response).await;
    }

    async fn read_json_text(&mut self) -> HttpResult<Bytes> {
        let bytes = self.read_fields().await?;
        Ok(if bytes.is_empty() { Bytes::from_static(b"{}") } else { bytes })
    }

    async fn collect(&mut self, limit: usize) -> HttpResult<Bytes> {
        let mut bytes = Vec::new();
        while let Some(frame) = self.incoming.frame().await {
            let frame = frame.map_err(|_| bad_request("The request's body broke off"))?;
            // A frame that is not data holds trailers, which are ignored.
            let chunk = frame.into_data().unwrap_or_default();
            let size = bytes.len() + chunk.len();
            if size > limit {
                return Err(too_large(limit));
            }
            self.charge(size)?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }

    fn charge(&mut self, size: usize) -> HttpResult<()> {
        self.memory.resize(size.saturating_sub(UNCHARGED_SIZE)).map_err(|no_room| {
            HttpError::new(StatusCode::SERVICE_UNAVAILABLE, RpcError::from(no_room).message)
        })
    }
}

fn bad_request(message: impl Into<String>) -> HttpError {
    HttpError::new(StatusCode::BAD_REQUEST, message)
}

fn too_large(limit: usize) -> HttpError {
    let message = format!("The request is larger than {}", ByteSize(limit as u64));
    HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

fn wrong_json(error: impl Display) -> HttpError {
    bad_request(format!("The body is not the JSON that this route takes: {error}"))
}
