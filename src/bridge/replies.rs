//! Reading the messages in the gateway's response, whether that is JSON or an event stream.

use http::{Response, StatusCode};
use hyper::body::Incoming;

use crate::outbound::{next_chunk, read_body};
use crate::protocol::{CallError, Frame, Message, RpcError, SseEvent, SseParser, clip, headers};

pub const MAX_MESSAGE_SIZE: usize = 256 << 20;

/// The messages of one response that have not been read yet.
pub enum Replies {
    /// A whole body, which holds one message at most.
    Body(Option<Message>),
    Stream {
        parser: Box<SseParser>,
        body: Incoming,
    },
}

impl Replies {
    /// Fails if the body is a JSON-RPC error, or is no message at all.
    pub async fn read(response: Response<Incoming>) -> Result<Self, RpcError> {
        if headers::has_media_type(response.headers(), &headers::EVENT_STREAM) {
            let parser = Box::new(SseParser::new(MAX_MESSAGE_SIZE));
            return Ok(Self::Stream { parser, body: response.into_body() });
        }
        let status = response.status();
        let body =
            read_body(response.into_body(), MAX_MESSAGE_SIZE).await.map_err(gateway_error)?;
        match Message::parse(&body) {
            Ok(Message::Response { outcome: Err(error), .. }) => Err(error),
            Ok(message) => Ok(Self::Body(Some(message))),
            Err(_) if status == StatusCode::ACCEPTED => Ok(Self::Body(None)),
            Err(_) => {
                let message = format!("HTTP {status}: {}", clip(&String::from_utf8_lossy(&body)));
                Err(gateway_error(CallError::sent(message)))
            }
        }
    }

    /// The end of a stream is an error, because a reader that has its answer reads no further.
    pub async fn next(&mut self) -> Result<Option<Message>, RpcError> {
        match self {
            Self::Body(message) => Ok(message.take()),
            Self::Stream { parser, body } => next_event(parser, body).await.map(Some),
        }
    }
}

async fn next_event(parser: &mut SseParser, body: &mut Incoming) -> Result<Message, RpcError> {
    loop {
        while let Some(event) = parser.pop() {
            if let SseEvent::Message(Frame::Whole(data)) = event {
                return Message::parse(&data).map_err(|malformed| malformed.error);
            }
        }
        match next_chunk(body).await.map_err(gateway_error)? {
            Some(chunk) => parser.push(chunk),
            None => return Err(gateway_error(CallError::sent("it hung up without an answer"))),
        }
    }
}

/// The client's answer when the gateway gave none.
pub fn gateway_error(error: CallError) -> RpcError {
    CallError { message: format!("the gateway: {error}"), ..error }.to_rpc_error()
}
