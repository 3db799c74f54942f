//! Signing what clients carry for the gateway, so that it needs no memory of it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde_json::Value;
use sha2::Sha256;

use super::Caller;
use crate::config::MasterKey;
use crate::protocol::{Json, Method, RpcError, unique_id};
use crate::store::StateFolder;
use crate::table::Group;
use crate::upstream;

/// How long a person has to answer a question.
pub const ROUND_LIFE: Duration = Duration::from_secs(15 * 60);
const TAG: usize = 16;

pub struct Seal {
    state: StateFolder,
    /// Read at its first use, which many processes never come to.
    key: OnceLock<Hmac<Sha256>>,
}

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

impl Seal {
    pub fn new(state: &StateFolder) -> Self {
        Self { state: state.clone(), key: OnceLock::new() }
    }

    fn signing(&self, bound_to: &[u8], payload: &[u8]) -> Hmac<Sha256> {
        let key = self.key.get_or_init(|| {
            let master = MasterKey::open(&self.state).unwrap_or_else(|error| {
                tracing::warn!("sessions will not outlive this process: {error:#}");
                MasterKey::generate()
            });
            // HMAC would fill the key up with zeros itself, but only by a call that can fail.
            let mut block = [0; 64];
            block[..32].copy_from_slice(&master.derive("seal"));
            Hmac::new(&block.into())
        });
        let signing = key.clone().chain_update(bound_to.len().to_be_bytes());
        signing.chain_update(bound_to).chain_update(payload)
    }

    /// A token that shows `payload`, and only opens together with `bound_to`.
    pub fn close(&self, bound_to: &[u8], payload: &[u8]) -> String {
        let tag = self.signing(bound_to, payload).finalize().into_bytes();
        BASE64_URL_SAFE_NO_PAD.encode([payload, &tag[..TAG]].concat())
    }

    pub fn open(&self, bound_to: &[u8], token: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (payload, tag) = bytes.split_last_chunk::<TAG>()?;
        self.signing(bound_to, payload).verify_truncated_left(tag).ok()?;
        bytes.truncate(bytes.len() - TAG);
        Some(bytes)
    }

    pub(super) fn close_round(&self, round: &Round, subject: &Subject) -> Json {
        let (kind, id, state) = match round {
            Round::Upstream(state) => (b'u', unique_id(), state.as_ref()),
            Round::Parked(id) => (b'p', *id, None),
            Round::Visits => (b'v', unique_id(), None),
        };
        let expiry = Timestamp::now().as_second() + ROUND_LIFE.as_secs().cast_signed();
        let state = state.map_or(&[][..], Json::as_bytes);
        let payload = [&[kind][..], &expiry.to_be_bytes(), &id.to_be_bytes(), state].concat();
        self.close(subject.canonical().as_bytes(), &payload).as_str().into()
    }

    pub(super) fn open_round(&self, token: &Json, subject: &Subject) -> Result<Round, RpcError> {
        let open = || {
            let payload = self.open(subject.canonical().as_bytes(), token.as_str()?.as_bytes())?;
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
