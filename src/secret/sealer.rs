//! Encrypts what leaves the process for a store that replicas share.
//!
//! Unlike age, it is quick enough for every record, and only a holder of the key can make one.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::master_key::MasterKey;
use crate::util::{hex, random_bytes};

/// The first byte of what is sealed. The nonce and the AES-256-GCM ciphertext follow.
const FORMAT: u8 = 1;

pub struct Sealer {
    /// The current one, and then the older ones, which only open.
    keys: Vec<LessSafeKey>,
    /// Tell those keys from any others, and reveal nothing of them.
    pub key_ids: Vec<String>,
}

impl Sealer {
    pub fn new(master: &MasterKey) -> anyhow::Result<Self> {
        let mut keys = Vec::new();
        for key in master.derive_from_each("shared state") {
            keys.push(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key)?));
        }
        let key_ids = master.derive_from_each("key id").map(|id| hex(&id[..8])).collect();
        Ok(Self { keys, key_ids })
    }

    /// It only opens under the same `name`, so nobody can pass one record off as another.
    pub fn seal(&self, name: &str, mut plaintext: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = random_bytes::<NONCE_LEN>();
        let (key, unique) = (self.keys.first()?, Nonce::assume_unique_for_key(nonce));
        key.seal_in_place_append_tag(unique, Aad::from(name), &mut plaintext).ok()?;
        Some([&[FORMAT], &nonce[..], &plaintext].concat())
    }

    pub fn open(&self, name: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (&nonce, ciphertext) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk()?;
        self.keys.iter().find_map(|key| {
            let mut bytes = ciphertext.to_vec();
            let nonce = Nonce::assume_unique_for_key(nonce);
            let length = key.open_in_place(nonce, Aad::from(name), &mut bytes).ok()?.len();
            bytes.truncate(length);
            Some(bytes)
        })
    }
}
