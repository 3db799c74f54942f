//! Querying the request log, limited to what the actor may see. Each `query` is a query string.

use http::StatusCode;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::actor::Actor;
use super::error::{HttpResult, bad_request, internal_error, not_found};
use super::service::Admin;
use crate::config::Section;
use crate::http::HttpError;
use crate::protocol::clip;
use crate::telemetry::{QueryError, Telemetry};

/// Any user of the console may ask, and must not take the threads that calls and sign-ins need.
static QUERY_THREADS: Semaphore = Semaphore::const_new(2);

impl Admin {
    pub(super) async fn logs(&self, actor: &Actor, query: &str) -> HttpResult<Value> {
        let only_account = actor.restricted_to_account();
        let query = query.to_owned();
        self.query_log(move |telemetry| telemetry.query_requests(&query, only_account.as_deref()))
            .await
    }

    pub(super) async fn stats(&self, actor: &Actor, query: &str) -> HttpResult<Value> {
        let only_account = actor.restricted_to_account();
        let accounts = self.desired().accounts.clone();
        let query = query.to_owned();
        self.query_log(move |telemetry| {
            telemetry.query_stats(&query, only_account.as_deref(), |user| accounts.ids_of(user))
        })
        .await
    }

    pub(super) async fn stderr(
        &self,
        actor: &Actor,
        server: &str,
        query: &str,
    ) -> HttpResult<Value> {
        actor.require_admin()?;
        if !self.table().groups.contains_key(server) {
            return Err(not_found(Section::Servers.label(clip(server))));
        }
        let server = server.to_owned();
        let query = query.to_owned();
        self.query_log(move |telemetry| telemetry.query_stderr(&server, &query)).await
    }

    /// Runs `read` on a blocking thread, because the log is on disk.
    async fn query_log(
        &self,
        read: impl FnOnce(&Telemetry) -> Result<Value, QueryError> + Send + 'static,
    ) -> HttpResult<Value> {
        let telemetry = self.gateway.telemetry.clone();
        let turn = QUERY_THREADS.acquire().await;
        let task = tokio::task::spawn_blocking(move || {
            // The thread holds the permit, because it runs on if the request is dropped.
            let _turn = turn;
            read(&telemetry)
        });
        task.await.map_err(internal_error)?.map_err(|error| match error {
            QueryError::BadParameter(reason) => bad_request(reason),
            QueryError::Unavailable(reason) => {
                HttpError::new(StatusCode::SERVICE_UNAVAILABLE, reason)
            }
        })
    }
}
