//! What is sent to a client, and how each transport frames it.

use crate::protocol::Message;

/// What goes into one body, line or event.
pub enum Outgoing {
    /// A notification or a question, which comes before the answer.
    Interim(Message),
    Answer(Message),
    BatchAnswer(Vec<Message>),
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
    pub fn to_bytes(&self, framing: Framing) -> Vec<u8> {
        let (prefix, suffix): (&[u8], &[u8]) = match framing {
            Framing::Body => (b"", b""),
            Framing::Line => (b"", b"\n"),
            Framing::Event => (b"event: message\ndata: ", b"\n\n"),
        };
        match self {
            Self::Interim(message) | Self::Answer(message) => message.framed(prefix, suffix),
            Self::BatchAnswer(answers) => {
                let answers: Vec<_> = answers.iter().map(Message::to_bytes).collect();
                [prefix, b"[", &answers.join(&b','), b"]", suffix].concat()
            }
        }
    }

    pub fn into_event(self) -> Vec<u8> {
        self.to_bytes(Framing::Event)
    }
}
