//! The request log and the metrics, as far as the asker may see them.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use serde_json::Value;

use super::request::{bad, failed, not_found};
use super::{Actor, Admin};
use crate::config::Section;
use crate::http::HttpError;
use crate::protocol::clip;
use crate::telemetry::{METRICS_CONTENT_TYPE, QueryError, ServerGauge, Telemetry};

impl Admin {
    pub(super) async fn logs(&self, actor: &Actor, query: &str) -> Result<Value, HttpError> {
        let (actor, query) = (actor.clone(), query.to_owned());
        self.ask_log(move |log| log.logs(&query, actor.only_user())).await
    }

    pub(super) async fn stats(&self, actor: &Actor, query: &str) -> Result<Value, HttpError> {
        let (actor, query) = (actor.clone(), query.to_owned());
        self.ask_log(move |log| log.stats(&query, actor.only_user())).await
    }

    pub(super) async fn stderr(
        &self,
        actor: &Actor,
        server: &str,
        query: &str,
    ) -> Result<Value, HttpError> {
        actor.require_admin()?;
        if !self.control.current.load().groups.contains_key(server) {
            return Err(not_found(Section::Servers.label(clip(server))));
        }
        let (server, query) = (server.to_owned(), query.to_owned());
        self.ask_log(move |log| log.stderr_lines(&server, &query)).await
    }

    async fn ask_log(
        &self,
        question: impl FnOnce(&Telemetry) -> Result<Value, QueryError> + Send + 'static,
    ) -> Result<Value, HttpError> {
        let telemetry = self.gateway.telemetry.clone();
        let answer = tokio::task::spawn_blocking(move || question(&telemetry)).await;
        answer.map_err(failed)?.map_err(|error| match error {
            QueryError::Bad(why) => bad(why),
            QueryError::Unavailable(why) => HttpError::new(StatusCode::SERVICE_UNAVAILABLE, why),
        })
    }

    pub(super) fn metrics(&self) -> Response<Bytes> {
        let status = self.control.status();
        let gauges: Vec<_> = (status.servers.iter())
            .map(|it| ServerGauge {
                name: &it.name,
                state: it.state.as_str(),
                restarts: it.restarts,
                tools: it.tools,
            })
            .collect();
        let mut response =
            Response::new(self.gateway.telemetry.metrics(&gauges, status.generation).into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(METRICS_CONTENT_TYPE));
        response
    }
}
