//! The request log.

use askama::Template;
use serde::Deserialize;
use serde_json::Value;

use super::Visit;
use super::page::{Frame, Page, Setback, html_as, status_of};
use super::query::Query;
use super::text::{Time, duration};
use crate::admin::request::failed;
use crate::http::HttpError;
use crate::telemetry::Status;

/// What `/api/logs` answers.
#[derive(Default, Deserialize)]
pub struct Requests {
    pub entries: Vec<Request>,
    next: Option<String>,
}

#[derive(Deserialize)]
pub struct Request {
    pub id: u64,
    pub time: Time,
    pub user: Option<String>,
    key: Option<String>,
    pub server: Option<String>,
    pub method: Option<String>,
    pub name: Option<String>,
    duration_ms: f64,
    pub status: String,
    pub error: Option<String>,
    trace_id: Option<String>,
    arguments: Option<Value>,
}

#[derive(Template)]
#[template(path = "log.html")]
struct Log<'a> {
    frame: &'a Frame,
    query: &'a Query,
    servers: Vec<&'a str>,
    statuses: [&'static str; 6],
    requests: Requests,
    setback: Option<Setback>,
}

impl Request {
    pub fn duration(&self) -> String {
        duration(Some(self.duration_ms))
    }

    pub fn particulars(&self) -> Vec<(&'static str, String)> {
        let all = [
            ("Method", self.method.clone()),
            ("Server", self.server.clone()),
            ("Name", self.name.clone()),
            ("User", self.user.clone()),
            ("Key", self.key.clone()),
            ("Took", Some(self.duration())),
            ("Error", self.error.clone()),
            ("Trace ID", self.trace_id.clone()),
            ("Arguments", self.arguments.as_ref().map(Value::to_string)),
        ];
        all.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
    }
}

impl Visit<'_> {
    pub(super) async fn requests(&self, query: &str) -> Result<Requests, HttpError> {
        serde_json::from_value(self.admin.logs(&self.actor, query).await?).map_err(failed)
    }

    pub(super) async fn log(&self) -> Page {
        let requests = self.requests(&self.query.with("limit", "50")[1..]).await;
        let page = Log {
            frame: &self.frame,
            query: &self.query,
            servers: self.server_names(),
            statuses: Status::ALL.map(Status::name),
            setback: requests.as_ref().err().map(Setback::new),
            requests: requests.unwrap_or_default(),
        };
        html_as(status_of(page.setback.as_ref()), &page)
    }
}
