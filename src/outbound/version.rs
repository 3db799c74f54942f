//! Which version of HTTP a client speaks.

/// It is chosen in advance, and never negotiated.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum HttpVersion {
    Http1,
    /// For gRPC, with or without TLS.
    Http2,
}
