//! Authorization codes, from a person's consent until the client redeems them. They have no file.

use std::io;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::grant::GrantTerms;
use super::handle::State;
use super::record::Record;
use super::records::{Change, Records};
use crate::secret::hash_key;
use crate::util::{hex, random_bytes};

/// Long enough to copy a code by hand from a browser on another machine.
const LIFETIME: SignedDuration = SignedDuration::from_mins(5);
/// For each user. One more voids their oldest.
const MAX_CODES: usize = 100;

pub struct Codes(Records<PendingCode>);

/// The field names are the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingCode {
    /// The code's SHA-256.
    digest: String,
    pub terms: GrantTerms,
    /// PKCE's `code_challenge`.
    pub challenge: String,
    /// A code stays known until it expires, so that a second use is noticed.
    pub uses: u32,
}

impl Record for PendingCode {
    const KIND: &str = "codes";

    fn id(&self) -> String {
        self.digest.clone()
    }

    fn expires(&self) -> Option<Timestamp> {
        self.terms.created.checked_add(LIFETIME).ok()
    }
}

impl PendingCode {
    fn is_valid(&self) -> bool {
        self.expires().is_some_and(|expiry| Timestamp::now() < expiry)
    }
}

impl Codes {
    pub fn new(state: &State) -> Self {
        Self(state.records())
    }

    pub async fn issue(&self, terms: GrantTerms, challenge: String) -> io::Result<String> {
        self.0.sweep(&|_| false).await?;
        let mut of_user = self.0.matching(|code| code.terms.user == terms.user);
        of_user.sort_by_key(|code| code.terms.created);
        for oldest in of_user.iter().rev().skip(MAX_CODES - 1) {
            self.0.remove(&oldest.digest).await?;
        }
        let code = hex(&random_bytes::<32>());
        self.0.put(PendingCode { digest: hash_key(&code), terms, challenge, uses: 0 }).await?;
        Ok(code)
    }

    pub fn get(&self, code: &str) -> Option<PendingCode> {
        self.0.get(&hash_key(code)).as_deref().filter(|code| code.is_valid()).cloned()
    }

    /// Returns how often it has been used, this time included. 0 if it has expired.
    pub async fn count_use(&self, code: &str) -> io::Result<u32> {
        self.add_uses(code, 1).await
    }

    pub async fn take_use_back(&self, code: &str) {
        // If it fails, the person signs in again.
        self.add_uses(code, -1).await.ok();
    }

    async fn add_uses(&self, code: &str, more: i32) -> io::Result<u32> {
        let digest = hash_key(code);
        let counted = self.0.update(&digest, move |known| match known {
            Some(known) if known.is_valid() => {
                let uses = known.uses.saturating_add_signed(more);
                (Change::put(PendingCode { uses, ..PendingCode::clone(&known) }), uses)
            }
            _ => (Change::Keep, 0),
        });
        counted.await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    async fn issue(codes: &Codes, user: &str, seconds_ago: i64) -> String {
        let created = Timestamp::now() - SignedDuration::from_secs(seconds_ago);
        let terms = json!({
            "id": vec![0; 16], "user": user, "account": 0, "signed_in_by": {"password": ""},
            "client": {"id": "", "name": "", "redirect_uri": ""}, "endpoint": null,
            "narrowing": {"servers": [], "read_only": false},
            "created": created, "expires": created,
        });
        codes.issue(serde_json::from_value(terms).unwrap(), String::new()).await.unwrap()
    }

    #[tokio::test]
    async fn a_code_is_new_once_and_known_for_five_minutes() {
        let codes = Codes::new(&State::in_memory());
        let code = issue(&codes, "ann", 240).await;
        assert_eq!(codes.count_use(&code).await.unwrap(), 1);
        assert_eq!(codes.count_use(&code).await.unwrap(), 2);
        let old = issue(&codes, "ann", 300).await;
        assert!(codes.get(&old).is_none());
        assert_eq!(codes.count_use(&old).await.unwrap(), 0);
    }

    #[tokio::test]
    async fn a_user_with_too_many_codes_loses_only_their_own() {
        let codes = Codes::new(&State::in_memory());
        let (of_bob, first) = (issue(&codes, "bob", 2).await, issue(&codes, "ann", 1).await);
        for _ in 0..MAX_CODES {
            issue(&codes, "ann", 0).await;
        }
        assert!(codes.get(&first).is_none());
        assert!(codes.get(&of_bob).is_some());
    }
}
