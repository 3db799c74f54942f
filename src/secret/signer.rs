//! Signed tokens, which let clients carry state that the gateway need not remember.

use std::sync::OnceLock;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::master_key::MasterKey;
use crate::store::StateFolder;
use crate::util::random_bytes;

/// How many bytes of the HMAC a token ends with.
const TAG_SIZE: usize = 16;
/// Part of the tokens' format: changing it would end every session.
const KEY_PURPOSE: &str = "seal";
const ENCRYPTION_KEY_PURPOSE: &str = "encrypted tokens";

/// Signs with a key derived from the gateway's, so tokens survive a restart and work on replicas.
pub struct Signer {
    state: StateFolder,
    /// Read at its first use, because many processes never sign anything.
    keys: OnceLock<Keys>,
}

struct Keys {
    signing: Hmac<Sha256>,
    encryption: [u8; 32],
}

impl Signer {
    pub fn new(state: &StateFolder) -> Self {
        Self { state: state.clone(), keys: OnceLock::new() }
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

    /// Like [`Signer::sign`], for a payload that the token's holder must not read.
    pub fn encrypt(&self, bound_to: &[u8], mut payload: Vec<u8>) -> Option<String> {
        let nonce = random_bytes::<NONCE_LEN>();
        let unique = Nonce::assume_unique_for_key(nonce);
        self.cipher()?.seal_in_place_append_tag(unique, Aad::from(bound_to), &mut payload).ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &payload].concat()))
    }

    /// The payload of a token that [`Signer::encrypt`] made for `bound_to`. `None` for any other.
    pub fn decrypt(&self, bound_to: &[u8], token: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        Some(self.cipher()?.open_in_place(nonce, Aad::from(bound_to), sealed).ok()?.to_vec())
    }

    fn cipher(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&AES_256_GCM, &self.keys().encryption).ok().map(LessSafeKey::new)
    }

    fn keys(&self) -> &Keys {
        self.keys.get_or_init(|| self.read_keys())
    }

    fn mac(&self, bound_to: &[u8], payload: &[u8]) -> Hmac<Sha256> {
        let key = self.keys().signing.clone();
        // The length comes first, so that no byte can move between the two parts.
        key.chain_update(bound_to.len().to_be_bytes()).chain_update(bound_to).chain_update(payload)
    }

    fn read_keys(&self) -> Keys {
        let master = MasterKey::open(&self.state).unwrap_or_else(|error| {
            tracing::warn!("sessions will not outlive this process: {error:#}");
            MasterKey::generate()
        });
        // HMAC pads a short key with zeros itself, but only through a constructor that can fail.
        let mut padded_key = [0; 64];
        padded_key[..32].copy_from_slice(&master.derive(KEY_PURPOSE));
        Keys {
            signing: Hmac::new(&padded_key.into()),
            encryption: master.derive(ENCRYPTION_KEY_PURPOSE),
        }
    }
}
