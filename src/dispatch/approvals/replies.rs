//! What a model is told when its call does not run.

use std::io;

use crate::dispatch::call::Call;
use crate::dispatch::failure::Failure;
use crate::policy::Rule;
use crate::protocol::{CallError, Json, Method, Object, RpcError, code, text_result};
use crate::state::{Approval, Refusal, explain_failure};

pub fn come_back(call: &Call, approval: &Approval) -> Result<Object, Failure> {
    let Approval { id, expires, .. } = approval;
    let url = call.gateway.approval_url(id);
    let message = format!(
        "This call has not run: it waits for a person's approval. Give the user the link {url}, and \
         then repeat the call with exactly the same arguments"
    );
    let details =
        Object::new().with("id", &**id).with("url", &*url).with("expires", Json::of(expires));
    if call.request.method != Method::CallTool {
        let data = Object::new().with("approval", details);
        return Err(RpcError::new(code::AWAITS_APPROVAL, message).with_data(data).into());
    }
    let text =
        Object::new().with("error", &*message).with("approval", details).to_json().to_string();
    Ok(text_result(&text).with("isError", Json::TRUE))
}

pub fn refused(Refusal { by, note }: &Refusal) -> CallError {
    let note = if note.is_empty() { String::new() } else { format!(". Their note: {note}") };
    let by = by.name();
    CallError::bad_arguments(format!(
        "{by} refused this call, so it did not run; do not repeat it{note}"
    ))
}

pub fn expired() -> CallError {
    CallError::gateway("this call needs approval, and the approval expired before it could run")
}

/// The tool is in the caller's list, so saying why reveals nothing.
pub fn denied_after(rule: &Rule) -> RpcError {
    let labels: Vec<_> = rule.after.iter().map(|label| label.to_string()).collect();
    RpcError::invalid_params(format!(
        "This call is denied, because this client has been given {} data; only a person can clear \
         that, on their page in the gateway's console",
        labels.join(" and ")
    ))
}

pub fn not_stored(error: io::Error) -> CallError {
    let why = explain_failure("an approval", &error);
    CallError::gateway(format!("this call needs approval, and the gateway {why}"))
}

pub fn answers_not_approved() -> CallError {
    CallError::bad_arguments(
        "this call needs approval, and these answers to its server's questions have none, so they \
         were not sent; to ask for one, make the call anew",
    )
}
