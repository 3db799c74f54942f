//! A legacy session, and the signed token that a client holds as its `Mcp-Session-Id`.
//!
//! The token carries all that `initialize` settled, so any gateway with the same key can serve the
//! session, also after a restart.

use jiff::Timestamp;

use crate::config::UserAccount;
use crate::protocol::{Abilities, Revision};
use crate::secret::Signer;
use crate::table::Principal;
use crate::util::random_bytes;

/// The first byte of a token's payload. The revision, the abilities, the id and the issue time in
/// Unix seconds follow. A token of release 0.1.0 ends before the issue time.
const TOKEN_FORMAT: u8 = 1;

#[derive(Clone, Copy)]
pub struct Session {
    /// No secret: a token cannot be made from it without the gateway's key.
    pub id: u64,
    pub revision: Revision,
    pub abilities: Abilities,
}

impl Session {
    /// A token that only the account of `owner` can use.
    pub fn to_token(self, signer: &Signer, owner: &Principal) -> String {
        let header = [TOKEN_FORMAT, self.revision as u8, self.abilities.0];
        let issued = owner.account.issue_time(Timestamp::now()).as_second();
        let payload = [&header[..], &self.id.to_be_bytes(), &issued.to_be_bytes()].concat();
        signer.sign(owner.user.as_deref().unwrap_or_default().as_bytes(), &payload)
    }

    /// `None` unless a gateway with this key gave the token to the account of `caller`.
    pub fn from_token(token: &[u8], signer: &Signer, caller: &Principal) -> Option<Self> {
        let payload =
            signer.verify(caller.user.as_deref().unwrap_or_default().as_bytes(), token)?;
        let [TOKEN_FORMAT, revision, abilities, rest @ ..] = &payload[..] else { return None };
        let (&id, issued) = rest.split_first_chunk()?;
        let is_own = if issued.is_empty() {
            caller.account == UserAccount::ORIGINAL
        } else {
            caller.account.owns_token(i64::from_be_bytes(issued.try_into().ok()?))
        };
        if !is_own {
            return None;
        }
        Some(Self {
            id: u64::from_be_bytes(id),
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
