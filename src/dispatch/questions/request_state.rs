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

// A token's payload is one of these bytes, its expiry in Unix seconds, an id, the tag of the
// call's arguments, and the server's state.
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

/// Who calls what. It is known before any work is done on the arguments.
pub struct CallTarget {
    pub user: Option<Arc<str>>,
    pub account: UserAccount,
    pub server: Arc<str>,
    pub method: Method,
    /// The name or URI, as the upstream gets it.
    pub name: Json,
}

/// The call that a `requestState` is good for.
pub struct CallIdentity {
    pub target: CallTarget,
    pub arguments: Option<Json>,
}

impl CallTarget {
    fn canonical(&self) -> Json {
        Json::of(&("round", &self.user, &self.server, self.method.as_str(), self.name.as_str()))
    }
}

impl CallIdentity {
    /// Signed rather than hashed, because a token is readable and `fixed_args` may be secret.
    ///
    /// A client may order and space the arguments differently the second time, unless there
    /// are too many to read.
    fn arguments_tag(&self, signer: &Signer) -> String {
        let mut arguments = self.arguments.clone().unwrap_or(Json::EMPTY_OBJECT);
        if !arguments.has_too_many_values()
            && let Some(mut tree) = arguments.read::<Value>()
        {
            tree.sort_all_objects();
            arguments = Json::of(&tree);
        }
        signer.sign(arguments.as_bytes(), b"arguments")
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
        let issued = call.target.account.issue_time(now).as_second();
        let expiry = issued + ANSWER_TIMEOUT.as_secs().cast_signed();
        let state = state.map_or(&[][..], Json::as_bytes);
        let tag = call.arguments_tag(signer);
        let payload =
            [&[kind][..], &expiry.to_be_bytes(), &id.to_be_bytes(), tag.as_bytes(), state].concat();
        signer.sign(call.target.canonical().as_bytes(), &payload).as_str().into()
    }

    /// Whether the gateway gave out this token for `target`, whatever the arguments were.
    pub fn is_genuine(token: &str, signer: &Signer, target: &CallTarget, now: Timestamp) -> bool {
        Payload::open(token, signer, target, now).is_some()
    }

    pub fn verify(
        token: &Json,
        signer: &Signer,
        call: &CallIdentity,
        now: Timestamp,
    ) -> Result<Self, RpcError> {
        let payload = Payload::open(&token.as_str().unwrap_or_default(), signer, &call.target, now);
        payload.and_then(|payload| payload.state(&call.arguments_tag(signer))).ok_or_else(|| {
            RpcError::invalid_params(
                "`requestState` has expired, was altered, or belongs to another call",
            )
        })
    }
}

/// What a genuine token holds.
struct Payload {
    kind: u8,
    id: u64,
    /// The tag of the arguments, and the server's state.
    rest: Vec<u8>,
}

impl Payload {
    fn open(token: &str, signer: &Signer, target: &CallTarget, now: Timestamp) -> Option<Self> {
        let payload = signer.verify(target.canonical().as_bytes(), token.as_bytes())?;
        let (&kind, rest) = payload.split_first()?;
        let (&expiry, rest) = rest.split_first_chunk()?;
        let (&id, rest) = rest.split_first_chunk()?;
        let expiry = i64::from_be_bytes(expiry);
        let issued = expiry.saturating_sub(ANSWER_TIMEOUT.as_secs().cast_signed());
        if expiry <= now.as_second() || !target.account.owns_token(issued) {
            return None;
        }
        Some(Self { kind, id: u64::from_be_bytes(id), rest: rest.to_vec() })
    }

    /// `None` if the token is for other arguments.
    fn state(&self, arguments_tag: &str) -> Option<RequestState> {
        let state = self.rest.strip_prefix(arguments_tag.as_bytes())?;
        Some(match self.kind {
            PENDING => RequestState::Pending(self.id),
            URL_VISITS => RequestState::UrlVisits,
            _ => RequestState::Upstream(Json::parse(state.to_vec().into()).ok()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::StateFolder;

    fn call(user: &str, arguments: &'static str) -> CallIdentity {
        let target = CallTarget {
            user: Some(user.into()),
            account: UserAccount::default(),
            server: "home".into(),
            method: Method::CallTool,
            name: "unlock".into(),
        };
        CallIdentity { target, arguments: Some(Json::literal(arguments)) }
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
