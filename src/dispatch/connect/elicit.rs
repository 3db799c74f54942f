//! Asking a client to open the link, by URL elicitation, and taking its answer.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::dispatch::caller::Caller;
use crate::dispatch::failure::{Failure, NotConnected};
use crate::dispatch::gateway::Gateway;
use crate::dispatch::request::CallerRequest;
use crate::protocol::{
    Abilities, CallError, Json, Method, Object, RpcError, code, translate, unique_id,
};

/// The question's key in `inputRequests`, before the server's name. The answer decides nothing
/// about access, so there is no `requestState` to protect it.
const KEY_PREFIX: &str = "remora_connect:";
/// A client answers as soon as the person agrees to open the page, and some give up after 30 s.
const FINISH_TIMEOUT: Duration = Duration::from_secs(15);
/// A backend's sign-in changes no table, so there is no event to wait for.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a modern client says when it sends the request again.
pub struct Answer {
    server: String,
    is_accepted: bool,
}

/// The client's question, or else the failure with the link in its text.
pub fn elicit(not_connected: NotConnected, request: &CallerRequest) -> Result<Object, Failure> {
    let NotConnected { server, url, error } = not_connected;
    let can_be_asked =
        matches!(request.method, Method::CallTool | Method::GetPrompt | Method::ReadResource);
    if !can_be_asked || !request.peer.abilities.has(Abilities::URLS) {
        return Err(error.into());
    }
    let message = format!("Connect {server}: sign in to it, or give your own secret for it.");
    let params = Object::new()
        .with("mode", "url")
        .with("url", url.as_str())
        .with("message", message.as_str());
    let revision = request.peer.revision;
    if revision.is_modern() {
        let mut requests = Object::new();
        let question = translate::input_request(&Method::Elicit, params);
        requests.push(&format!("{KEY_PREFIX}{server}"), question);
        return Ok(translate::input_required(requests));
    }
    let question = translate::question(params, &Method::Elicit, unique_id(), revision);
    let data = Object::new().with("elicitations", Json::array([question.into()]));
    Err(RpcError::new(code::URL_ELICITATION_REQUIRED, error.message).with_data(data).into())
}

/// Removes the answer, which is not for the server. The call then starts afresh.
pub fn take_answer(request: &mut CallerRequest) -> Option<Answer> {
    let responses = request.params.small_object("inputResponses")?;
    let answer = responses.iter().find_map(|(key, response)| {
        let server = key.strip_prefix(KEY_PREFIX)?.into();
        let action = response.member("action");
        let is_accepted = action.is_some_and(|action| action.as_str().as_deref() == Some("accept"));
        Some(Answer { server, is_accepted })
    })?;
    request.params.retain(|key| key != "inputResponses" && key != "requestState");
    Some(answer)
}

impl Gateway {
    /// Gives the person a little time to finish. It fails if they have declined.
    pub(in crate::dispatch) async fn wait_until_connected(
        &self,
        caller: &mut Caller,
        answer: &Answer,
    ) -> Result<(), Failure> {
        let deadline = Instant::now() + FINISH_TIMEOUT;
        loop {
            caller.refresh(&self.table)?;
            let group = caller.table.groups.get(answer.server.as_str());
            let Some(group) = group
                .filter(|group| !caller.table.own_credentials(&caller.principal, group).is_empty())
            else {
                return Ok(());
            };
            if !answer.is_accepted
                && let Some(url) = caller.connect_url(group)
            {
                let server = &group.name;
                return Err(CallError::bad_arguments(format!(
                    "the user chose not to connect {server}, so nothing was sent. They can still \
                     do it at {url}"
                ))
                .into());
            }
            let is_over = Instant::now() >= deadline || self.closing.is_cancelled();
            if is_over || !caller.has_yet_to_connect(group) {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
