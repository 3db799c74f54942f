//! Calls that the gateway makes on somebody's behalf, for a command or the console.

use std::sync::Arc;

use super::call::Call;
use super::caller::Caller;
use super::failure::Failure;
use super::gateway::Gateway;
use super::request::CallerRequest;
use super::stages;
use crate::protocol::{CallError, Json, Outcome, RpcError};
use crate::telemetry::{self, ARGUMENTS_DENIED, RequestArrival};

impl Gateway {
    /// Serves and records a request that came through no transport.
    pub async fn serve_internal(
        self: &Arc<Self>,
        caller: Caller,
        mut request: CallerRequest,
    ) -> Outcome {
        if let Some(peer) = Arc::get_mut(&mut request.peer) {
            peer.memory = self.capacity.memory.share(caller.principal.holder());
        }
        let recorder = self.recorder_for(&caller, &request);
        self.clone().serve(caller, request, recorder).await
    }

    /// What a tool call would send, with secrets masked.
    pub async fn preview(
        &self,
        mut caller: Caller,
        mut request: CallerRequest,
    ) -> Result<String, RpcError> {
        let mut recorder = self.recorder_for(&caller, &request);
        match stages::dry_run(self, &mut caller, &mut request, &mut recorder).await {
            Ok(call) => describe(call).map_err(|error| error.to_rpc_error()),
            Err(Failure::Rpc(error) | Failure::Denied(error)) => Err(error),
            Err(Failure::ArgumentsDenied) => Err(RpcError::invalid_params(ARGUMENTS_DENIED)),
            Err(Failure::Call(error)) => Err(error.to_rpc_error()),
            Err(Failure::NotConnected(failure)) => Err(failure.error.to_rpc_error()),
        }
    }

    fn recorder_for(&self, caller: &Caller, request: &CallerRequest) -> telemetry::CallRecorder {
        self.telemetry.start_recording(RequestArrival {
            account_id: caller.principal.account_id.as_ref(),
            key: caller.principal.key.as_ref(),
            method: request.method.as_str(),
            known_method: request.method.known(),
            ..RequestArrival::default()
        })
    }
}

fn describe(call: Call) -> Result<String, CallError> {
    let arguments = call.arguments.clone().unwrap_or(Json::EMPTY_OBJECT);
    if let Some(tool) = call.entry().and_then(|entry| entry.declared.as_ref()) {
        return tool.preview(&arguments, call.caller.identity());
    }
    let route = &call.route;
    Ok(format!(
        "tools/call {} on server {}\n\n{arguments}\n",
        route.upstream_name, route.group.name
    ))
}
