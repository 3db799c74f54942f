//! The `requestState` that a modern client carries from one round to the next.
//!
//! It is signed and bound to its call, so the gateway needs no memory of it, and nobody can use it
//! for another user, tool or arguments.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::config::UserAccount;
use crate::protocol::{Json, Method, RpcError, unique_id};
use crate::secret::Signer;

/// How long a person has to answer a question.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(15 * 60);

// A token's payload is one of these bytes, its expiry in Unix seconds, an id, and the server's state.
const UPSTREAM: u8 = b'u';
const PENDING: u8 = b'p';
const URL_VISITS: u8 = b'v';

#[derive(Debug, PartialEq)]
pub enum RequestState {
    /// A modern server asked, and this is its own `requestState`.
    Upstream(Option<Json>),
    /// A legacy server asked, and its call waits under this id in `PendingCalls`.
    Pending(u64),
    /// A legacy server refused the call until the user has visited some pages.
    UrlVisits,
}

/// The call that a `requestState` is good for.
pub struct CallIdentity {
    pub user: Option<Arc<str>>,
    pub account: UserAccount,
    pub server: Arc<str>,
    pub method: Method,
    /// The name or URI, as the upstream gets it.
    pub name: Option<Json>,
    pub arguments: Option<Json>,
}

impl CallIdentity {
    /// A client may order and space the arguments differently the second time.
    fn canonical(&self) -> Json {
        let given = self.arguments.clone().unwrap_or(Json::EMPTY_OBJECT);
        let tree = if given.has_too_many_values() { None } else { given.read::<Value>() };
        let mut arguments = tree.unwrap_or_else(|| given.to_string().into());
        arguments.sort_all_objects();
        let name = self.name.as_ref().and_then(Json::as_str);
        Json::of(&("round", &self.user, &self.server, self.method.as_str(), name, arguments))
    }
}

impl RequestState {
    pub fn sign(&self, signer: &Signer, call: &CallIdentity, now: Timestamp) -> Json {
        // The id makes each token distinct, so that the rate limit can let each through once.
        let (kind, id, state) = match self {
            Self::Upstream(state) => (UPSTREAM, unique_id(), state.as_ref()),
            Self::Pending(id) => (PENDING, *id, None),
            Self::UrlVisits => (URL_VISITS, unique_id(), None),
        };
        let issued = call.account.issue_time(now).as_second();
        let expiry = issued + ANSWER_TIMEOUT.as_secs().cast_signed();
        let state = state.map_or(&[][..], Json::as_bytes);
        let payload = [&[kind][..], &expiry.to_be_bytes(), &id.to_be_bytes(), state].concat();
        signer.sign(call.canonical().as_bytes(), &payload).as_str().into()
    }

    pub fn verify(
        token: &Json,
        signer: &Signer,
        call: &CallIdentity,
        now: Timestamp,
    ) -> Result<Self, RpcError> {
        let token = token.as_str().unwrap_or_default();
        let payload = signer.verify(call.canonical().as_bytes(), token.as_bytes());
        payload.and_then(|payload| Self::decode(&payload, call.account, now)).ok_or_else(|| {
            RpcError::invalid_params(
                "`requestState` has expired, was altered, or belongs to another call",
            )
        })
    }

    fn decode(payload: &[u8], account: UserAccount, now: Timestamp) -> Option<Self> {
        let (&kind, rest) = payload.split_first()?;
        let (&expiry, rest) = rest.split_first_chunk()?;
        let (&id, state) = rest.split_first_chunk()?;
        let expiry = i64::from_be_bytes(expiry);
        let issued = expiry.saturating_sub(ANSWER_TIMEOUT.as_secs().cast_signed());
        if expiry <= now.as_second() || !account.owns_token(issued) {
            return None;
        }
        Some(match kind {
            PENDING => Self::Pending(u64::from_be_bytes(id)),
            URL_VISITS => Self::UrlVisits,
            _ => Self::Upstream(Json::parse(state.to_vec().into()).ok()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::StateFolder;

    fn call(user: &str, arguments: &'static str) -> CallIdentity {
        CallIdentity {
            user: Some(user.into()),
            account: UserAccount::default(),
            server: "home".into(),
            method: Method::CallTool,
            name: Some("unlock".into()),
            arguments: Some(Json::literal(arguments)),
        }
    }

    #[test]
    fn a_token_is_good_for_its_own_call_for_fifteen_minutes() {
        let folder = tempfile::tempdir().unwrap();
        let signer = Signer::new(&StateFolder::at(folder.path()).unwrap());
        let start = Timestamp::now();
        let token = RequestState::Pending(7).sign(&signer, &call("ann", r#"{"a":1,"b":2}"#), start);
        let verify = |call, seconds| {
            RequestState::verify(&token, &signer, &call, start + Duration::from_secs(seconds)).ok()
        };
        assert_eq!(verify(call("ann", r#"{"b": 2, "a": 1}"#), 899), Some(RequestState::Pending(7)));
        assert_eq!(verify(call("ann", r#"{"a":1,"b":2}"#), 900), None);
        assert_eq!(verify(call("ann", r#"{"a":1,"b":3}"#), 0), None);
        assert_eq!(verify(call("bob", r#"{"a":1,"b":2}"#), 0), None);
    }
}
