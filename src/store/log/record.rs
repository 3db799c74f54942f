//! What the log holds about one request, and about one line of a server's stderr.

use super::sizes::ResultWeight;
use crate::protocol::Method;

/// How a request ended. The order of the variants is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestStatus {
    Ok,
    Error,
    Denied,
    RateLimited,
    Unauthorized,
    Cancelled,
}

impl RequestStatus {
    /// In the order of the variants, so `status as usize` is an index into it.
    pub const ALL: [Self; 6] = [
        Self::Ok,
        Self::Error,
        Self::Denied,
        Self::RateLimited,
        Self::Unauthorized,
        Self::Cancelled,
    ];

    /// The name that users see in the API, metrics and traces.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Denied => "denied",
            Self::RateLimited => "rate_limited",
            Self::Unauthorized => "unauthorized",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether it counts towards error rates. A cancellation is the caller's choice, and does not.
    pub fn is_error(self) -> bool {
        !matches!(self, Self::Ok | Self::Cancelled)
    }
}

/// Who asked for what: the part of a record that many requests share. Empty text means none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RequestLabels<'a> {
    /// The id of the user's account.
    pub user: &'a str,
    /// The name of the user's API key.
    pub key: &'a str,
    pub server: &'a str,
    pub method: &'a str,
    /// The tool, prompt or resource as the server's catalog names it. No caller can invent one.
    pub name: &'a str,
    /// The tool, prompt or resource as the caller wrote it, which may be anything.
    pub asked_for: &'a str,
}

impl RequestLabels<'_> {
    /// Whether it stays open for as long as its client likes, so that its duration is no latency.
    pub fn is_stream(&self) -> bool {
        self.method == Method::Listen.as_str()
    }

    /// Whether the request's own user is kept from seeing where it went and how it failed, since
    /// that would tell a name that they are denied from one that does not exist.
    ///
    /// A URI that no list has still goes to a server, so for URIs that takes every failure.
    pub fn is_concealed(&self, status: RequestStatus) -> bool {
        let uri_methods = [Method::ReadResource, Method::Subscribe, Method::Complete];
        match status {
            RequestStatus::Denied => true,
            RequestStatus::Error => uri_methods.iter().any(|method| method.as_str() == self.method),
            _ => false,
        }
    }
}

/// The part of a record that differs from one request to the next. Empty means none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RequestOutcome<'a> {
    /// When the request ended, in Unix milliseconds.
    pub time: u64,
    pub duration_micros: u64,
    pub status: RequestStatus,
    pub error: &'a str,
    pub trace_id: &'a [u8],
    /// JSON, unless it was truncated.
    pub arguments: &'a [u8],
    /// `None` if there was no result, or the record is of format 1.
    pub result_weight: Option<ResultWeight>,
    /// Who approved or refused a call that was held.
    pub decided_by: &'a str,
}

#[derive(Clone, Copy)]
pub struct StderrLine<'a> {
    /// When the line was read, in Unix milliseconds.
    pub time: u64,
    pub text: &'a str,
}
