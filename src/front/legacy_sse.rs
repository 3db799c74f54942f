//! The HTTP+SSE transport of 2024-11-05: a stream down, and a POST to `/message` for each message.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;

use super::duplex::Duplex;
use super::exchange::Framing;
use super::sessions::random_id;
use super::{Front, reply};
use crate::dispatch::Caller;
use crate::http::ResponseBody;
use crate::protocol::RpcError;
use crate::table::{Credential, Scope};

#[derive(Default)]
pub struct Streams(Mutex<HashMap<String, Arc<Open>>>);

struct Open {
    client: Duplex,
    user: Option<Arc<str>>,
    scope: Scope,
}

/// Takes a stream off the list when its response is dropped.
struct Listed(Arc<Front>, String);

impl Drop for Listed {
    fn drop(&mut self) {
        let closed = self.0.streams.0.lock().remove(&self.1);
        drop(closed);
    }
}

impl Front {
    pub(super) fn open_legacy_stream(self: &Arc<Self>, caller: Caller) -> Response<ResponseBody> {
        let id = format!("{:016x}{:016x}", random_id(), random_id());
        let settings = &caller.table.desired.settings;
        // Clients refuse an endpoint on another origin, so by default it names none.
        let public_path = settings.public_url.as_ref().map(|url| url.path().trim_end_matches('/'));
        let base = settings.sse_base.as_deref().or(public_path).unwrap_or_default();
        let endpoint = format!("event: endpoint\ndata: {base}/message?sessionId={id}\n\n");
        let (client, mut queued) = Duplex::new(self, Framing::Event);
        let open =
            Arc::new(Open { client, user: caller.principal.user.clone(), scope: caller.scope });
        self.streams.0.lock().insert(id.clone(), open.clone());
        let mut ending = Box::pin(until_ended(Listed(self.clone(), id), open, caller.credential));
        let mut has_ended = false;
        let events = stream::poll_fn(move |cx| {
            has_ended = has_ended || ending.as_mut().poll(cx).is_ready();
            queued.poll_recv(cx)
        });
        reply::events(Some(endpoint.into()), events.fuse().map(Vec::from))
    }

    pub(super) async fn post_legacy(
        &self,
        caller: Caller,
        head: &Parts,
        body: Incoming,
        address: SocketAddr,
    ) -> Response<ResponseBody> {
        let principal = caller.principal.clone();
        let mut query =
            url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let id = query.find(|(name, _)| name == "sessionId").unwrap_or_default().1;
        let open = self.streams.0.lock().get(&*id).cloned();
        // A token may be good for one server's routes only.
        let is_within = |open: &Open| caller.scope == Scope::All || caller.scope == open.scope;
        let Some(open) = open.filter(|open| open.user == principal.user && is_within(open)) else {
            let error = RpcError::invalid_request("Session not found; open /sse again");
            return self.turn_away(Some(&principal), address, StatusCode::NOT_FOUND, error.into());
        };
        let (bytes, share) =
            match self.read_body(body, caller.table.desired.settings.limits.request_size).await {
                Ok(read) => read,
                Err((status, error)) => {
                    return self.turn_away(Some(&principal), address, status, error.into());
                }
            };
        match open.client.accept(
            Caller { scope: open.scope.clone(), ..caller },
            Some(address),
            &bytes,
            share,
        ) {
            Ok(()) => reply::empty(StatusCode::ACCEPTED),
            Err(malformed) => reply::error(reply::status_of(&malformed), malformed),
        }
    }
}

/// Returns when the stream's owner is revoked, or the gateway closes and the calls have finished.
async fn until_ended(listed: Listed, open: Arc<Open>, credential: Credential) {
    let gateway = &listed.0.gateway;
    if gateway.closing.run_until_cancelled(gateway.until_revoked(credential)).await.is_none() {
        open.client.finish_calls().await;
    }
}
