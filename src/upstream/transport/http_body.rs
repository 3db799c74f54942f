//! Reading messages into the inbox from an HTTP body that arrives piece by piece.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::http_status::no_answer;
use super::inbox::Inbox;
use super::state::ChannelState;
use crate::outbound::next_chunk;
use crate::protocol::{CallError, Frame, LineSplitter, Message, SseEvent, SseParser};

/// How long a body may stay open after the answer in it, before its connection is given up.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

/// Reads server-sent events until the stream ends or the request `parent` has its answer.
pub async fn read_events(
    inbox: &Arc<Inbox>,
    parent: Option<u64>,
    events: &mut SseParser,
    body: &mut Incoming,
) -> Result<(), CallError> {
    loop {
        while let Some(event) = events.pop() {
            if let SseEvent::Message(frame) = event {
                inbox.receive_frame(frame, parent);
            }
        }
        if parent.is_some_and(|id| !inbox.state.mux.is_pending(id)) {
            return Ok(());
        }
        let Some(chunk) = next_chunk(body).await? else { return Ok(()) };
        events.push(chunk);
    }
}

/// Reads a JSON body of unknown length until the request `id` has its answer.
///
/// Such a body should be one message, but some servers stream several, one to a line.
pub async fn read_json_lines(
    inbox: &Arc<Inbox>,
    id: u64,
    mut body: Incoming,
) -> Result<(), CallError> {
    let state = &inbox.state;
    let limit = state.settings.message_limit();
    let mut lines = LineSplitter::new(limit);
    let mut reader = JsonLineReader { inbox, id, limit, multi_line_message: None };
    while let Some(chunk) = next_chunk(&mut body).await? {
        lines.push(chunk);
        while let Some(line) = lines.pop() {
            reader.push(line);
        }
        if !state.mux.is_pending(id) {
            discard_rest(state, body);
            return Ok(());
        }
    }
    if let Some(last_line) = lines.finish() {
        reader.push(last_line);
    }
    reader.finish();
    if state.mux.is_pending(id) { Err(no_answer()) } else { Ok(()) }
}

/// Takes each line as a message until one is not. The rest is then one pretty-printed message.
struct JsonLineReader<'a> {
    inbox: &'a Arc<Inbox>,
    id: u64,
    limit: usize,
    /// Is given the lines without their endings, so it joins them into one frame of bounded size.
    multi_line_message: Option<LineSplitter>,
}

impl JsonLineReader<'_> {
    fn push(&mut self, frame: Frame) {
        let line = match frame {
            Frame::Whole(line) => line,
            too_long => return self.inbox.receive_frame(too_long, Some(self.id)),
        };
        if self.multi_line_message.is_none()
            && let Ok(message) = Message::parse(&line)
        {
            self.inbox.receive_message(message, Some(self.id));
        } else if !line.trim_ascii().is_empty() {
            let joined =
                self.multi_line_message.get_or_insert_with(|| LineSplitter::new(self.limit));
            joined.push(line);
            // This finds no line ending, and so only moves the text into the unfinished frame.
            joined.pop();
        }
    }

    fn finish(self) {
        if let Some(mut joined) = self.multi_line_message
            && let Some(frame) = joined.finish()
        {
            self.inbox.receive_frame(frame, Some(self.id));
        }
    }
}

/// Reads a body to its end in the background, because only then can its connection be reused.
pub fn discard_rest(state: &ChannelState, mut body: Incoming) {
    if body.is_end_stream() {
        return;
    }
    state.spawn(async move {
        let read_to_end = async { while let Some(Ok(_)) = body.frame().await {} };
        timeout(DISCARD_TIMEOUT, read_to_end).await.ok();
    });
}
