//! What a form carries after a person has pasted a key, so that the key need not come back to them.
//!
//! It is no session: it is good for one page, for minutes, and for as long as the key is.

use std::time::Duration;

use jiff::Timestamp;

use crate::secret::Signer;
use crate::table::Credential;

pub struct KeyProof<'a> {
    pub signer: &'a Signer,
    /// What it is good for.
    pub page: &'a str,
}

impl KeyProof<'_> {
    pub fn issue(&self, key_sha256: [u8; 32], lifetime: Duration) -> String {
        let expires = (Timestamp::now() + lifetime).as_second().to_be_bytes();
        self.signer.sign(self.context().as_bytes(), &[&key_sha256[..], &expires].concat())
    }

    /// The key, which the caller must still look up.
    pub fn verify(&self, proof: &str) -> Option<Credential> {
        let payload = self.signer.verify(self.context().as_bytes(), proof.as_bytes())?;
        let (sha256, expires) = payload.split_first_chunk()?;
        let is_fresh = i64::from_be_bytes(*expires.first_chunk()?) > Timestamp::now().as_second();
        is_fresh.then_some(Credential::Key(*sha256))
    }

    fn context(&self) -> String {
        format!("key proof for {}", self.page)
    }
}
