//! Authorization codes, from a person's consent until the client redeems them. A restart voids them.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::grant::GrantTerms;
use crate::secret::hash_key;
use crate::util::{hex, random_bytes};

/// Long enough to copy a code by hand from a browser on another machine.
const LIFETIME: Duration = Duration::from_mins(5);
/// For each user. One more voids their oldest.
const MAX_CODES: usize = 100;

#[derive(Default)]
pub struct Codes {
    /// By the code's SHA-256.
    issued: Mutex<HashMap<String, Issued>>,
}

struct Issued {
    pending: PendingCode,
    at: Instant,
    /// A code stays known until it expires, so that a second use is noticed.
    uses: u32,
}

#[derive(Clone)]
pub struct PendingCode {
    pub terms: GrantTerms,
    /// PKCE's `code_challenge`.
    pub challenge: String,
}

impl Codes {
    pub fn issue(&self, terms: GrantTerms, challenge: String) -> String {
        let mut issued = self.issued.lock();
        issued.retain(|_, code| code.at.elapsed() < LIFETIME);
        let of_user = issued.iter().filter(|(_, code)| code.pending.terms.user == terms.user);
        if of_user.clone().count() >= MAX_CODES
            && let Some((oldest, _)) = of_user.min_by_key(|(_, code)| code.at)
        {
            let oldest = oldest.clone();
            issued.remove(&oldest);
        }
        let code = hex(&random_bytes::<32>());
        let pending = PendingCode { terms, challenge };
        issued.insert(hash_key(&code), Issued { pending, at: Instant::now(), uses: 0 });
        code
    }

    pub fn get(&self, code: &str) -> Option<PendingCode> {
        self.with(code, |issued| issued.pending.clone())
    }

    /// Returns how often it has been used, this time included. 0 if it has expired.
    pub fn count_use(&self, code: &str) -> u32 {
        let count = |issued: &mut Issued| {
            issued.uses = issued.uses.saturating_add(1);
            issued.uses
        };
        self.with(code, count).unwrap_or(0)
    }

    pub fn take_use_back(&self, code: &str) {
        self.with(code, |issued| issued.uses = issued.uses.saturating_sub(1));
    }

    pub fn uses(&self, code: &str) -> u32 {
        self.with(code, |issued| issued.uses).unwrap_or(0)
    }

    fn with<T>(&self, code: &str, act: impl FnOnce(&mut Issued) -> T) -> Option<T> {
        let mut issued = self.issued.lock();
        issued.get_mut(&hash_key(code)).filter(|code| code.at.elapsed() < LIFETIME).map(act)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::advance;

    use super::*;

    fn terms(user: &str) -> GrantTerms {
        let terms = json!({
            "id": vec![0; 16], "user": user, "account": 0, "signed_in_by": {"password": ""},
            "client": {"id": "", "name": "", "redirect_uri": ""}, "endpoint": null,
            "narrowing": {"servers": [], "read_only": false},
            "created": "2026-01-01T00:00:00Z", "expires": "2026-01-02T00:00:00Z",
        });
        serde_json::from_value(terms).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_code_is_new_once_and_known_for_five_minutes() {
        let codes = Codes::default();
        let code = codes.issue(terms("ann"), String::new());
        advance(Duration::from_secs(299)).await;
        assert_eq!([codes.count_use(&code), codes.count_use(&code)], [1, 2]);
        advance(Duration::from_secs(1)).await;
        assert!(codes.get(&code).is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_user_with_too_many_codes_loses_only_their_own() {
        let codes = Codes::default();
        let [of_bob, first] = ["bob", "ann"].map(|user| codes.issue(terms(user), String::new()));
        advance(Duration::from_secs(1)).await;
        for _ in 0..MAX_CODES {
            codes.issue(terms("ann"), String::new());
        }
        assert!(codes.get(&first).is_none());
        assert!(codes.get(&of_bob).is_some());
    }
}
