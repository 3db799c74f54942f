//! The one-time link by which the operator signs in while there is no admin.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::secret::{hash_key, new_key};

const LINK_LIFETIME: Duration = Duration::from_secs(3600);

/// At most one link is valid at a time.
#[derive(Default)]
pub struct SignInLink {
    issued: Mutex<Option<IssuedToken>>,
}

struct IssuedToken {
    digest: String,
    issued_at: Instant,
}

impl IssuedToken {
    fn has_expired(&self) -> bool {
        self.issued_at.elapsed() >= LINK_LIFETIME
    }
}

impl SignInLink {
    /// The token for a new link, or `None` while the last one is still valid.
    pub fn issue(&self) -> Option<String> {
        let mut issued = self.issued.lock();
        if issued.as_ref().is_some_and(|issued| !issued.has_expired()) {
            return None;
        }
        // Hashing gives random hex digits without the prefix of an API key.
        let token = hash_key(new_key().expose());
        *issued = Some(IssuedToken { digest: hash_key(&token), issued_at: Instant::now() });
        Some(token)
    }

    /// Whether `token` is the valid link's. If it is, the link is used up.
    pub fn redeem(&self, token: &str) -> bool {
        let digest = hash_key(token);
        let mut issued = self.issued.lock();
        issued.take_if(|issued| issued.digest == digest && !issued.has_expired()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_link_works_once_within_an_hour() {
        let link = SignInLink::default();
        let token = link.issue().unwrap();
        advance(Duration::from_secs(3599)).await;
        assert!(link.redeem(&token));
        assert!(!link.redeem(&token));
    }

    #[tokio::test(start_paused = true)]
    async fn a_link_is_replaced_only_after_it_has_expired() {
        let link = SignInLink::default();
        let first = link.issue().unwrap();
        advance(Duration::from_secs(3599)).await;
        assert_eq!(link.issue(), None);

        advance(Duration::from_secs(1)).await;
        assert!(!link.redeem(&first));
        let second = link.issue().unwrap();
        assert!(!link.redeem(&first));
        assert!(link.redeem(&second));
    }

    #[tokio::test(start_paused = true)]
    async fn a_wrong_token_does_not_use_the_link_up() {
        let link = SignInLink::default();
        let token = link.issue().unwrap();
        assert!(!link.redeem("wrong"));
        assert!(link.redeem(&token));
    }
}
