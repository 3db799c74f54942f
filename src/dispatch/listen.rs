//! Notifying an open stream of changed lists and updated resources.

use std::future::pending;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::caller::Caller;
use super::failure::Failure;
use super::gateway::Gateway;
use super::request::CallerRequest;
use super::stages::explain_miss;
use super::subscriptions::{MAX_SUBSCRIPTIONS, Subscriptions};
use super::tasks::follow::Followers;
use crate::policy::normalize_uri;
use crate::protocol::{Feature, Json, Listing, Method, Object, Peer, RpcError, meta};
use crate::table::{Credential, Scope, Target};
use crate::telemetry;

impl Gateway {
    /// A legacy client's `resources/subscribe` or `resources/unsubscribe`.
    pub(super) async fn change_subscription(
        &self,
        caller: &mut Caller,
        request: &CallerRequest,
        recorder: &mut telemetry::CallRecorder,
    ) -> Result<Object, Failure> {
        let Some(uri) = request.params.text("uri") else {
            return Err(RpcError::invalid_params("`uri` must be text").into());
        };
        let Some(subscriptions) = &request.subscriptions else {
            let message = "Subscriptions need a session; send `initialize` first";
            return Err(RpcError::invalid_request(message).into());
        };
        recorder.set_asked_for(&uri);
        if request.method == Method::Unsubscribe {
            subscriptions.remove(&uri);
            // One that is listed with a credential hidden is subscribed to under the server's URI.
            if let Some((_, own_uri)) = caller.readable_resource(&uri) {
                subscriptions.remove(&own_uri);
            }
            return Ok(Object::new());
        }
        self.wait_for_lists(caller).await?;
        let subscribing = subscriptions.subscribing(self, caller, &request.peer);
        let Some(own_uri) = subscribing.add(&uri).await? else {
            return Err(explain_miss(caller, Listing::Resources, &uri, recorder));
        };
        let confirmed = subscribing.confirm(&own_uri).await;
        // An error is in the server's own words.
        if confirmed.is_err()
            && let Some((group, uri)) = caller.readable_resource(&uri)
        {
            let target = Target::Resource { group: &group, uri: &uri };
            self.mark_unconditionally(caller, target).await?;
        }
        confirmed?;
        Ok(Object::new())
    }

    /// A modern client's `subscriptions/listen`, which lasts as long as its stream.
    pub(super) async fn listen(
        &self,
        caller: &mut Caller,
        request: &CallerRequest,
    ) -> Result<Object, Failure> {
        let Some(wanted) = request.params.small_object("notifications") else {
            return Err(RpcError::invalid_params("`notifications` must be an object").into());
        };
        self.wait_for_upstreams(caller).await?;
        let peer = &request.peer;
        let mut granted = Object::new();
        let mut features = Vec::new();
        for feature in Feature::ALL {
            if wanted.is_true(feature.filter()) && caller.offers(feature) {
                granted.set(feature.filter(), Json::TRUE);
                features.push(feature);
            }
        }
        let mut tasks = Followers::default();
        if let Some(ids) = wanted.get("taskIds").and_then(Json::items) {
            granted.set("taskIds", Box::pin(tasks.add(self, caller, peer, ids)).await?);
        }
        let subscriptions = Subscriptions::default();
        if let Some(uris) = wanted.get("resourceSubscriptions").and_then(Json::items) {
            self.wait_for_lists(caller).await?;
            let subscribing = subscriptions.subscribing(self, caller, peer);
            let mut added = Vec::new();
            // One more than the limit, so that `add` gets to refuse it.
            for uri in uris.take(MAX_SUBSCRIPTIONS + 1) {
                if let Some(own_uri) = subscribing.add(&uri.as_str().unwrap_or_default()).await? {
                    added.push((uri, own_uri));
                }
            }
            for (_, own_uri) in &added {
                // One that its server refuses is left out of the acknowledgement.
                subscribing.confirm(own_uri).await.ok();
            }
            let made = added.into_iter().filter(|(_, own_uri)| subscriptions.contains(own_uri));
            granted.set("resourceSubscriptions", Json::array(made.map(|(uri, _)| uri)));
        }
        // Every message on the stream names the request that opened it.
        let tag = |params: Object| {
            let meta = params.object("_meta").unwrap_or_default();
            params.with("_meta", meta.with(meta::SUBSCRIPTION, request.id.clone()))
        };
        peer.notify(Method::Acknowledged, tag(Object::new().with("notifications", granted)));
        tokio::select! {
            biased;
            ended = self.notify_of_changes(caller, peer, &features, &subscriptions, tag) => ended?,
            never = tasks.notify(peer, tag) => match never {},
        }
        Ok(tag(Object::new()))
    }

