//! Signing what clients carry for the gateway, so that it needs no memory of it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::Caller;
use crate::protocol::{Json, Method, RpcError, unique_id};
use crate::secret::Signer;
use crate::table::Group;
use crate::upstream;

/// How long a person has to answer a question.
pub const ROUND_LIFE: Duration = Duration::from_secs(15 * 60);

/// What a `requestState` stands for.
pub enum Round {
    /// A modern server's own state.
    Upstream(Option<Json>),
    Parked(u64),
    /// A legacy server wants pages visited, and the call made anew.
    Visits,
}

/// The call that a `requestState` is good for.
pub struct Subject {
    user: Option<Arc<str>>,
    pub server: Arc<str>,
    method: Method,
    pub name: Option<Json>,
    pub arguments: Option<Json>,
}

impl Subject {
    pub fn of(caller: &Caller, group: &Group, request: &upstream::Request) -> Self {
        Self {
            user: caller.principal.user.clone(),
            server: group.name.clone(),
            method: request.method.clone(),
            name: request.method.target().and_then(|key| request.params.get(key)).cloned(),
            arguments: request.params.get("arguments").cloned(),
        }
    }

    /// A client may order and space the arguments differently the second time.
    fn canonical(&self) -> Json {
        let given = self.arguments.clone().unwrap_or(Json::EMPTY_OBJECT);
        let mut arguments = given.read::<Value>().unwrap_or_else(|| given.to_string().into());
        arguments.sort_all_objects();
        let name = self.name.as_ref().and_then(Json::as_str);
        Json::of(&("round", &self.user, &self.server, self.method.as_str(), name, arguments))
    }
}

impl Signer {
    pub fn close_round(&self, round: &Round, subject: &Subject) -> Json {
        let (kind, id, state) = match round {
            Round::Upstream(state) => (b'u', unique_id(), state.as_ref()),
            Round::Parked(id) => (b'p', *id, None),
            Round::Visits => (b'v', unique_id(), None),
        };
        let expiry = Timestamp::now().as_second() + ROUND_LIFE.as_secs().cast_signed();
        let state = state.map_or(&[][..], Json::as_bytes);
        let payload = [&[kind][..], &expiry.to_be_bytes(), &id.to_be_bytes(), state].concat();
        self.sign(subject.canonical().as_bytes(), &payload).as_str().into()
    }

    pub fn open_round(&self, token: &Json, subject: &Subject) -> Result<Round, RpcError> {
        let open = || {
            let payload =
                self.verify(subject.canonical().as_bytes(), token.as_str()?.as_bytes())?;
            let (kind, rest) = payload.split_first()?;
            let (expiry, rest) = rest.split_first_chunk()?;
            let (id, state) = rest.split_first_chunk()?;
            (i64::from_be_bytes(*expiry) > Timestamp::now().as_second()).then(|| match kind {
                b'p' => Round::Parked(u64::from_be_bytes(*id)),
                b'v' => Round::Visits,
                _ => Round::Upstream(Json::parse(state.to_vec().into()).ok()),
            })
        };
        open().ok_or_else(|| {
            RpcError::invalid_params(
                "`requestState` has expired, was altered, or belongs to another call",
            )
        })
    }
}
