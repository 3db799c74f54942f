//! Signed tokens, which let clients carry state that the gateway need not remember.

use std::sync::OnceLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::master_key::MasterKey;
use crate::store::StateFolder;

/// How many bytes of the HMAC a token ends with.
const TAG_SIZE: usize = 16;
/// Part of the tokens' format: changing it would end every session.
const KEY_PURPOSE: &str = "seal";

/// Signs with a key derived from the gateway's, so tokens survive a restart and work on replicas.
pub struct Signer {
    state: StateFolder,
    /// Read at its first use, because many processes never sign anything.
    key: OnceLock<Hmac<Sha256>>,
}

impl Signer {
    pub fn new(state: &StateFolder) -> Self {
        Self { state: state.clone(), key: OnceLock::new() }
    }

    /// A token that carries `payload` in the clear, and only verifies with the same `bound_to`.
    pub fn sign(&self, bound_to: &[u8], payload: &[u8]) -> String {
        let tag = self.mac(bound_to, payload).finalize().into_bytes();
        BASE64_URL_SAFE_NO_PAD.encode([payload, &tag[..TAG_SIZE]].concat())
    }

    /// The payload of a token that [`Signer::sign`] made for `bound_to`. `None` for any other.
    pub fn verify(&self, bound_to: &[u8], token: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (payload, tag) = bytes.split_last_chunk::<TAG_SIZE>()?;
        self.mac(bound_to, payload).verify_truncated_left(tag).ok()?;
        bytes.truncate(bytes.len() - TAG_SIZE);
        Some(bytes)
    }

    fn mac(&self, bound_to: &[u8], payload: &[u8]) -> Hmac<Sha256> {
        let key = self.key.get_or_init(|| self.read_key()).clone();
        // The length comes first, so that no byte can move between the two parts.
        key.chain_update(bound_to.len().to_be_bytes()).chain_update(bound_to).chain_update(payload)
    }

    fn read_key(&self) -> Hmac<Sha256> {
        let master = MasterKey::open(&self.state).unwrap_or_else(|error| {
            tracing::warn!("sessions will not outlive this process: {error:#}");
            MasterKey::generate()
        });
        // HMAC pads a short key with zeros itself, but only through a constructor that can fail.
        let mut padded_key = [0; 64];
        padded_key[..32].copy_from_slice(&master.derive(KEY_PURPOSE));
        Hmac::new(&padded_key.into())
    }
}
