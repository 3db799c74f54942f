//! Getting a client's answers to a modern server's `inputRequests`, as the server may have them.

use futures_util::future::try_join_all;

use crate::protocol::{CallError, Json, Method, Object, Peer, RpcError, clip};
use crate::secret::{holds_marker, marker_refusal};
use crate::upstream::Upstream;

/// What a server gets in place of the client's roots, unless it has `forward_roots`.
const NO_ROOTS: Json = Json::literal(r#"{"roots":[]}"#);

/// A client's `inputResponses`, with its roots withheld unless the server may have them.
pub fn checked_responses(responses: &Json, forwards_roots: bool) -> Result<Object, RpcError> {
    let invalid = |error| {
        RpcError::invalid_params(format!("`inputResponses` must be an object of objects: {error}"))
    };
    let mut checked = Object::new();
    for (key, response) in responses.small_object().map_err(invalid)?.iter() {
        let is_withheld = response.object().map_err(invalid)?.has("roots") && !forwards_roots;
        checked.push(key, if is_withheld { NO_ROOTS } else { response.clone() });
    }
    Ok(checked)
}

/// The questions in a result, or in a task.
pub fn input_requests(holder: &Object) -> Result<Object, CallError> {
    let requests = holder.get("inputRequests").filter(|requests| requests.is_object());
    let requests = requests.unwrap_or(&Json::EMPTY_OBJECT).small_object();
    requests.map_err(|error| CallError::sent(format!("inputRequests: {error}")))
}

/// Asks all questions at once, and returns the `inputResponses`.
pub async fn ask_all(
    peer: &Peer,
    requests: &Object,
    upstream: &Upstream,
) -> Result<Object, CallError> {
    let questions: Vec<_> =
        requests.iter().map(|(_, request)| ask(peer, request.clone(), upstream)).collect();
    let answers = try_join_all(questions).await?;
    let mut responses = Object::new();
    for ((key, _), answer) in requests.iter().zip(answers) {
        responses.push(key, answer);
    }
    Ok(responses)
}

async fn ask(peer: &Peer, request: Json, upstream: &Upstream) -> Result<Json, CallError> {
    let unreadable = |error| CallError::sent(format!("the server's question: {error}"));
    let request = request.small_object().map_err(unreadable)?;
    let params = request.get("params").filter(|params| params.is_object());
    let params = params.unwrap_or(&Json::EMPTY_OBJECT).small_object().map_err(unreadable)?;
    let method = Method::parse(&request.text("method").unwrap_or_default());
    if method == Method::Roots && !upstream.launch().forward_roots {
        return Ok(NO_ROOTS);
    }
    let unanswered =
        |why: &str| CallError::sent(format!("the server's question was not answered: {why}"));
    let asked = peer.ask(method, upstream.hider().hide_message(params));
    let (_, answered) = asked.map_err(|error| unanswered(&error.message))?;
    let answer = answered.await.map_err(|_| unanswered("the client has gone"))?;
    let answer = answer.map_err(|error| unanswered(clip(&error.message)))?;
    peer.memory.before_work(answer.size_hint()).await;
    let answer = Json::from(answer);
    if holds_marker(&answer) {
        return Err(CallError::bad_arguments(marker_refusal("the answer")));
    }
    answer.held_by(&peer.memory).map_err(CallError::answer_dropped)
}
