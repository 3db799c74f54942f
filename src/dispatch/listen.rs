//! Telling an open stream of changed lists and updated resources.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{Caller, Failure, Gateway, Request};
use crate::policy::normalize_uri;
use crate::protocol::{Feature, Json, Listing, Method, Object, Peer, RpcError, meta};
use crate::table::{Credential, Scope};
use crate::telemetry;
use crate::upstream::{Subscription, Updates, Upstream};

const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_URI: usize = 4096;
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

type Held = (Arc<Upstream>, Subscription);

/// The resources that one session or listen request wants to hear about.
#[derive(Default)]
pub struct Subscriptions {
    /// `None` while the server is down or the caller may not hear from it.
    held: Mutex<HashMap<Arc<str>, Option<Held>>>,
    updates: Arc<Updates>,
}

impl Subscriptions {
    /// Whether the caller may have it.
    async fn add(&self, caller: &Caller, peer: &Peer, uri: &str) -> Result<bool, RpcError> {
        let Some((_, uri)) = caller.resource(uri) else { return Ok(false) };
        let uri: Arc<str> = uri.into();
        {
            let mut held = self.held.lock();
            if held.len() >= MAX_SUBSCRIPTIONS || uri.len() > MAX_URI {
                let limits =
                    format!("At most {MAX_SUBSCRIPTIONS} subscriptions, of {MAX_URI} bytes each");
                return Err(RpcError::invalid_params(limits));
            }
            held.entry(uri.clone()).or_default();
        }
        self.renew(caller, peer, &uri).await;
        Ok(true)
    }

    /// Makes sure that it is held with the upstream that serves the URI now.
    async fn renew(&self, caller: &Caller, peer: &Peer, uri: &Arc<str>) {
        let upstream =
            caller.resource(uri).and_then(|(group, _)| group.upstream(caller.user()).cloned());
        let is_held_with = |upstream| matches!(self.held.lock().get(uri), Some(Some((it, _))) if Arc::ptr_eq(it, upstream));
        let renewed = match &upstream {
            Some(upstream) if is_held_with(upstream) => return,
            Some(upstream) => {
                let owner = caller.owner();
                timeout(SUBSCRIBE_TIMEOUT, upstream.subscribe(&owner, peer, uri, &self.updates))
                    .await
                    .ok()
            }
            None => None,
        };
        let subscription = renewed.and_then(Result::ok);
        let confirmed = subscription.as_ref().map(Subscription::confirmed);
        if let Some(slot) = self.held.lock().get_mut(uri) {
            *slot = upstream.zip(subscription);
        }
        if let Some(confirmed) = confirmed {
            confirmed.await;
        }
    }
}

impl Gateway {
    pub(super) async fn change_subscription(
        &self,
        caller: &mut Caller,
        request: &Request,
        record: &mut telemetry::Call,
    ) -> Result<Object, Failure> {
        let uri = request
            .params
            .text("uri")
            .ok_or_else(|| RpcError::invalid_params("`uri` must be text"))?;
        let sessionless =
            || RpcError::invalid_request("Subscriptions need a session; send `initialize` first");
        let subscriptions = request.subscriptions.as_ref().ok_or_else(sessionless)?;
        record.asked_for(&uri);
        if request.method == Method::Unsubscribe {
            let normal = normalize_uri(&uri);
            subscriptions.held.lock().retain(|held, _| **held != *uri && **held != *normal);
            return Ok(Object::new());
        }
        self.settle_briefly(caller).await?;
        match subscriptions.add(caller, &request.peer, &uri).await? {
            true => Ok(Object::new()),
            false => Err(caller.explain_miss(Listing::Resources, &uri, record)),
        }
    }

    pub(super) async fn listen(
        &self,
        caller: &mut Caller,
        request: &Request,
    ) -> Result<Object, Failure> {
        let filter = request.params.object("notifications");
        let filter =
            filter.ok_or_else(|| RpcError::invalid_params("`notifications` must be an object"))?;
        let (mut honoured, subscriptions) = (Object::new(), Subscriptions::default());
        let mut features = Feature::ALL.to_vec();
        features.retain(|&feature| filter.is_true(feature.filter()) && caller.offers(feature));
        features.iter().for_each(|feature| honoured.set(feature.filter(), Json::TRUE));
        if let Some(uris) = filter.get("resourceSubscriptions").and_then(Json::items) {
            self.settle_briefly(caller).await?;
            let mut granted = Vec::new();
            for uri in uris.into_iter().take(MAX_SUBSCRIPTIONS + 1) {
                if subscriptions
                    .add(caller, &request.peer, &uri.as_str().unwrap_or_default())
                    .await?
                {
                    granted.push(uri);
                }
            }
            honoured.set("resourceSubscriptions", Json::array(granted));
        }
        let tagged = |params: Object| {
            let meta = params.object("_meta").unwrap_or_default();
            params.with("_meta", meta.with(meta::SUBSCRIPTION, request.id.clone()))
        };
        let peer = &request.peer;
        peer.notify(Method::Acknowledged, tagged(Object::new().with("notifications", honoured)));
        self.follow(caller, peer, &features, &subscriptions, tagged).await?;
        Ok(tagged(Object::new()))
    }

    pub async fn until_revoked(&self, credential: Credential) {
        let mut news = self.current.subscribe();
        let expiry = || {
            Caller::new(&self.current, credential.clone(), Scope::All)
                .map(|it| it.principal.expires)
        };
        while let Ok(expires) = expiry() {
            tokio::select! { _ = news.changed() => {}, () = until(expires) => {} }
        }
    }

    /// Notifies `peer` until the gateway closes or, with an error, the caller's access ends.
    pub async fn follow(
        &self,
        caller: &mut Caller,
        peer: &Peer,
        features: &[Feature],
        subscriptions: &Subscriptions,
        tagged: impl Fn(Object) -> Object,
    ) -> Result<(), RpcError> {
        let mut news = self.current.subscribe();
        let mut seen = caller.table.fingerprints(&caller.principal, &caller.scope);
        loop {
            caller.refresh(&self.current)?;
            let now = caller.table.fingerprints(&caller.principal, &caller.scope);
            for &feature in features.iter().filter(|&&it| now[it as usize] != seen[it as usize]) {
                peer.notify(feature.changed(), tagged(Object::new()));
            }
            seen = now;
            let uris: Vec<_> = subscriptions.held.lock().keys().cloned().collect();
            for uri in uris {
                Box::pin(subscriptions.renew(caller, peer, &uri)).await;
            }
            let expires = caller.principal.expires;
            loop {
                let (subscribed, update) = tokio::select! {
                    biased;
                    () = self.closing.cancelled() => return Ok(()),
                    _ = news.changed() => break,
                    () = until(expires) => break,
                    update = subscriptions.updates.next() => update,
                };
                let uri = normalize_uri(&update.text("uri").unwrap_or_default());
                if caller
                    .resource(&subscribed)
                    .is_some_and(|(group, _)| caller.may_read(&group, &uri))
                {
                    peer.notify(Method::ResourceUpdated, tagged(update));
                }
            }
        }
    }
}

async fn until(expiry: Option<Timestamp>) {
    match expiry {
        Some(expiry) => {
            sleep(Timestamp::now().duration_until(expiry).try_into().unwrap_or_default()).await
        }
        None => pending().await,
    }
}
