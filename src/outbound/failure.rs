//! What to tell a caller when HTTP itself fails.

use std::error::Error;

use bytesize::ByteSize;

use crate::protocol::CallError;

pub struct NoAnswer {
    cause: String,
    mend: &'static str,
    was_connected: bool,
}

impl NoAnswer {
    pub fn new(error: &dyn Error, was_connected: bool) -> Self {
        let cause = root_cause(error);
        Self { mend: mend(&cause), cause, was_connected }
    }

    /// An HTTP/1 server may hang up before anything that it says gives it away.
    pub fn over_http2(mut self) -> Self {
        if self.was_connected && self.mend.is_empty() {
            self.mend = "; if it never does, check that it speaks HTTP/2, which gRPC needs";
        }
        self
    }

    /// `peer` is how the other side may be named.
    pub fn of(self, peer: &str) -> CallError {
        let Self { cause, mend, was_connected } = self;
        match was_connected {
            true => CallError::sent(format!("{peer} did not answer: {cause}{mend}")),
            false => CallError::unsent(format!("could not connect to {peer}: {cause}{mend}")),
        }
    }
}

pub fn broke_off(error: &hyper::Error) -> CallError {
    CallError::sent(format!("the answer broke off: {}", root_cause(error)))
}

pub fn too_large(limit: usize) -> CallError {
    let limit = ByteSize(limit as u64);
    CallError::sent(format!("the answer is larger than limits.message_size ({limit})"))
}

fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// rustls's errors arrive wrapped in `io::Error`s that give up only their text.
fn mend(cause: &str) -> &'static str {
    if cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
        "; to trust a private CA or a self-signed certificate, set tls.ca_file"
    } else if cause.contains("CertificateRequired") {
        "; it wants a client certificate, so set tls.cert_file and tls.key_file"
    } else if cause.contains("InvalidContentType") {
        "; it does not seem to speak TLS, so try http://"
    } else if cause.contains("frame with invalid size") {
        "; it does not seem to speak HTTP/2, which gRPC needs"
    } else if cause.contains("invalid HTTP version") || cause.contains("unexpected message") {
        "; if it does not speak HTTP/1.1, try https:// or `protocol: grpc`"
    } else {
        ""
    }
}
