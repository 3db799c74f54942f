//! Calls that the gateway makes on somebody's behalf, for a command or the console.

use std::sync::Arc;

use super::{Caller, Failure, Gateway, Request};
use crate::protocol::{Json, Listing, Outcome, RpcError};
use crate::telemetry::{self, Begin};

impl Gateway {
    fn record_for(&self, caller: &Caller, request: &Request) -> telemetry::Call {
        self.telemetry.begin(Begin {
            user: caller.principal.user.as_ref(),
            key: caller.principal.key.as_ref(),
            method: request.method.as_str(),
            known_method: request.method.known(),
            ..Begin::default()
        })
    }

    pub async fn serve_own(self: &Arc<Self>, caller: Caller, request: Request) -> Outcome {
        let record = self.record_for(&caller, &request);
        self.clone().serve(caller, request, record).await
    }

    /// What a tool call would send, with secrets masked.
    pub async fn preview(&self, mut caller: Caller, request: Request) -> Result<String, RpcError> {
        let (name, mut record) =
            (request.params.text("name").unwrap_or_default(), self.record_for(&caller, &request));
        if caller.find(Listing::Tools, &name).is_none() {
            self.await_name(&mut caller, Listing::Tools, &name).await?;
        }
        let route = caller.route(Listing::Tools, &name, &request, &mut record);
        let described = route.and_then(|route| {
            let route =
                route.ok_or_else(|| caller.explain_miss(Listing::Tools, &name, &mut record))?;
            let arguments = route.arguments.unwrap_or(Json::EMPTY_OBJECT);
            Ok(match route.entry.and_then(|index| caller.table.entries[index].declared.as_ref()) {
                Some(tool) => tool.preview(&arguments, caller.user())?,
                None => format!(
                    "tools/call {} on server {}\n\n{arguments}\n",
                    route.name, route.group.name
                ),
            })
        });
        described.map_err(|failure| match failure {
            Failure::Rpc(error) | Failure::Denied(error) => error,
            Failure::Call(error) => error.to_rpc_error(),
        })
    }
}
