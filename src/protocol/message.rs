//! The JSON-RPC envelope.

use bytes::Bytes;

use super::object::extract_members;
use super::{Json, JsonError, Method, Object, RpcError, code};

/// Room for everything around a payload: the envelope, the method and the framing.
const ENVELOPE_CAPACITY: usize = 160;
/// For an id, a progress token or a method. They are copied into maps and into other messages.
const MAX_ID_BYTES: usize = 1 << 10;
/// For the name of a tool or a prompt, and for a URI. Each is normalized and matched with rules.
pub const MAX_NAME_BYTES: usize = 16 << 10;
pub const MAX_BATCH_MESSAGES: usize = 100;

/// What a response holds: its `result` or its `error`.
pub type Outcome = Result<Object, RpcError>;

/// One JSON-RPC message. Missing `params` are an empty object.
#[derive(Debug)]
pub enum Message {
    Request {
        id: Json,
        method: Method,
        params: Object,
    },
    Notification {
        method: Method,
        params: Object,
    },
    /// An error has no id when its request could not be read.
    Response {
        id: Option<Json>,
        outcome: Outcome,
    },
}

/// Why some bytes are not a message, and the id to answer under if there was one.
#[derive(Debug)]
pub struct Malformed {
    pub id: Option<Json>,
    pub error: RpcError,
}

impl From<JsonError> for Malformed {
    fn from(error: JsonError) -> Self {
        let code = match error {
            JsonError::Syntax(_) | JsonError::TooDeep => code::PARSE,
            _ => code::INVALID_REQUEST,
        };
        Self { id: None, error: RpcError::new(code, format!("Unreadable message: {error}")) }
    }
}

impl From<RpcError> for Malformed {
    fn from(error: RpcError) -> Self {
        Self { id: None, error }
    }
}

/// The error response to a malformed message.
impl From<Malformed> for Message {
    fn from(Malformed { id, error }: Malformed) -> Self {
        Self::Response { id, outcome: Err(error) }
    }
}

