//! The stdio transport: one message a line.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::inbox::Inbox;
use super::mux::CloseReason;
use super::state::ChannelState;
use crate::capacity::Share;
use crate::launch::{ServerInput, ServerOutput};
use crate::protocol::{CallError, Message};
use crate::util::{LineReader, write_lines};

const MAX_QUEUED_LINES: usize = 256;

pub struct StdioTransport {
    state: Arc<ChannelState>,
    /// The queue of the task that writes to the server's stdin.
    lines: mpsc::Sender<Bytes>,
}

impl StdioTransport {
    /// Spawns the task that writes to `stdin`. If that pipe closes, so does the channel.
    pub fn start(stdin: ServerInput, state: &Arc<ChannelState>) -> Self {
        let (lines, queued_lines) = mpsc::channel(MAX_QUEUED_LINES);
        state.spawn(write_stdin(queued_lines, stdin, state.clone()));
        Self { state: state.clone(), lines }
    }

    /// The line is charged to `memory` until it is written, even if its call has ended by then.
    pub async fn send(&self, message: Message, memory: &Share) -> Result<(), CallError> {
        let line = memory.hold(message.to_line().into())?;
        // A large payload is not kept twice while the queue is full.
        drop(message);
        self.lines.send(line).await.map_err(|_| self.state.close_reason().to_unsent_error())
    }

    pub async fn until_queue_is_empty(&self) {
        self.lines.reserve_many(MAX_QUEUED_LINES).await.ok();
    }
}

async fn write_stdin(lines: mpsc::Receiver<Bytes>, stdin: ServerInput, state: Arc<ChannelState>) {
    write_lines(lines, stdin).await.ok();
    state.close(&CloseReason::new("it closed its input"));
}

/// Reads until the pipe closes, and then closes the channel.
pub async fn read_stdout(stdout: ServerOutput, inbox: Arc<Inbox>) {
    let mut lines = LineReader::new(stdout).charged_to(&inbox.state.settings.memory);
    while let Some(frame) = lines.next(|| inbox.state.settings.message_limit()).await {
        inbox.receive_frame(frame, None).await;
    }
    inbox.state.output_read.cancel();
    inbox.state.close(&CloseReason::new("it closed its output"));
}
