//! The status that ends a gRPC call, and the error that a caller is shown for it.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use http::HeaderMap;
use percent_encoding::percent_decode;
use prost::Message;
use prost_reflect::DescriptorPool;
use prost_reflect::prost_types::Any;

use super::allowance::message_of_url;
use super::json::wire_to_json;
use crate::protocol::{CallError, Json, Object};

pub const OK: u32 = 0;
const UNKNOWN: u32 = 2;
pub const NOT_FOUND: u32 = 5;
pub const UNIMPLEMENTED: u32 = 12;

/// An error is cut at about this size anyway.
const MAX_DETAIL_BYTES: usize = 16 << 10;
const MAX_DETAILS: usize = 64;

/// Indexed by status code.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// `google.rpc.Status`.
#[derive(Message)]
pub struct GrpcStatus {
    #[prost(uint32, tag = "1")]
    pub code: u32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

impl GrpcStatus {
    pub fn new(code: u32, message: String) -> Self {
        Self { code, message, details: Vec::new() }
    }

    /// From a response's trailers or headers. `None` if they have no `grpc-status`.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let code = headers.get("grpc-status")?.to_str().ok().and_then(|code| code.parse().ok());
        let message = match headers.get("grpc-message") {
            Some(message) => percent_decode(message.as_bytes()).decode_utf8_lossy().into_owned(),
            None => String::new(),
        };
        let details = read_details(headers).unwrap_or_default();
        Some(Self { code: code.unwrap_or(UNKNOWN), message, details })
    }

    /// An error whose body is the status in JSON. Details are decoded if `pool` knows their type.
    pub fn to_error(&self, pool: &DescriptorPool) -> CallError {
        let mut body =
            Object::new().with("code", u64::from(self.code)).with("message", &*self.message);
        if !self.details.is_empty() {
            let details =
                self.details.iter().take(MAX_DETAILS).map(|detail| detail_to_json(detail, pool));
            body.set("details", Json::array(details));
        }
        let name = CODE_NAMES.get(self.code as usize).unwrap_or(&"UNKNOWN");
        CallError::sent(format!("gRPC status {name}: {}", self.message))
            .with_body(body.to_json().to_string())
    }
}

/// `grpc-status-details-bin` holds a whole `google.rpc.Status`, in base64 with or without padding.
fn read_details(headers: &HeaderMap) -> Option<Vec<Any>> {
    let padded = headers.get("grpc-status-details-bin")?.as_bytes();
    let unpadded = padded.split(|byte| *byte == b'=').next()?;
    let bytes = BASE64_STANDARD_NO_PAD.decode(unpadded).ok()?;
    Some(GrpcStatus::decode(&bytes[..]).ok()?.details)
}

/// A detail that cannot be decoded is shown in base64.
fn detail_to_json(detail: &Any, pool: &DescriptorPool) -> Json {
    let value = decode_detail(detail, pool)
        .unwrap_or_else(|| Json::of(&BASE64_STANDARD_NO_PAD.encode(&detail.value)));
    Object::new().with("type", &*detail.type_url).with("value", value).into()
}

fn decode_detail(detail: &Any, pool: &DescriptorPool) -> Option<Json> {
    let descriptor = message_of_url(pool, &detail.type_url)?;
    Json::parse(wire_to_json(descriptor, &detail.value, MAX_DETAIL_BYTES).ok()?.into()).ok()
}
