//! Answers the queries for a page of entries: requests, or lines of a server's stderr.

use serde_json::{Value, json};

use super::error::QueryError;
use super::json::{micros_to_millis, non_empty, sortable_time};
use super::parameters::{QueryParameters, Whose};
use super::queue::LogQueue;
use crate::protocol::{Method, RpcError};
use crate::store::log::{LogPage, RequestLabels, RequestOutcome, RequestStatus, StderrLine};
use crate::store::{AccountNumber, split_account_id};
use crate::telemetry::request::{ARGUMENTS_DENIED, CAUSE_SEPARATOR};

const REQUEST_PARAMETERS: &[&str] = &[
    "limit",
    "cursor",
    "after",
    "since",
    "user",
    "key",
    "server",
    "method",
    "name",
    "status",
    "trace_id",
    "until",
    "min_ms",
    "min_bytes",
    "without",
];
const STDERR_PARAMETERS: &[&str] = &["limit", "cursor", "after", "since"];

pub fn query_requests(
    queue: &LogQueue,
    query: &str,
    only_account: Option<&str>,
) -> Result<Value, QueryError> {
    let mut parameters = QueryParameters::parse(query, REQUEST_PARAMETERS)?;
    let paging = parameters.take_paging(queue.limits().retention)?;
    let filter = RequestFilter::new(&mut parameters, only_account)?;
    let only_account = only_account.map(str::to_owned);
    queue.run_query(move |log| {
        let page = log.requests(paging, |id, labels, outcome| {
            if only_account.as_deref() != Some(labels.user) {
                return filter.entry(id, labels, outcome);
            }
            let told = without_cause(labels, outcome);
            if !labels.is_concealed(outcome.status) || told == ARGUMENTS_DENIED {
                return filter.entry(id, labels, &RequestOutcome { error: told, ..*outcome });
            }
            // Before the filter, which would otherwise tell what the entry does not.
            let error = concealed_error(labels);
            let outcome = RequestOutcome {
                status: RequestStatus::Error,
                error: &error,
                result_weight: None,
                ..*outcome
            };
            filter.entry(id, &RequestLabels { server: "", name: "", ..*labels }, &outcome)
        })?;
        Ok(page_json(page))
    })
}

/// Only a denial, or a request that reached no server, has a cause that its caller was not told.
fn without_cause<'a>(labels: &RequestLabels, outcome: &RequestOutcome<'a>) -> &'a str {
    let may_have_cause = labels.server.is_empty() || outcome.status == RequestStatus::Denied;
    match outcome.error.split_once(CAUSE_SEPARATOR) {
        Some((told, _)) if may_have_cause => told,
        _ => outcome.error,
    }
}

/// What a user reads in their own log, whether the name is denied to them or does not exist.
fn concealed_error(labels: &RequestLabels) -> String {
    match Method::parse(labels.method) {
        Method::CallTool => RpcError::unknown_tool(labels.asked_for).message,
        Method::GetPrompt => RpcError::unknown_prompt(labels.asked_for).message,
        _ => "Not found, or its server failed".into(),
    }
}

pub fn query_stderr(queue: &LogQueue, server: &str, query: &str) -> Result<Value, QueryError> {
    let mut parameters = QueryParameters::parse(query, STDERR_PARAMETERS)?;
    let paging = parameters.take_paging(queue.limits().retention)?;
    let server = server.to_owned();
    queue.run_query(move |log| log.stderr(&server, paging, line_json).map(page_json))
}

/// A request must match every field. `None` matches anything.
struct RequestFilter {
    user: Option<Whose>,
    key: Option<String>,
    server: Option<String>,
    method: Option<String>,
    /// Matches the server's name for it, or the one that the caller wrote.
    name: Option<String>,
    trace_id: Option<[u8; 16]>,
    /// Matches any one of them.
    statuses: Vec<RequestStatus>,
    /// It ended before this time.
    until: Option<u64>,
    min_millis: Option<f64>,
    /// Of its result, as the server gave it.
    min_bytes: Option<u64>,
    /// A label that it lacks. Statistics have a group for such requests too.
    without: Option<Label>,
}

#[derive(Clone, Copy)]
enum Label {
    Server,
    Name,
    User,
}

impl Label {
    fn parse(name: &str) -> Result<Self, QueryError> {
        match name {
            "server" => Ok(Self::Server),
            "name" => Ok(Self::Name),
            "user" => Ok(Self::User),
            _ => Err(QueryError::BadParameter("`without` must be server, name or user".into())),
        }
    }

    fn of<'a>(self, labels: &RequestLabels<'a>) -> &'a str {
        match self {
            Self::Server => labels.server,
            Self::Name => labels.name,
            Self::User => labels.user,
        }
    }
}

