//! Stage `record`: the one place where a failure becomes MCP, and any outcome a line of the log.

use crate::dispatch::failure::Failure;
use crate::protocol::{CallError, Json, Method, Object, Outcome, code, tasks};
use crate::telemetry::{self, ARGUMENTS_DENIED, RequestStatus};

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
            // A status alone does not say what the backend objects to.
            let message = match error.body.as_deref().map(str::trim) {
                Some(body) if !body.is_empty() => format!("{}: {body}", error.message),
                _ => error.message,
            };
            record_failure(recorder, RequestStatus::Error, None, &message);
            Ok(result)
        }
        Err(Failure::ArgumentsDenied) => {
            let error = CallError::bad_arguments(ARGUMENTS_DENIED);
            let is_tool_call = *method == Method::CallTool;
            let code = (!is_tool_call).then_some(code::INVALID_PARAMS);
            record_failure(recorder, RequestStatus::Denied, code, ARGUMENTS_DENIED);
            if is_tool_call { Ok(error.to_tool_result()) } else { Err(error.to_rpc_error()) }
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
