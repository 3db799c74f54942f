//! The stdio transport: one message a line.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::channel::{Channel, Wire};
use super::instance::Instance;
use crate::launch::{Reader, Sink};
use crate::protocol::{CallError, Message};
use crate::util::{LineReader, write_lines};

const MAX_QUEUED_LINES: usize = 256;

pub struct Writer(mpsc::Sender<Vec<u8>>);

pub fn open(stdin: Sink, stdout: Reader, instance: &Arc<Instance>) -> Arc<Channel> {
    let (lines, queued) = mpsc::channel(MAX_QUEUED_LINES);
    let channel = Channel::new(Wire::Pipe(Writer(lines)), instance);
    let (writing, reading) = (channel.clone(), channel.clone());
    channel.spawn(async move {
        write_lines(queued, stdin).await.ok();
        writing.close("it closed its input");
    });
    channel.spawn(async move {
        let mut lines = LineReader::new(stdout);
        while let Some(frame) = lines.next(|| reading.message_limit()).await {
            reading.receive(frame, None);
        }
        reading.close("it closed its output");
    });
    channel
}

impl Writer {
    pub async fn send(&self, channel: &Channel, message: Message) -> Result<(), CallError> {
        let line = message.to_line();
        drop(message);
        self.0
            .send(line)
            .await
            .map_err(|_| CallError::unsent(channel.mux.closed().unwrap_or_default()))
    }
}