impl RequestFilter {
    fn new(
        parameters: &mut QueryParameters,
        only_account: Option<&str>,
    ) -> Result<Self, QueryError> {
        Ok(Self {
            user: parameters.take_user(only_account)?,
            key: parameters.take("key"),
            server: parameters.take("server"),
            method: parameters.take("method"),
            name: parameters.take("name"),
            trace_id: match parameters.take("trace_id") {
                Some(hex) => Some(parse_trace_id(&hex)?),
                None => None,
            },
            statuses: match parameters.take("status") {
                Some(names) => names.split(',').map(parse_status).collect::<Result<_, _>>()?,
                None => RequestStatus::ALL.into(),
            },
            until: parameters.take_until()?,
            min_millis: parameters.take_min_millis()?,
            min_bytes: parameters.take_number("min_bytes", 0..=u64::MAX)?,
            without: parameters.take("without").as_deref().map(Label::parse).transpose()?,
        })
    }

    /// `None` if the request does not match.
    fn entry(&self, id: u64, labels: &RequestLabels, outcome: &RequestOutcome) -> Option<Value> {
        self.matches(labels, outcome).then(|| request_json(id, labels, outcome))
    }

    fn matches(&self, labels: &RequestLabels, outcome: &RequestOutcome) -> bool {
        let accepts =
            |wanted: &Option<String>, label| wanted.as_deref().is_none_or(|wanted| wanted == label);
        self.user.as_ref().is_none_or(|whose| whose.includes(labels.user))
            && accepts(&self.key, labels.key)
            && accepts(&self.server, labels.server)
            && accepts(&self.method, labels.method)
            && (accepts(&self.name, labels.name) || accepts(&self.name, labels.asked_for))
            && self.trace_id.is_none_or(|wanted| wanted == outcome.trace_id)
            && self.statuses.contains(&outcome.status)
            && self.until.is_none_or(|until| outcome.time < until)
            && self.min_millis.is_none_or(|min| {
                !labels.is_stream() && micros_to_millis(outcome.duration_micros) >= min
            })
            && self
                .min_bytes
                .is_none_or(|min| outcome.result_weight.is_some_and(|it| it.given >= min))
            && self.without.is_none_or(|label| label.of(labels).is_empty())
    }
}

fn parse_trace_id(hex: &str) -> Result<[u8; 16], QueryError> {
    match u128::from_str_radix(hex, 16) {
        Ok(id) => Ok(id.to_be_bytes()),
        Err(_) => Err(QueryError::BadParameter("`trace_id` must be 32 hexadecimal digits".into())),
    }
}

fn parse_status(name: &str) -> Result<RequestStatus, QueryError> {
    RequestStatus::ALL.into_iter().find(|status| status.name() == name).ok_or_else(|| {
        let names = RequestStatus::ALL.map(RequestStatus::name).join(", ");
        QueryError::BadParameter(format!("`status` must be one or more of {names}"))
    })
}

fn page_json(page: LogPage<Value>) -> Value {
    let next = page.next.map(|id| id.to_string());
    json!({"entries": page.entries, "next": next, "latest": page.latest})
}

fn request_json(id: u64, labels: &RequestLabels, outcome: &RequestOutcome) -> Value {
    // A request without a trace has an empty id, which does not convert.
    let trace_id = outcome.trace_id.try_into().ok().map(u128::from_be_bytes);
    let (user, account) = split_account_id(labels.user);
    let mut entry = json!({
        "id": id,
        "time": sortable_time(outcome.time),
        "user": non_empty(user),
        "key": non_empty(labels.key),
        "server": non_empty(labels.server),
        "method": non_empty(labels.method),
        "name": non_empty(labels.name).or(non_empty(labels.asked_for)),
        "asked_for": non_empty(labels.asked_for),
        "duration_ms": micros_to_millis(outcome.duration_micros),
        "result_bytes": outcome.result_weight.map(|size| size.given),
        "sent_bytes": outcome.result_weight.map(|size| size.sent),
        "status": outcome.status.name(),
        "error": non_empty(outcome.error),
        "trace_id": trace_id.map(|id| format!("{id:032x}")),
    });
    if account != AccountNumber::ZERO {
        entry["account"] = json!(account);
    }
    if !outcome.decided_by.is_empty() {
        entry["decided_by"] = outcome.decided_by.into();
    }
    if !outcome.arguments.is_empty() {
        // Arguments that were truncated are no longer JSON, and come back as text.
        entry["arguments"] = serde_json::from_slice(outcome.arguments)
            .unwrap_or_else(|_| String::from_utf8_lossy(outcome.arguments).into());
    }
    entry
}

fn line_json(id: u64, line: &StderrLine) -> Value {
    json!({"id": id, "time": sortable_time(line.time), "line": line.text})
}
