//! A handle to one task of a modern server.

use std::sync::Arc;

use tokio::sync::Notify;

use super::lease::Leases;
use crate::protocol::tasks::{self, TaskIdentity};
use crate::protocol::{Json, Method, Peer};
use crate::upstream::session::listen_to_task;
use crate::upstream::transport::{Creator, UpstreamReply, UpstreamRequest};

/// Until it is dropped, its leases keep the task's instance running, unless that is evicted.
pub struct UpstreamTask {
    leases: Leases,
    identity: TaskIdentity,
    creator: Creator,
    peer: Arc<Peer>,
}

impl UpstreamTask {
    pub(in crate::upstream) fn new(
        leases: Leases,
        identity: TaskIdentity,
        creator: Creator,
        peer: Arc<Peer>,
    ) -> Self {
        Self { leases, identity, creator, peer }
    }

    pub async fn get(&self) -> UpstreamReply {
        Ok(match self.send(self.request(Method::GetTask)).await? {
            Ok(task) if self.identity.differs_from(&task) => Err(tasks::unknown_task()),
            outcome => outcome,
        })
    }

    pub async fn update(&self, input_responses: Json) -> UpstreamReply {
        let mut request = self.request(Method::UpdateTask);
        request.params.set("inputResponses", input_responses);
        self.change(request).await
    }

    pub async fn cancel(&self) -> UpstreamReply {
        self.change(self.request(Method::CancelTask)).await
    }

    /// For one who cannot wait. A server that is down is not started for it.
    pub fn cancel_in_background(&self) {
        let connection = self.leases.serving.instance().status.borrow().open_connection();
        if let Some(channel) = connection.as_ref().map(|connection| &connection.channel)
            && !channel.state.tasks.is_another_callers(&self.identity.id, self.creator)
        {
            channel.request_in_background(self.request(Method::CancelTask));
        }
    }

    /// Notifies `changed` whenever the server announces a change, for as long as it does.
    pub async fn listen(&self, changed: &Notify) {
        if let Ok(connection) = self.leases.serving.connection().await
            && connection.revision().is_modern()
        {
            listen_to_task(&connection, &self.identity.id, changed).await;
        }
    }

    /// Returns once its instance has been stopped for good.
    pub async fn until_lost(&self) {
        self.leases.serving.instance().stop.cancelled().await;
    }

    fn request(&self, method: Method) -> UpstreamRequest {
        UpstreamRequest::about_task(method, &self.identity.id, Some(self.peer.clone()))
    }

    /// Looks first, since the id may have come to mean another task.
    async fn change(&self, request: UpstreamRequest) -> UpstreamReply {
        if let Err(error) = self.get().await? {
            return Ok(Err(error));
        }
        self.send(request).await
    }

    /// An error names the server, and holds no secret.
    async fn send(&self, request: UpstreamRequest) -> UpstreamReply {
        let for_caller = |error| self.leases.serving.instance().shared.for_caller(error);
        let connection = self.leases.serving.connection().await.map_err(for_caller)?;
        let channel = &connection.channel;
        let is_unknown = || channel.state.tasks.is_another_callers(&self.identity.id, self.creator);
        if !connection.revision().is_modern() || is_unknown() {
            return Ok(Err(tasks::unknown_task()));
        }
        let outcome = connection.call(&request).await.map_err(for_caller)?;
        if is_unknown() {
            return Ok(Err(tasks::unknown_task()));
        }
        Ok(channel.conceal(outcome).map(|task| channel.conceal_task(task)))
    }
}
