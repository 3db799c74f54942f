//! The HTTP+SSE transport of 2024-11-05: a client POSTs its messages, and all answers come on one
//! event stream.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use http::{Response, StatusCode, Uri};
use hyper::body::Incoming;
use jiff::Timestamp;
use parking_lot::Mutex;
use percent_encoding::utf8_percent_encode;

use super::duplex::Duplex;
use super::endpoint::MESSAGE_PATH;
use super::outgoing::Framing;
use super::refusal::Refusal;
use super::reply;
use super::request_body::read_body;
use super::session::random_id;
use super::shared::Front;
use crate::dispatch::Caller;
use crate::http::{ResponseBody, sse_base};
use crate::protocol::RpcError;
use crate::table::{Credential, Scope};
use crate::util::COMPONENT;

/// The open streams.
pub struct SseConnections {
    front: Arc<Front>,
    /// By the `sessionId` that the client puts in the query of each POST.
    by_id: Mutex<HashMap<String, Arc<SseConnection>>>,
}

struct SseConnection {
    duplex: Duplex,
    user: Option<Arc<str>>,
    /// The issue time of its id, which ties it to one account of that name.
    issued: i64,
    scope: Scope,
}

impl SseConnections {
    pub fn new(front: Arc<Front>) -> Arc<Self> {
        Arc::new(Self { front, by_id: Mutex::default() })
    }

    /// Opens a stream, whose first event tells the client where to POST. `server` is the one that
    /// the request's path names.
    pub fn open(self: &Arc<Self>, caller: Caller, server: Option<&str>) -> Response<ResponseBody> {
        let id = format!("{:016x}{:016x}", random_id(), random_id());
        let base = sse_base(&caller.table.desired.settings);
        let path = match (&caller.credential, server) {
            // A token may be valid at this server's endpoints alone.
            (Credential::ProviderToken(_) | Credential::Grant { .. }, Some(server)) => {
                format!("{MESSAGE_PATH}/{}", utf8_percent_encode(server, COMPONENT))
            }
            _ => MESSAGE_PATH.into(),
        };
        let endpoint = format!("event: endpoint\ndata: {base}{path}?sessionId={id}\n\n");

        let (duplex, mut output) = Duplex::new(&self.front, Framing::Event);
        let user = caller.principal.user.clone();
        let issued = caller.principal.account.issue_time(Timestamp::now()).as_second();
        let connection = Arc::new(SseConnection { duplex, user, issued, scope: caller.scope });
        self.by_id.lock().insert(id.clone(), connection.clone());
        let registration = Registration { connections: self.clone(), id, connection };

        // When `keep_open` returns, the duplex is dropped. That closes `output`, which still yields
        // what is queued and then ends the stream.
        let mut keep_open = Box::pin(registration.keep_open(caller.credential));
        let mut is_open = true;
        let events = stream::poll_fn(move |cx| {
            if is_open && keep_open.as_mut().poll(cx).is_ready() {
                is_open = false;
            }
            output.poll_recv(cx)
        });
        reply::event_stream(Some(endpoint.into()), events.fuse())
    }

    /// Takes a message for an open stream, on which its answer will come.
    pub async fn post(
        &self,
        caller: Caller,
        uri: &Uri,
        body: Incoming,
        client: SocketAddr,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let Some(connection) = self.find(&caller, uri) else {
            let error = RpcError::invalid_request("Session not found; open /sse again");
            return Err(Refusal::new(StatusCode::NOT_FOUND, error));
        };
        let max_size = caller.table.desired.settings.limits.request_size;
        let charge = self.front.memory_of(&caller).empty_charge();
        let body = read_body(body, max_size, charge.share()).await?;
        let caller = Caller { scope: connection.scope.clone(), ..caller };
        match connection.duplex.receive(caller, Some(client), &body, charge) {
            Ok(()) => Ok(reply::empty(StatusCode::ACCEPTED)),
            // Not an `Err`, because the duplex has already added it to the request log.
            Err(malformed) => Ok(Refusal::from(malformed).into_response()),
        }
    }

    /// The connection that the query names, if the caller may use it.
    fn find(&self, caller: &Caller, uri: &Uri) -> Option<Arc<SseConnection>> {
        let mut query = url::form_urlencoded::parse(uri.query()?.as_bytes());
        let (_, id) = query.find(|(name, _)| name == "sessionId")?;
        let connection = self.by_id.lock().get(&*id)?.clone();
        // A token for one server's endpoints must not reach a stream that serves more.
        let covers_scope = caller.scope == Scope::All || caller.scope == connection.scope;
        let is_own = connection.user == caller.principal.user
            && caller.principal.account.owns_token(connection.issued);
        if is_own && covers_scope { Some(connection) } else { None }
    }
}

/// Keeps a connection in [`SseConnections`] until it is dropped.
struct Registration {
    connections: Arc<SseConnections>,
    id: String,
    connection: Arc<SseConnection>,
}

impl Registration {
    /// Returns when the credential is revoked, or the gateway closes and the calls have finished.
    async fn keep_open(self, credential: Credential) {
        let gateway = &self.connections.front.gateway;
        match gateway.closing.run_until_cancelled(gateway.until_revoked(credential)).await {
            Some(()) => tracing::debug!(
                user = self.connection.user.as_deref(),
                "closing an SSE stream whose credential is no longer valid"
            ),
            None => self.connection.duplex.wait_for_calls().await,
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // `self.connection` is dropped after this, so the session is not ended under the lock.
        self.connections.by_id.lock().remove(&self.id);
    }
}
