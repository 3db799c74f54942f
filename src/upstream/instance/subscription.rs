//! One subscriber's subscription to one resource.

use std::sync::Arc;

use tokio::sync::watch;

use super::lease::Leases;
use super::status::{InstanceStatus, Phase};
use crate::protocol::RpcError;
use crate::upstream::session::{Confirmation, Subscriber};

/// Ends when dropped. Until then its leases keep the instance running, unless that is evicted.
pub struct Subscription {
    leases: Leases,
    uri: Arc<str>,
    id: u64,
    confirmation: watch::Receiver<Confirmation>,
}

impl Subscription {
    pub(in crate::upstream) fn new(leases: Leases, uri: &Arc<str>, subscriber: Subscriber) -> Self {
        let instance = leases.serving.instance();
        let (id, confirmation) = instance.events.subscribers.add(uri, subscriber);
        instance.wanted.notify_one();
        Self { leases, uri: uri.clone(), id, confirmation }
    }

    /// Whether its instance has been stopped for good, so that it has to be made again.
    pub fn is_lost(&self) -> bool {
        self.leases.serving.instance().stop.is_cancelled()
    }

    /// Waits for the server's answer. One that is down is asked when it is back, and is no error.
    pub fn confirmed(&self) -> impl Future<Output = Result<(), RpcError>> + use<> {
        let instance = self.leases.serving.instance();
        let shared = instance.shared.clone();
        let mut status = instance.status.subscribe();
        let mut confirmation = self.confirmation.clone();
        let is_down = |status: &InstanceStatus| {
            status.last_start_failed || matches!(status.phase, Phase::NeedsLogin | Phase::Stopped)
        };
        async move {
            let answered = async { confirmation.wait_for(Option::is_some).await.ok()?.clone() };
            let down = async { status.wait_for(is_down).await.is_ok() };
            let answer = tokio::select! {
                answer = answered => answer,
                _ = down => None,
            };
            answer.unwrap_or(Ok(())).map_err(|error| {
                let cause = shared.redact(&error.message);
                RpcError::new(error.code, format!("server `{}`: {cause}", shared.name()))
            })
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.leases.serving.instance().events.subscribers.remove(&self.uri, self.id);
    }
}
