//! Carrying a stdio client's messages to a gateway on HTTP, also across that gateway's restarts.
//!
//! `stdio` reads the client's messages, `relay` sees each one through to its answer, and
//! `connection` makes the HTTP requests, with the headers that `session` remembers.

mod connection;
mod one_request;
mod relay;
mod replies;
mod session;
mod stdio;

pub use one_request::GatewayClient;
pub use stdio::run;
