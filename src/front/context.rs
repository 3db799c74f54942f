//! What a transport knows about a message, besides its bytes.

use std::net::SocketAddr;

use http::{HeaderMap, HeaderName};

use super::session::Session;
use crate::dispatch::Caller;
use crate::protocol::LogLevel;

pub struct MessageContext<'a> {
    pub caller: Caller,
    /// Receiving `initialize` sets it, and the transport then keeps it or sends its token.
    pub session: Option<Session>,
    /// What the session has set with `logging/setLevel`.
    pub log_level: Option<LogLevel>,
    /// Set on stdio and legacy SSE, where a connection is one client, with a session or without.
    pub connection_id: Option<u64>,
    /// Set on Streamable HTTP.
    pub headers: Option<&'a HeaderMap>,
    /// `None` on stdio.
    pub address: Option<SocketAddr>,
}

impl<'a> MessageContext<'a> {
    /// Tells this client from others. `None` on Streamable HTTP with no session.
    pub fn client_id(&self) -> Option<u64> {
        self.connection_id.or(self.session.map(|session| session.id))
    }

    pub fn header_text(&self, name: HeaderName) -> Option<&'a str> {
        self.headers?.get(name)?.to_str().ok()
    }
}
