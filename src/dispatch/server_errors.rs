//! A server's timeout and its errors, as a caller should get them.

use std::time::Duration;

use super::call::Call;
use crate::protocol::{CallError, Json, Method, Object, RpcError, code};

pub fn server_timeout(call: &Call) -> Duration {
    let own = call.route.group.server.as_ref().and_then(|server| server.timeout);
    own.unwrap_or(call.caller.table.desired.settings.limits.call_timeout)
}

pub fn server_timed_out(call: &Call) -> CallError {
    timed_out(&format!("server `{}`", call.route.group.name), server_timeout(call))
}

pub fn timed_out(who: &str, limit: Duration) -> CallError {
    let limit = humantime::format_duration(limit);
    CallError::sent(format!(
        "{who} timed out after {limit}; raise its `timeout` or limits.call_timeout"
    ))
}

/// An upstream's error as the caller should get it, which for one case is a result.
pub fn translate_error(call: &Call, mut error: RpcError) -> Result<Object, RpcError> {
    let names_uri = |data: &Json| data.object().is_ok_and(|data| data.has("uri"));
    match (error.code, &call.request.method) {
        // The gateway announces completions for all of its servers.
        (code::METHOD_NOT_FOUND, Method::Complete) => {
            return Ok(Object::new().with("completion", Json::literal(r#"{"values":[]}"#)));
        }
        (code::METHOD_NOT_FOUND, Method::ReadResource) => error = call.asked_for.unknown(),
        // This is how a modern server says "not found".
        (code::INVALID_PARAMS, Method::ReadResource)
            if error.data.as_ref().is_some_and(names_uri) =>
        {
            error.code = code::RESOURCE_NOT_FOUND;
        }
        (code::RESOURCE_NOT_FOUND, Method::ReadResource) if error.data.is_none() => {
            error.data = Some(Object::new().with("uri", &*call.asked_for.name()).into());
        }
        // These are about the gateway's own request. The caller would try to mend theirs.
        (code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION | code::UNAUTHORIZED, _) => {
            error.code = code::INTERNAL;
        }
        _ => {}
    }
    Err(error)
}