    /// Returns when the credential has expired, or a new table no longer accepts it.
    pub async fn until_revoked(&self, credential: Credential) {
        loop {
            // The caller is not kept, so that a long wait does not keep an old table alive.
            let (mut published, expires) =
                match Caller::new(&self.table, credential.clone(), Scope::All) {
                    Ok(caller) => (
                        caller.subscribe(&self.table),
                        credential.expires(caller.principal.expires),
                    ),
                    Err(_) => return,
                };
            tokio::select! {
                _ = published.changed() => {}
                () = sleep_until(expires) => {}
            }
        }
    }

    /// Notifies `peer` until the gateway closes or, with an error, the caller's access ends.
    /// `tag` is applied to the parameters of each notification.
    pub async fn notify_of_changes(
        &self,
        caller: &mut Caller,
        peer: &Peer,
        features: &[Feature],
        subscriptions: &Subscriptions,
        tag: impl Fn(Object) -> Object,
    ) -> Result<(), RpcError> {
        let mut old_lists = caller.list_fingerprints();
        let mut renewed_in = Weak::new();
        // Once for each table, and for each change of a server's state, that may concern the caller.
        loop {
            let published_to_anybody = self.table.subscribe();
            caller.refresh(&self.table)?;
            let mut published = caller.subscribe(&self.table);
            let new_lists = caller.list_fingerprints();
            for &feature in features {
                if new_lists[feature as usize] != old_lists[feature as usize] {
                    peer.notify(feature.changed(), tag(Object::new()));
                }
            }
            old_lists = new_lists;
            let is_new_table = renewed_in.as_ptr() != Arc::as_ptr(&caller.table);
            renewed_in = Arc::downgrade(&caller.table);
            if !subscriptions.is_empty() {
                // Boxed, so that an idle stream's future stays small.
                Box::pin(async {
                    subscriptions.subscribing(self, caller, peer).renew_all(is_new_table).await;
                })
                .await;
                // Another user's instance may be what has to make room.
                if subscriptions.has_lost_any() {
                    published = published_to_anybody;
                }
            }
            // Once for each update of a resource.
            loop {
                let (subscribed_uri, update) = tokio::select! {
                    biased;
                    () = self.closing.cancelled() => return Ok(()),
                    _ = published.changed() => break,
                    () = sleep_until(caller.credential.expires(caller.principal.expires)) => break,
                    update = subscriptions.updates.next() => update,
                };
                if let Some(update) =
                    Box::pin(self.update_for(caller, &subscribed_uri, update)).await
                {
                    peer.notify(Method::ResourceUpdated, tag(update));
                }
                // The next waits in its own queue until the transport has taken this one.
                yield_now().await;
            }
        }
    }

    /// An update as the caller gets it, if they may. It may name a resource below the one that was
    /// subscribed to, so both must be allowed.
    async fn update_for(
        &self,
        caller: &Caller,
        subscribed_uri: &str,
        update: Object,
    ) -> Option<Object> {
        let (group, _) = caller.readable_resource(subscribed_uri)?;
        let updated_uri = normalize_uri(&update.text("uri").unwrap_or_default());
        let targets =
            [subscribed_uri, &updated_uri].map(|uri| Target::Resource { group: &group, uri });
        if !group.lets_read(&caller.principal, &updated_uri)
            || self.is_guarded(caller, targets[0]).await
            || self.is_guarded(caller, targets[1]).await
        {
            return None;
        }
        for target in targets {
            self.mark_unconditionally(caller, target).await.ok()?;
        }
        Some(group.upstream(caller.user())?.hider().hide_message(update))
    }
}

/// For ever, if there is no expiry.
pub(super) async fn sleep_until(expiry: Option<Timestamp>) {
    let Some(expiry) = expiry else { return pending().await };
    sleep(Timestamp::now().duration_until(expiry).try_into().unwrap_or_default()).await;
}
