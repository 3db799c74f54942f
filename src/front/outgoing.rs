//! What is sent to a client, and how each transport frames it.

use bytes::{Buf, Bytes};

use super::reply::retry_after_seconds;
use crate::capacity::{Buffer, Charge, NoRoom, Share};
use crate::protocol::Message;

const EVENT_START: &[u8] = b"event: message\ndata: ";
const EVENT_END: &[u8] = b"\n\n";

/// What goes into one body, line or event. It is charged to its caller until it has been written.
pub struct Outgoing {
    pub kind: Kind,
    /// Written as an event, of which the other framings are slices.
    event: Buffer,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Notification,
    Question,
    /// A result, or the answers to a batch.
    Answer,
    Error {
        code: i64,
        retry_after_seconds: Option<u64>,
    },
}

#[derive(Clone, Copy)]
pub enum Framing {
    /// A whole HTTP body.
    Body,
    /// A line on stdout.
    Line,
    /// A server-sent event.
    Event,
}

impl Outgoing {
    /// Takes as much of `charge` as it needs, and grows it if that is more.
    pub fn new(message: Message, charge: &mut Charge) -> Result<Self, NoRoom> {
        let kind = match &message {
            Message::Notification { .. } => Kind::Notification,
            Message::Request { .. } => Kind::Question,
            Message::Response { outcome: Ok(_), .. } => Kind::Answer,
            Message::Response { outcome: Err(error), .. } => {
                Kind::Error { code: error.code, retry_after_seconds: retry_after_seconds(error) }
            }
        };
        let event = message.framed(EVENT_START, EVENT_END);
        // This frees what was charged when the message arrived, which makes room for the copy.
        drop(message);
        Ok(Self { kind, event: Buffer::of(event, charge)? })
    }

    /// Whether it is the last that its request sends.
    pub fn is_answer(&self) -> bool {
        matches!(self.kind, Kind::Answer | Kind::Error { .. })
    }

    /// The answers to a batch as one, or `None` if there are none. Each is dropped once it has been
    /// copied, and its charge goes with the copy.
    pub fn join(answers: Vec<Self>, memory: &Share) -> Option<Self> {
        let mut event = Vec::with_capacity(answers.iter().map(Self::size).sum::<usize>() + 2);
        let mut charge = memory.empty_charge();
        for answer in answers {
            let (bytes, mut its_charge) = answer.event.into_parts();
            if event.is_empty() {
                event.extend_from_slice(EVENT_START);
                event.push(b'[');
            } else {
                event.push(b',');
            }
            event.extend_from_slice(&bytes[EVENT_START.len()..bytes.len() - EVENT_END.len()]);
            charge.absorb(&mut its_charge);
        }
        if event.is_empty() {
            return None;
        }
        event.push(b']');
        event.extend_from_slice(EVENT_END);
        Some(Self { kind: Kind::Answer, event: Buffer::from_parts(event, charge) })
    }

    pub fn size(&self) -> usize {
        self.event.as_ref().len()
    }

    pub fn into_bytes(self, framing: Framing) -> Bytes {
        let (skipped_start, skipped_end) = match framing {
            Framing::Body => (EVENT_START.len(), EVENT_END.len()),
            Framing::Line => (EVENT_START.len(), EVENT_END.len() - 1),
            Framing::Event => (0, 0),
        };
        let mut bytes = Bytes::from(self.event);
        bytes.truncate(bytes.len() - skipped_end);
        bytes.advance(skipped_start);
        bytes
    }

    pub fn into_event(self) -> Bytes {
        self.into_bytes(Framing::Event)
    }
}