impl Message {
    /// Validates untrusted bytes. The message shares them.
    pub fn parse(bytes: &Bytes) -> Result<Self, Malformed> {
        let [version, id, method, params, result, error] =
            extract_members(bytes, ["jsonrpc", "id", "method", "params", "result", "error"])?;
        let has_id_member = id.is_some();
        let id = id.filter(is_id);
        let malformed = |error: RpcError| Malformed { id: id.clone(), error };
        let invalid = |reason: &str| malformed(RpcError::invalid_request(reason));

        if version.as_ref().and_then(Json::as_str).as_deref() != Some("2.0") {
            return Err(invalid(r#"A message needs "jsonrpc": "2.0""#));
        }
        let Some(method) = method else {
            let outcome = match (error, result) {
                (Some(error), _) if !error.is_null() => Err(RpcError::from_json(&error)),
                (_, Some(result)) => Ok(result
                    .small_object()
                    .map_err(|error| invalid(&format!("result: {error}")))?),
                _ => return Err(invalid("A message needs a method, a result or an error")),
            };
            return Ok(Self::Response { id, outcome });
        };
        if method.as_bytes().len() > MAX_ID_BYTES {
            return Err(invalid(&format!("method is longer than {MAX_ID_BYTES} bytes")));
        }
        let method = Method::parse(&method.as_str().ok_or_else(|| invalid("method must be text"))?);
        let params = match params {
            Some(params) if !params.is_null() => split_params(&params).map_err(malformed)?,
            _ => Object::new(),
        };
        match id {
            Some(id) => Ok(Self::Request { id, method, params }),
            None if has_id_member => {
                let reason =
                    format!("id must be a string or an integer, of at most {MAX_ID_BYTES} bytes");
                Err(RpcError::invalid_request(reason).into())
            }
            None => Ok(Self::Notification { method, params }),
        }
    }

    /// Roughly how many bytes it takes when written, apart from its id.
    pub fn size_hint(&self) -> usize {
        match self {
            Self::Request { params, .. } | Self::Notification { params, .. } => params.size_hint(),
            Self::Response { outcome, .. } => outcome_size(outcome),
        }
    }

    pub fn response(id: Json, outcome: Outcome) -> Self {
        Self::Response { id: Some(id), outcome }
    }

    /// The message on one line, with no line ending.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.framed(b"", b"")
    }

    /// The message on one line, with its line ending.
    pub fn to_line(&self) -> Vec<u8> {
        self.framed(b"", b"\n")
    }

    /// The message on one line, between `prefix` and `suffix`.
    ///
    /// The payload is copied once, into a buffer of the right size.
    pub fn framed(&self, prefix: &[u8], suffix: &[u8]) -> Vec<u8> {
        let error_object;
        let (id, method, payload_key, payload): (_, _, &[u8], _) = match self {
            Self::Request { id, method, params } => (Some(id), Some(method), b"params", params),
            Self::Notification { method, params } => (None, Some(method), b"params", params),
            Self::Response { id, outcome: Ok(result) } => (id.as_ref(), None, b"result", result),
            Self::Response { id, outcome: Err(error) } => {
                error_object = error.to_object();
                (id.as_ref(), None, b"error", &error_object)
            }
        };
        let id_length = id.map_or(0, |id| id.as_bytes().len());
        let mut out = Vec::with_capacity(payload.size_hint() + id_length + ENVELOPE_CAPACITY);
        out.extend_from_slice(prefix);
        out.extend_from_slice(br#"{"jsonrpc":"2.0","#);
        if let Some(id) = id {
            out.extend_from_slice(br#""id":"#);
            out.extend_from_slice(id.as_bytes());
            out.push(b',');
        }
        if let Some(method) = method {
            out.extend_from_slice(br#""method":"#);
            // Writing to a `Vec` cannot fail.
            serde_json::to_writer(&mut out, method.as_str()).ok();
            out.push(b',');
        }
        out.push(b'"');
        out.extend_from_slice(payload_key);
        out.extend_from_slice(b"\":");
        payload.write(&mut out);
        out.push(b'}');

        replace_line_breaks(&mut out[prefix.len()..]);
        out.extend_from_slice(suffix);
        out
    }
}

/// Roughly how many bytes it takes when written.
pub fn outcome_size(outcome: &Outcome) -> usize {
    match outcome {
        Ok(result) => result.size_hint(),
        Err(error) => {
            error.message.len() + error.data.as_ref().map_or(0, |data| data.as_bytes().len())
        }
    }
}

fn split_params(params: &Json) -> Result<Object, RpcError> {
    let members = params
        .small_object()
        .map_err(|error| RpcError::invalid_params(format!("params: {error}")))?;
    if params.as_bytes().len() > MAX_NAME_BYTES {
        for (key, value) in members.iter().filter(|(key, _)| ["name", "uri"].contains(key)) {
            check_name(key, value)?;
        }
    }
    Ok(members)
}

/// Refuses a name or a URI that is too long. `key` says which it is.
pub fn check_name(key: &str, name: &Json) -> Result<(), RpcError> {
    if name.as_bytes().len() > MAX_NAME_BYTES {
        let limit = MAX_NAME_BYTES >> 10;
        return Err(RpcError::invalid_params(format!("`{key}` is longer than {limit} KiB")));
    }
    Ok(())
}

/// A raw line break would end the frame. In valid JSON it can only be white space, so a space
/// means the same.
fn replace_line_breaks(json: &mut [u8]) {
    let mut at = 0;
    while let Some(offset) = memchr::memchr2(b'\n', b'\r', &json[at..]) {
        at += offset;
        json[at] = b' ';
    }
}

/// Whether `value` can be a request id or a progress token: a short string or integer.
pub fn is_id(value: &Json) -> bool {
    let bytes = value.as_bytes();
    let is_integer = || bytes.iter().all(|&byte| byte.is_ascii_digit() || byte == b'-');
    bytes.len() <= MAX_ID_BYTES && (value.is_string() || is_integer())
}

/// The messages of a batch, or `None` if the bytes are not an array.
pub fn split_batch(bytes: &Bytes) -> Option<Result<Vec<Bytes>, Malformed>> {
    if !bytes.trim_ascii_start().starts_with(b"[") {
        return None;
    }
    Some(array_items(bytes))
}

fn array_items(bytes: &Bytes) -> Result<Vec<Bytes>, Malformed> {
    let items = Json::parse(bytes.clone())?.items().unwrap_or_default();
    let messages: Vec<_> = items.take(MAX_BATCH_MESSAGES + 1).map(Json::into_bytes).collect();
    if messages.len() > MAX_BATCH_MESSAGES {
        let reason = format!("A batch holds 1 to {MAX_BATCH_MESSAGES} messages");
        return Err(RpcError::invalid_request(reason).into());
    }
    Ok(messages)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pretty_printed_message_leaves_on_one_line() {
        let text = "{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":{\"a\":[\r\n1,\n\"x\\n\"]}}";
        let line = Message::parse(&Bytes::from(text)).unwrap().to_line();
        let expected = "{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":{\"a\":[  1, \"x\\n\"]}}\n";
        assert_eq!(String::from_utf8(line).unwrap(), expected);
    }

    #[test]
    fn a_null_or_fractional_id_is_not_a_request() {
        for id in ["null", "1.5", "{}", "true"] {
            let text = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping"}}"#);
            let malformed = Message::parse(&Bytes::from(text)).unwrap_err();
            assert_eq!((malformed.id, malformed.error.code), (None, code::INVALID_REQUEST));
        }
    }
}
