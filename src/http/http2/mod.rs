//! Serving HTTP/2, so that a handler cannot tell it from HTTP/1 and the same limits hold.
//!
//! Start with `connection`. `head` and `body` adapt a stream's request and its response.

mod body;
mod connection;
mod head;
#[cfg(test)]
mod tests;

pub use connection::serve_http2;
