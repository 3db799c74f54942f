//! Carrying a stdio client's messages to a gateway on HTTP, through that gateway's restarts.

mod link;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::outbound::Client;
use crate::protocol::{
    Feature, Frame, Json, Malformed, Message, Method, Object, Revision, RpcError, split_batch,
};
use crate::util::{LineReader, write_lines};
use link::{Link, MAX_MESSAGE, Posted};

const REOPEN_AFTER: Duration = Duration::from_millis(250);
/// How long calls get to finish after the client's input has ended.
const LAST_CALLS: Duration = Duration::from_secs(30);
const MAX_IN_FLIGHT: usize = 4096;

struct Bridge {
    link: Link,
    out: mpsc::Sender<Vec<u8>>,
    /// The modern requests in flight, which are cancelled by hanging up.
    hang_ups: Mutex<HashMap<Json, CancellationToken>>,
}

/// Runs until stdin ends.
pub async fn run(client: Client) {
    let (out, queued) = mpsc::channel(16);
    let writing = tokio::spawn(write_lines(queued, tokio::io::stdout()));
    let bridge = Arc::new(Bridge { link: Link::new(client), out, hang_ups: Mutex::default() });
    let (mut lines, mut calls, mut streams) =
        (LineReader::new(tokio::io::stdin()), JoinSet::new(), JoinSet::new());
    while let Some(frame) = lines.next(|| MAX_MESSAGE).await {
        while calls.try_join_next().or_else(|| streams.try_join_next()).is_some() {}
        if calls.len() >= MAX_IN_FLIGHT {
            calls.join_next().await;
        }
        let line = match frame {
            Frame::Whole(line) if line.trim_ascii().is_empty() => continue,
            Frame::Whole(line) => line,
            Frame::TooLong(outline) => {
                bridge
                    .say(
                        &Malformed { id: outline.id, error: RpcError::too_large(MAX_MESSAGE) }
                            .into(),
                    )
                    .await;
                continue;
            }
        };
        // The answers to a batch come singly, which its client must match by id in any case.
        let all = split_batch(&line).and_then(Result::ok).unwrap_or_else(|| vec![line]);
        for message in all.iter().map(Message::parse) {
            match message {
                Err(malformed) => bridge.say(&malformed.into()).await,
                // What follows needs the session that this opens.
                Ok(message @ Message::Request { method: Method::Initialize, .. }) => {
                    bridge.clone().carry(message).await;
                    streams.abort_all();
                    streams.spawn(bridge.clone().follow_session());
                }
                Ok(message @ Message::Request { method: Method::Listen, .. }) => {
                    streams.spawn(bridge.cancellable(message));
                }
                Ok(Message::Notification { method: Method::Cancelled, params })
                    if bridge.hang_up(&params) => {}
                Ok(message) => drop(calls.spawn(bridge.cancellable(message))),
            }
        }
    }
    timeout(LAST_CALLS, calls.join_all()).await.ok();
    streams.shutdown().await;
    bridge.link.end_session().await;
    drop(bridge);
    timeout(LAST_CALLS, writing).await.ok();
}

impl Bridge {
    async fn say(&self, message: &Message) {
        self.out.send(message.to_line()).await.ok();
    }

    fn hang_up(&self, params: &Object) -> bool {
        let token = params.get("requestId").and_then(|id| self.hang_ups.lock().remove(id));
        token.inspect(CancellationToken::cancel).is_some()
    }

    fn cancellable(self: &Arc<Self>, message: Message) -> impl Future<Output = ()> + use<> {
        let (bridge, token) = (self.clone(), CancellationToken::new());
        let id = match &message {
            Message::Request { id, .. }
                if link::revision_of(&message) == Some(Revision::MODERN) =>
            {
                Some(id.clone())
            }
            _ => None,
        };
        self.hang_ups.lock().extend(id.clone().map(|id| (id, token.clone())));
        async move {
            token.run_until_cancelled(bridge.clone().carry(message)).await;
            id.inspect(|id| drop(bridge.hang_ups.lock().remove(id)));
        }
    }

    /// Sends a message and passes on what comes back. A request always gets an answer.
    async fn carry(self: Arc<Self>, message: Message) {
        let failure = match &message {
            Message::Request { method: Method::Listen, .. } => self.listen(&message).await,
            _ => self.relay(&message).await,
        };
        match (failure, message) {
            (Err(error), Message::Request { id, .. }) => {
                self.say(&Message::response(id, Err(error))).await
            }
            (Err(error), _) => eprintln!("remora bridge: {}", error.message),
            (Ok(()), _) => {}
        }
    }

    async fn relay(&self, message: &Message) -> Result<(), RpcError> {
        let mut replies = self.link.post(message).await?;
        while let Some(reply) = replies.next().await? {
            if let Message::Response { outcome, .. } = reply {
                let result = outcome?;
                self.link.learn(message, &result);
                if let Message::Request { id, .. } = message {
                    self.say(&Message::response(id.clone(), Ok(result))).await;
                }
                break;
            }
            self.say(&reply).await;
        }
        Ok(())
    }

    /// To the client it is one stream, however often it has to be opened.
    async fn listen(&self, message: &Message) -> Result<(), RpcError> {
        let mut is_acknowledged = false;
        loop {
            let mut replies = match self.link.post(message).await {
                Err(error) if !is_acknowledged => return Err(error),
                opened => opened.unwrap_or_else(|_| Posted::Nothing),
            };
            while let Ok(Some(reply)) = replies.next().await {
                match reply {
                    Message::Response { outcome, .. } => drop(outcome?),
                    Message::Notification { method: Method::Acknowledged, params }
                        if is_acknowledged =>
                    {
                        let filter = params.object("notifications").unwrap_or_default();
                        let tag =
                            Object::new().with("_meta", params.object("_meta").unwrap_or_default());
                        self.announce_changes(|feature| filter.is_true(feature.filter()), &tag)
                            .await;
                    }
                    note => {
                        is_acknowledged = true;
                        self.say(&note).await;
                    }
                }
            }
            sleep(REOPEN_AFTER).await;
        }
    }

    async fn follow_session(self: Arc<Self>) {
        let mut is_first = true;
        while self.link.has_session() {
            if let Ok(mut notes) = self.link.open_stream(!is_first).await {
                if !is_first {
                    self.announce_changes(|feature| self.link.offers(feature), &Object::new())
                        .await;
                }
                while let Ok(Some(note)) = notes.next().await {
                    self.say(&note).await;
                }
            }
            is_first = false;
            sleep(REOPEN_AFTER).await;
        }
    }

    /// The gateway may have come back with other files.
    async fn announce_changes(&self, is_wanted: impl Fn(Feature) -> bool, params: &Object) {
        for feature in Feature::ALL {
            if is_wanted(feature) {
                self.say(&Message::Notification {
                    method: feature.changed(),
                    params: params.clone(),
                })
                .await;
            }
        }
    }
}
