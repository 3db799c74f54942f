//! Sending one message to the gateway, and passing what comes back to the client.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::connection::GatewayConnection;
use super::replies::Replies;
use super::session::named_revision;
use crate::outbound::Client;
use crate::protocol::{Feature, Json, Message, Method, Object, Revision, RpcError};
use crate::util::Escaped;

/// The pause before a stream that has ended is opened again.
const REOPEN_INTERVAL: Duration = Duration::from_millis(250);

pub struct Relay {
    gateway: GatewayConnection,
    stdout: mpsc::Sender<Vec<u8>>,
    /// The modern requests in flight, by id. Over HTTP they are cancelled by disconnecting.
    modern_requests: Mutex<HashMap<Json, CancellationToken>>,
}

impl Relay {
    pub fn new(client: Client, stdout: mpsc::Sender<Vec<u8>>) -> Arc<Self> {
        let gateway = GatewayConnection::new(client);
        Arc::new(Self { gateway, stdout, modern_requests: Mutex::default() })
    }

    pub async fn send_to_client(&self, message: &Message) {
        self.stdout.send(message.to_line()).await.ok();
    }

    /// Sends a message and passes on what comes back. A request always gets an answer.
    pub async fn forward(&self, message: Message) {
        let forwarded = match &message {
            Message::Request { method: Method::Listen, .. } => self.listen(&message).await,
            _ => self.post(&message).await,
        };
        let Err(error) = forwarded else { return };
        match message {
            Message::Request { id, .. } => {
                self.send_to_client(&Message::response(id, Err(error))).await;
            }
            _ => {
                writeln!(std::io::stderr(), "remora bridge: {}", Escaped(&error.message)).ok();
            }
        }
    }

    /// [`Relay::forward`] as a task, which [`Relay::cancel_modern_request`] can end.
    ///
    /// The request is registered before the task runs, since the next line may cancel it.
    pub fn forward_task(self: &Arc<Self>, message: Message) -> impl Future<Output = ()> + use<> {
        let cancelled = CancellationToken::new();
        let modern_id = modern_request_id(&message).cloned();
        if let Some(id) = &modern_id {
            self.modern_requests.lock().insert(id.clone(), cancelled.clone());
        }
        let relay = self.clone();
        async move {
            cancelled.run_until_cancelled(relay.forward(message)).await;
            if let Some(id) = modern_id {
                relay.modern_requests.lock().remove(&id);
            }
        }
    }

    /// Returns false if no modern request with this id is in flight.
    pub fn cancel_modern_request(&self, id: &Json) -> bool {
        let Some(cancelled) = self.modern_requests.lock().remove(id) else { return false };
        cancelled.cancel();
        true
    }

    /// Passes on a legacy session's notifications, and reopens their stream whenever it ends.
    pub async fn follow_session(self: Arc<Self>) {
        let mut is_reopening = false;
        while self.gateway.has_session() {
            if let Ok(mut notifications) = self.gateway.open_stream().await {
                if is_reopening {
                    self.gateway.restore_settings().await;
                    let is_offered = |feature| self.gateway.offers(feature);
                    self.announce_list_changes(is_offered, &Object::new()).await;
                }
                while let Ok(Some(notification)) = notifications.next().await {
                    self.send_to_client(&notification).await;
                }
            }
            is_reopening = true;
            sleep(REOPEN_INTERVAL).await;
        }
    }

    pub async fn end_session(&self) {
        self.gateway.end_session().await;
    }

    async fn post(&self, message: &Message) -> Result<(), RpcError> {
        let mut replies = self.gateway.post(message).await?;
        while let Some(reply) = replies.next().await? {
            let Message::Response { outcome, .. } = reply else {
                self.send_to_client(&reply).await;
                continue;
            };
            let result = outcome?;
            self.gateway.remember(message, &result);
            if let Message::Request { id, .. } = message {
                self.send_to_client(&Message::response(id.clone(), Ok(result))).await;
            }
            break;
        }
        Ok(())
    }

    /// Serves `subscriptions/listen`. To the client it is one stream, however often it is reopened.
    async fn listen(&self, request: &Message) -> Result<(), RpcError> {
        let mut is_acknowledged = false;
        loop {
            match self.gateway.post(request).await {
                Ok(replies) => self.pass_on_listen_stream(replies, &mut is_acknowledged).await?,
                Err(error) if !is_acknowledged => return Err(error),
                Err(_) => {}
            }
            sleep(REOPEN_INTERVAL).await;
        }
    }

    /// Returns when the stream ends, with an error only if that was the gateway's answer.
    async fn pass_on_listen_stream(
        &self,
        mut replies: Replies,
        is_acknowledged: &mut bool,
    ) -> Result<(), RpcError> {
        while let Ok(Some(reply)) = replies.next().await {
            match reply {
                Message::Response { outcome: Err(error), .. } => return Err(error),
                // The gateway is shutting down, which the client is not to notice.
                Message::Response { outcome: Ok(_), .. } => {}
                // The stream has been reopened. The client already has its acknowledgement.
                Message::Notification { method: Method::Acknowledged, params }
                    if *is_acknowledged =>
                {
                    let granted = params.object("notifications").unwrap_or_default();
                    let is_granted = |feature: Feature| granted.is_true(feature.filter());
                    // Its `_meta` names the listen request, as each notification's must.
                    let meta = params.object("_meta").unwrap_or_default();
                    let params = Object::new().with("_meta", meta);
                    self.announce_list_changes(is_granted, &params).await;
                }
                notification => {
                    *is_acknowledged = true;
                    self.send_to_client(&notification).await;
                }
            }
        }
        Ok(())
    }

    /// Tells the client that its lists have changed, as they may have while a stream was closed.
    async fn announce_list_changes(&self, is_wanted: impl Fn(Feature) -> bool, params: &Object) {
        for feature in Feature::ALL {
            if is_wanted(feature) {
                let method = feature.changed();
                self.send_to_client(&Message::Notification { method, params: params.clone() })
                    .await;
            }
        }
    }
}

fn modern_request_id(message: &Message) -> Option<&Json> {
    let Message::Request { id, .. } = message else { return None };
    if named_revision(message)? == Revision::MODERN.as_str() { Some(id) } else { None }
}
