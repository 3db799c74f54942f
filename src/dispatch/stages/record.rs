//! Stage `record`: the one place where a failure becomes MCP, and any outcome a line of the log.

use crate::dispatch::failure::Failure;
use crate::protocol::{Json, Method, Object, Outcome, code, tasks};
use crate::telemetry::{self, RequestStatus};

/// Runs for every request, also for one that never became a `Call`.
pub fn record(
    result: Result<Object, Failure>,
    method: &Method,
    mut recorder: telemetry::CallRecorder,
) -> Outcome {
    match result {
        Ok(result) => {
            // A task says nothing of what its tool's results weigh.
            if !tasks::is_task(&result) {
                recorder.set_sent_result(&result);
            }
            record_result(recorder, &result);
            Ok(result)
        }
        Err(Failure::Call(error)) if *method == Method::CallTool => {
            let result = error.to_tool_result();
            recorder.set_sent_result(&result);
            record_failure(recorder, RequestStatus::Error, None, &error.message);
            Ok(result)
        }
        Err(Failure::Call(error)) => record(Err(error.to_rpc_error().into()), method, recorder),
        Err(Failure::NotConnected(failure)) => record(Err(failure.error.into()), method, recorder),
        Err(Failure::Denied(error)) => {
            record_failure(
                recorder,
                RequestStatus::Denied,
                Some(error.code),
                "denied by the access rules",
            );
            Err(error)
        }
        Err(Failure::Rpc(error)) => {
            let status = match error.code {
                code::RATE_LIMITED => RequestStatus::RateLimited,
                code::UNAUTHORIZED => RequestStatus::Unauthorized,
                _ => RequestStatus::Error,
            };
            record_failure(recorder, status, Some(error.code), &error.message);
            Err(error)
        }
    }
}

pub fn record_result(recorder: telemetry::CallRecorder, result: &Object) {
    if result.is_true("isError") {
        let block = first_content_block(result).unwrap_or_default();
        let message = block.text("text").unwrap_or_default();
        record_failure(recorder, RequestStatus::Error, None, &message);
    } else {
        recorder.finish(RequestStatus::Ok, None);
    }
}

pub fn record_failure(
    recorder: telemetry::CallRecorder,
    status: RequestStatus,
    code: Option<i64>,
    message: &str,
) {
    recorder.finish(status, Some(telemetry::RequestFailure { code, message }));
}

fn first_content_block(result: &Object) -> Option<Object> {
    result.get("content").and_then(Json::items)?.next()?.object().ok()
}
