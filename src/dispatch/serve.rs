//! Every request's way in and out.

use std::sync::Arc;

use super::caller::Caller;
use super::connect::elicit::{elicit, take_answer};
use super::connect::hints;
use super::failure::Failure;
use super::gateway::Gateway;
use super::request::CallerRequest;
use super::results::read::is_read;
use super::stages;
use super::tasks::request::serve_task_request;
use crate::capacity::COPYING_SPEEDUP;
use crate::protocol::{Abilities, Method, Object, Outcome, RpcError, translate};
use crate::table::Scope;
use crate::telemetry;

/// What it costs to list or rank one entry of the table, in bytes of parsing.
const WORK_FOR_AN_ENTRY: usize = 32;

impl Gateway {
    /// Answers a request in its caller's revision, and records it. Dropping the future cancels the
    /// call upstream, and records it as cancelled.
    pub async fn serve(
        self: Arc<Self>,
        mut caller: Caller,
        mut request: CallerRequest,
        mut recorder: telemetry::CallRecorder,
    ) -> Outcome {
        caller.has_apps = request.peer.abilities.has(Abilities::APPS);
        let method = request.method.clone();
        let revision = request.peer.revision;
        let size = request.params.size_hint();
        request.peer.memory.before_work(size).await;
        // The rarer requests are boxed, so that they do not enlarge the future of every call.
        let answer = take_answer(&mut request);
        let waited = match &answer {
            Some(answer) => Box::pin(self.wait_until_connected(&mut caller, answer)).await,
            None => Ok(()),
        };
        let result = match &method {
            _ if let Err(declined) = waited => Err(declined),
            _ if hints::is_tool_call(&caller, &request) => {
                Box::pin(self.call_connect_tool(&mut caller, &request, &mut recorder)).await
            }
            Method::CallTool if caller.scope == Scope::Search && !is_read(&caller, &request) => {
                before_walking_the_table(&caller, &request).await;
                Box::pin(self.call_search_tool(&mut caller, &mut request, &mut recorder)).await
            }
            Method::CallTool | Method::GetPrompt | Method::ReadResource | Method::Complete => {
                stages::run(&self, &mut caller, &mut request, &mut recorder).await
            }
            _ if method.is_about_task() && revision.is_modern() => {
                Box::pin(serve_task_request(&self, &mut caller, &mut request, &mut recorder)).await
            }
            _ => Box::pin(self.answer_locally(&mut caller, &request, &mut recorder)).await,
        };
        let result = match result {
            // A client that has just been asked is not asked again, which could go on for ever.
            Err(Failure::NotConnected(failure)) if answer.is_none() => elicit(*failure, &request),
            other => other,
        };
        // A failure is searched for the values of the arguments, to mask them in the log.
        request.peer.memory.before_work(size).await;
        translate::outcome(stages::record(result, &method, recorder), &method, revision)
    }

    /// The requests that are not passed on to a server.
    async fn answer_locally(
        &self,
        caller: &mut Caller,
        request: &CallerRequest,
        recorder: &mut telemetry::CallRecorder,
    ) -> Result<Object, Failure> {
        if let Scope::Server(name) = &caller.scope {
            recorder.set_route(name, None);
        }
        if let Some(listing) = request.method.listing() {
            before_walking_the_table(caller, request).await;
            let list = self.list(caller, listing, request).await?;
            // Each answer gets a copy. This refuses one that would not fit before it is made.
            let memory = &request.peer.memory;
            let _room = memory.charge_piece(list.size_hint()).map_err(RpcError::from)?;
            memory.before_work(list.size_hint() / COPYING_SPEEDUP).await;
            return Ok(list);
        }
        let is_modern = request.peer.revision.is_modern();
        match &request.method {
            Method::Discover if is_modern => self.describe(caller, request).await,
            Method::Listen if is_modern => self.listen(caller, request).await,
            Method::Initialize if !is_modern => self.describe(caller, request).await,
            Method::Ping | Method::SetLevel if !is_modern => Ok(Object::new()),
            Method::Subscribe | Method::Unsubscribe if !is_modern => {
                self.change_subscription(caller, request, recorder).await
            }
            other => Err(RpcError::method_not_found(other.as_str()).into()),
        }
    }
}

async fn before_walking_the_table(caller: &Caller, request: &CallerRequest) {
    request.peer.memory.before_work(caller.table.entries.len() * WORK_FOR_AN_ENTRY).await;
}
