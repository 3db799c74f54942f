//! Noticing that a server is this gateway itself, or gets its lists from it.
//!
//! An address cannot show that, since a proxy or a bridge may lie between. So each gateway has a
//! random id, which it names in a handshake. Another gateway answers with its own, and with each
//! list also names those through which the entries have come.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use crate::protocol::{CallError, ErrorKind, Json, Object};
use crate::util::{hex, random_bytes};

/// In a request's `_meta`, the id of the gateway that sends it.
const ASKER_KEY: &str = "remora/gateway";
/// In a result's `_meta`, the ids of the gateways that it comes from.
const SOURCES_KEY: &str = "remora/gateways";
/// Enough for hundreds of ids.
const MAX_META_BYTES: usize = 16 << 10;

static OWN_ID: LazyLock<String> = LazyLock::new(|| hex(&random_bytes::<8>()));

/// The ids of the gateways that a result or a catalog comes from.
#[derive(Clone, Default, PartialEq)]
pub struct Gateways(BTreeSet<String>);

impl Gateways {
    pub fn only_this() -> Self {
        Self(BTreeSet::from([OWN_ID.clone()]))
    }

    /// It is empty unless the server is a gateway.
    pub(super) fn of_result(result: &Object) -> Self {
        let meta = result.get("_meta").filter(|meta| meta.as_bytes().len() <= MAX_META_BYTES);
        let ids = meta.and_then(|meta| meta.object().ok()?.get(SOURCES_KEY)?.read());
        Self(ids.unwrap_or_default())
    }

    pub fn to_result_meta(&self) -> Object {
        Object::new().with(SOURCES_KEY, Json::of(&self.0))
    }

    pub fn extend(&mut self, others: &Self) {
        self.0.extend(others.0.iter().cloned());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails if this gateway is among them. `what` says how the server leads to it.
    pub(super) fn refuse_own(&self, what: &str) -> Result<(), CallError> {
        if !self.0.contains(&*OWN_ID) {
            return Ok(());
        }
        let message = format!("{what}, which cannot be its own upstream; remove the server");
        Err(CallError::gateway(message).with_kind(ErrorKind::Loop))
    }
}

/// The gateway that has sent a request.
#[derive(PartialEq)]
pub enum AskingGateway {
    This,
    Another,
}

impl AskingGateway {
    /// `None` for any other client.
    pub fn of(request_meta: &Object) -> Option<Self> {
        let id = request_meta.text(ASKER_KEY)?;
        Some(if id == **OWN_ID { Self::This } else { Self::Another })
    }
}

/// The `_meta` with which a request asks for the [`Gateways`] of its result.
pub(super) fn asking_meta() -> Object {
    Object::new().with(ASKER_KEY, OWN_ID.as_str())
}
