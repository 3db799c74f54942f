//! The bridge's main loop: reading the client's lines, and starting a task for each message.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::relay::Relay;
use super::replies::MAX_MESSAGE_SIZE;
use crate::outbound::Client;
use crate::protocol::{Frame, Malformed, Message, Method, RpcError, split_batch};
use crate::util::{LineReader, write_lines};

/// After stdin has ended, how long the calls get to finish, and then their answers to be written.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CALLS: usize = 4096;
const MAX_QUEUED_LINES: usize = 16;

/// Runs until stdin ends.
pub async fn run(client: Client) {
    let (stdout, output) = mpsc::channel(MAX_QUEUED_LINES);
    let writer = tokio::spawn(write_lines(output, tokio::io::stdout()));
    let mut bridge = Bridge {
        relay: Relay::new(client, stdout),
        calls: JoinSet::new(),
        streams: JoinSet::new(),
    };
    let mut lines = LineReader::new(tokio::io::stdin());
    while let Some(frame) = lines.next(|| MAX_MESSAGE_SIZE).await {
        bridge.wait_for_room().await;
        bridge.receive_line(frame).await;
    }
    bridge.shut_down().await;
    timeout(DRAIN_TIMEOUT, writer).await.ok();
}

struct Bridge {
    relay: Arc<Relay>,
    /// The tasks that end with an answer, and that a shutdown waits for.
    calls: JoinSet<()>,
    /// The notification streams, which never end by themselves.
    streams: JoinSet<()>,
}

impl Bridge {
    async fn wait_for_room(&mut self) {
        // A `JoinSet` keeps a finished task until it is joined.
        while self.calls.try_join_next().is_some() {}
        while self.streams.try_join_next().is_some() {}
        if self.calls.len() >= MAX_CALLS {
            self.calls.join_next().await;
        }
    }

    async fn receive_line(&mut self, frame: Frame) {
        let line = match frame {
            Frame::Whole(line) => line,
            Frame::TooLong(outline) | Frame::NoRoom(outline, _) => {
                let error = RpcError::too_large(MAX_MESSAGE_SIZE);
                return self
                    .relay
                    .send_to_client(&Malformed { id: outline.id, error }.into())
                    .await;
            }
        };
        if line.trim_ascii().is_empty() {
            return;
        }
        // A batch's answers come one by one, which its client must match by id in any case.
        let messages = match split_batch(&line) {
            Some(Ok(messages)) => messages,
            Some(Err(malformed)) => return self.relay.send_to_client(&malformed.into()).await,
            None => vec![line],
        };
        for bytes in messages {
            match Message::parse(&bytes) {
                Ok(message) => self.receive_message(message).await,
                Err(malformed) => self.relay.send_to_client(&malformed.into()).await,
            }
        }
    }

    async fn receive_message(&mut self, message: Message) {
        match &message {
            Message::Request { method: Method::Initialize, .. } => {
                // Not in a task, because the next message needs the session that this one opens.
                self.relay.forward(message).await;
                self.streams.abort_all();
                self.streams.spawn(self.relay.clone().follow_session());
            }
            Message::Request { method: Method::Listen, .. } => {
                self.streams.spawn(self.relay.forward_task(message));
            }
            Message::Notification { method: Method::Cancelled, params } => {
                let id = params.get("requestId");
                let was_modern = id.is_some_and(|id| self.relay.cancel_modern_request(id));
                if !was_modern {
                    self.calls.spawn(self.relay.forward_task(message));
                }
            }
            _ => {
                self.calls.spawn(self.relay.forward_task(message));
            }
        }
    }

    /// Also drops the relay, which closes stdout's queue and so lets its writer end.
    async fn shut_down(mut self) {
        timeout(DRAIN_TIMEOUT, self.calls.join_all()).await.ok();
        self.streams.shutdown().await;
        self.relay.end_session().await;
    }
}
