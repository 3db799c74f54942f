//! HTTP clients, with their TLS settings and credentials.
//!
//! [`Outbound`] makes each [`Client`]. A request passes through these layers, from the top:
//!
//! - `session_client`, which only MCP sessions have, returns the server's cookies.
//! - `client` adds an OAuth token if the server needs one, which it gets from [`oauth`].
//! - `endpoint` adds the configured credentials and follows redirects. OAuth's own requests start
//!   here.
//! - `pool` finds an idle connection, or has `connector` open one.
//!
//! `room` bounds the connections, and shares them between callers and between servers. A response's
//! body is read through [`DecodedBody`].

mod body;
mod client;
mod connector;
mod cookies;
mod credentials;
mod dialer;
mod endpoint;
mod factory;
mod failure;
pub mod oauth;
mod pool;
mod pools;
mod proxy;
mod redirect;
mod resend;
mod resolver;
mod room;
mod session_client;
mod stream;
#[cfg(test)]
mod testing;
mod tls;
mod tunnel;
mod untrusted;
mod uri;
mod valkey;
mod version;

pub use body::{BodyLimit, DecodedBody, NOT_UTF8, is_text_type};
pub use client::Client;
pub use factory::Outbound;
pub use redirect::RedirectedTo;
pub use resend::NeverResend;
pub use resolver::{Resolver, is_public};
pub use room::CallSlot;
pub use session_client::{Requester, SessionClient};
pub use tunnel::{Tunnel, TunnelRequest};
pub use untrusted::{Reach, UntrustedFetcher};
pub use uri::{same_origin, to_uri};
pub use valkey::{shared_state, valkey_endpoint};
