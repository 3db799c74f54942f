//! Questions in the middle of a call, between any two eras.
//!
//! A legacy server asks with a request of its own while the call stays open. A modern one ends the
//! call with `input_required` and expects it again, with the answers.

use std::mem::take;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::try_join_all;

use super::claim::{Claim, Standing};
use super::parked::{Held, Resumed};
use super::seal::{Round, Subject};
use super::{Caller, Failure, Gateway, Request};
use crate::protocol::{
    Abilities, CallError, Json, Method, Object, Peer, RpcError, code, translate,
};
use crate::table::Group;
use crate::upstream::{self, CallPermit, Owner};

const MAX_ROUNDS: usize = 32;
const NO_ROOTS: Json = Json::literal(r#"{"roots":[]}"#);

impl Gateway {
    pub(super) async fn converse(
        self: &Arc<Self>,
        caller: &Caller,
        group: &Arc<Group>,
        entry: Option<usize>,
        pass: CallPermit,
        request: &mut Request,
    ) -> Result<Object, Failure> {
        let Request { method, params, meta, mirrored, peer, .. } = request;
        let (state, responses) = (params.remove("requestState"), params.remove("inputResponses"));
        let mut outgoing = upstream::Request {
            method: method.clone(),
            params: take(params),
            meta: take(meta),
            headers: mirrored.take().unwrap_or_default(),
            peer: Some(peer.clone()),
        };
        let owner = caller.owner();
        if !peer.revision.is_modern() {
            let calling = pin!(async {
                let result = pass.call(&owner, &outgoing).await??;
                if !translate::needs_input(&result) {
                    return Ok(result);
                }
                Box::pin(ask_legacy_client(&pass, &owner, outgoing.clone(), peer, result)).await
            });
            let denied = async {
                peer.asked.notified().await;
                let claim = Claim::new(caller, entry, &Subject::of(caller, group, &outgoing));
                Box::pin(claim.until(&self.current, |standing| standing == Standing::Denied)).await
            };
            return tokio::select! {
                biased;
                outcome = calling => outcome,
                () = denied, if peer.abilities != Abilities::NONE => {
                    let ended = "The caller may no longer make this call";
                    Err(Failure::Denied(RpcError::invalid_params(ended)))
                }
            };
        }
        // Most calls cannot be asked anything, and need not be ready to be put aside.
        if state.is_none() && responses.is_none() && peer.abilities == Abilities::NONE {
            let result = pass.call(&owner, &outgoing).await??;
            return Ok(match translate::needs_input(&result) {
                true => self.reseal(result, &Subject::of(caller, group, &outgoing)),
                false => result,
            });
        }
        let subject = Subject::of(caller, group, &outgoing);
        let responses = responses
            .map(|given| checked(&given, pass.upstream.launch().forward_roots))
            .transpose()?;
        let round = state.map(|state| self.signer.open_round(&state, &subject)).transpose()?;
        let held = match round {
            Some(Round::Parked(id)) => self.parked.resume(id, responses.unwrap_or_default())?,
            Some(Round::Visits)
                if responses.iter().flat_map(Object::iter).any(|(_, it)| !is_accepted(it)) =>
            {
                return Err(CallError::bad_arguments(
                    "the user did not open the page that the server needs",
                )
                .into());
            }
            round => {
                if let Some(Round::Upstream(Some(state))) = round {
                    outgoing.params.set("requestState", state);
                }
                responses
                    .into_iter()
                    .for_each(|responses| outgoing.params.set("inputResponses", responses));
                Held::start(pass, owner, outgoing, peer)
            }
        };
        match held.run(peer).await {
            Resumed::Asks(held, requests) => {
                let id = self.park(held, caller, Claim::new(caller, entry, &subject))?;
                let state = self.signer.close_round(&Round::Parked(id), &subject);
                Ok(translate::input_required(requests).with("requestState", state))
            }
            Resumed::Ended(reply) => match reply? {
                Ok(result) if translate::needs_input(&result) => Ok(self.reseal(result, &subject)),
                Ok(result) => Ok(result),
                Err(error) => {
                    let visits = visits(&error)
                        .filter(|_| peer.abilities.has(Abilities::URLS))
                        .ok_or(error)?;
                    let state = self.signer.close_round(&Round::Visits, &subject);
                    Ok(translate::input_required(visits).with("requestState", state))
                }
            },
        }
    }

    /// The server may see every user as the gateway, so its state is bound to its caller here.
    fn reseal(&self, mut result: Object, subject: &Subject) -> Object {
        let round = Round::Upstream(result.remove("requestState"));
        result.with("requestState", self.signer.close_round(&round, subject))
    }
}

fn checked(responses: &Json, forwards_roots: bool) -> Result<Object, RpcError> {
    let invalid = || RpcError::invalid_params("`inputResponses` must be an object of objects");
    let mut checked = Object::new();
    for (key, response) in responses.object().map_err(|_| invalid())?.iter() {
        let is_withheld = response.object().map_err(|_| invalid())?.has("roots") && !forwards_roots;
        checked.push(key, if is_withheld { NO_ROOTS } else { response.clone() });
    }
    Ok(checked)
}

fn is_accepted(response: &Json) -> bool {
    response.object().is_ok_and(|response| response.text("action").as_deref() == Some("accept"))
}

/// The pages that a legacy server's error says must be visited first, as `inputRequests`.
fn visits(error: &RpcError) -> Option<Object> {
    let data = error.data.as_ref().filter(|_| error.code == code::URL_ELICITATION_REQUIRED)?;
    let mut requests = Object::new();
    for (number, page) in data.object().ok()?.get("elicitations")?.items()?.iter().enumerate() {
        requests.push(
            &number.to_string(),
            translate::input_request(&Method::Elicit, page.object().ok()?),
        );
    }
    Some(requests).filter(|requests| !requests.is_empty())
}

async fn ask_legacy_client(
    pass: &CallPermit,
    owner: &Owner,
    mut outgoing: upstream::Request,
    peer: &Peer,
    mut result: Object,
) -> Result<Object, Failure> {
    let forwards_roots = pass.upstream.launch().forward_roots;
    for _ in 0..MAX_ROUNDS {
        let requests = result.object("inputRequests").unwrap_or_default();
        let questions =
            requests.iter().map(|(_, request)| ask(peer, request.clone(), forwards_roots));
        let answers = try_join_all(questions.collect::<Vec<_>>()).await?;
        let mut responses = Object::new();
        requests.iter().zip(answers).for_each(|((key, _), answer)| responses.push(key, answer));
        outgoing.params.retain(|key| key != "requestState" && key != "inputResponses");
        result
            .remove("requestState")
            .into_iter()
            .for_each(|state| outgoing.params.set("requestState", state));
        if !responses.is_empty() {
            outgoing.params.set("inputResponses", responses);
        }
        peer.next_round();
        result = pass.call(owner, &outgoing).await??;
        if !translate::needs_input(&result) {
            return Ok(result);
        }
    }
    Err(CallError::sent(format!("the server still had questions after {MAX_ROUNDS} rounds")).into())
}

async fn ask(peer: &Peer, request: Json, forwards_roots: bool) -> Result<Json, CallError> {
    let request = request.object().unwrap_or_default();
    let method = Method::parse(&request.text("method").unwrap_or_default());
    if method == Method::Roots && !forwards_roots {
        return Ok(NO_ROOTS);
    }
    let unanswered =
        |why: &str| CallError::sent(format!("the server's question was not answered: {why}"));
    let asked = peer.ask(method, request.object("params").unwrap_or_default());
    let (_, answered) = asked.map_err(|error| unanswered(&error.message))?;
    let answer = answered.await.map_err(|_| unanswered("the client has gone"))?;
    answer.map(Json::from).map_err(|error| unanswered(&error.message))
}
