//! What to tell a caller when HTTP itself fails.
//!
//! `peer` is what a message calls the other side. It holds no secret.

use std::error::Error;
use std::time::Duration;

use hyper_util::client::legacy;

use super::room::NoConnection;
use crate::protocol::{CallError, ErrorKind};

const SET_CA_FILE: &str = "; to trust a private CA or a self-signed certificate, set tls.ca_file";
const SET_CLIENT_CERTIFICATE: &str =
    "; it wants a client certificate, so set tls.cert_file and tls.key_file";

pub type BoxError = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("no connection within {0:?}")]
pub struct ConnectTimeout(pub Duration);

/// No connection was made, so the request has not run.
pub fn connect_failed(peer: &str, error: &(dyn Error + 'static)) -> CallError {
    let cause = root_cause(error);
    if let Some(&refusal) = cause.downcast_ref::<NoConnection>() {
        return refusal.into();
    }
    let kind =
        if cause.is::<ConnectTimeout>() { ErrorKind::ConnectTimeout } else { ErrorKind::Other };
    let hint = hint_for(&cause.to_string()).unwrap_or_default();
    CallError::unsent(format!("could not connect to {peer}: {cause}{hint}")).with_kind(kind)
}

/// The connection failed before a response arrived, so the request may have run.
pub fn no_response(peer: &str, error: &(dyn Error + 'static)) -> CallError {
    no_response_with(peer, error, "")
}

pub fn http2_failed(peer: &str, error: &legacy::Error) -> CallError {
    if error.is_connect() {
        return connect_failed(peer, error);
    }
    // An HTTP/1 server may close the connection without a byte that shows what it speaks.
    no_response_with(
        peer,
        error,
        "; if it never does, check that it speaks HTTP/2, which gRPC needs",
    )
}

fn no_response_with(peer: &str, error: &(dyn Error + 'static), default_hint: &str) -> CallError {
    let cause = root_cause(error).to_string();
    let hint = hint_for(&cause).unwrap_or(default_hint);
    CallError::sent(format!("{peer} did not answer: {cause}{hint}"))
}

pub fn body_interrupted(error: &hyper::Error) -> CallError {
    CallError::sent(format!("the answer broke off: {}", root_cause(error)))
}

/// The body does not fit what its headers say, or they name an encoding that is not known.
pub fn undecodable(message: String) -> CallError {
    CallError::sent(message).with_kind(ErrorKind::BadBody)
}

/// Rewords the advice for a URL on the command line, which has no `tls` settings.
pub fn advise_command(mut error: CallError) -> CallError {
    let trust =
        "; to trust a private CA or a self-signed certificate, set SSL_CERT_FILE to its file";
    let no_certificate = "; it wants a client certificate, which this command cannot send";
    error.message =
        error.message.replace(SET_CA_FILE, trust).replace(SET_CLIENT_CERTIFICATE, no_certificate);
    error
}

fn root_cause<'a>(mut error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

/// Advice on a common mistake in the configuration, to append to a message.
///
/// It goes by the text because `Error::source` skips the rustls error inside an `io::Error`, and
/// hyper keeps the kinds of its parse errors private. Only the wording depends on it.
fn hint_for(cause: &str) -> Option<&'static str> {
    if cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
        Some(SET_CA_FILE)
    } else if cause.contains("CertificateRequired") {
        Some(SET_CLIENT_CERTIFICATE)
    } else if cause.contains("InvalidContentType") {
        Some("; it does not seem to speak TLS, so try http://")
    } else if cause.contains("frame with invalid size") {
        Some("; it does not seem to speak HTTP/2, which gRPC needs")
    } else if cause.contains("invalid HTTP version") || cause.contains("unexpected message") {
        Some("; if it does not speak HTTP/1.1, try https:// or `protocol: grpc`")
    } else if cause.contains("head is too large") {
        Some("; an answer's headers may take 64 KiB")
    } else {
        None
    }
}
