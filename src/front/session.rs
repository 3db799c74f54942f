//! A legacy session, and the signed token that a client holds as its `Mcp-Session-Id`.
//!
//! The token carries all that `initialize` settled, so any gateway with the same key can serve the
//! session, also after a restart.

use crate::protocol::{Abilities, Revision};
use crate::secret::Signer;
use crate::util::random_bytes;

/// The first byte of a token's payload. The revision, the abilities and the id follow.
const TOKEN_FORMAT: u8 = 1;

#[derive(Clone, Copy)]
pub struct Session {
    /// No secret: a token cannot be made from it without the gateway's key.
    pub id: u64,
    pub revision: Revision,
    pub abilities: Abilities,
}

impl Session {
    /// A token that only `user` can use.
    pub fn to_token(self, signer: &Signer, user: Option<&str>) -> String {
        let header = [TOKEN_FORMAT, self.revision as u8, self.abilities.0];
        let payload = [&header[..], &self.id.to_be_bytes()].concat();
        signer.sign(user.unwrap_or_default().as_bytes(), &payload)
    }

    /// `None` unless a gateway with this key gave the token to this user.
    pub fn from_token(token: &[u8], signer: &Signer, user: Option<&str>) -> Option<Self> {
        let payload = signer.verify(user.unwrap_or_default().as_bytes(), token)?;
        let [TOKEN_FORMAT, revision, abilities, id @ ..] = &payload[..] else { return None };
        Some(Self {
            id: u64::from_be_bytes(id.try_into().ok()?),
            revision: *Revision::ALL.get(usize::from(*revision))?,
            abilities: Abilities(*abilities),
        })
    }
}

pub fn random_id() -> u64 {
    u64::from_be_bytes(random_bytes())
}

/// A session's id for the log, spelled as in a span's `mcp.session.id`.
pub fn format_id(id: u64) -> String {
    format!("{id:016x}")
}
