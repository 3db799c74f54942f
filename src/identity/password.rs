//! Checking a password, with limits on guesses and on the CPU that bcrypt takes.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, Semaphore};

use super::address::throttling_key;
use super::error::AuthError;
use crate::config::User;
use crate::policy::RateLimiter;
use crate::secret::Secret;
use crate::table::Table;

const MAX_WRONG_PER_ADDRESS: NonZeroU32 = NonZeroU32::new(10).unwrap();
/// More than an address gets, so that one address cannot lock anybody out.
const MAX_WRONG_PER_NAME: NonZeroU32 = NonZeroU32::new(20).unwrap();
const THROTTLE_PERIOD: Duration = Duration::from_secs(60);
const MAX_PENDING_CHECKS: usize = 16;

pub struct Passwords {
    wrong_by_address: RateLimiter<IpAddr>,
    /// By the SHA-256 of the name that was tried, whether or not anybody has it.
    wrong_by_name: RateLimiter<[u8; 32]>,
    pending_checks: Semaphore,
    /// Held while bcrypt runs, so that it takes one core at most.
    bcrypt_lock: Arc<Mutex<()>>,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            wrong_by_address: RateLimiter::default(),
            wrong_by_name: RateLimiter::default(),
            pending_checks: Semaphore::new(MAX_PENDING_CHECKS),
            bcrypt_lock: Arc::default(),
        }
    }
}

impl Passwords {
    /// Neither the answer nor the time that it takes tells whether the name exists.
    pub async fn check<'a>(
        &self,
        table: &'a Table,
        client: IpAddr,
        name: &str,
        password: &str,
    ) -> Result<&'a User, AuthError> {
        let client = throttling_key(client);
        let name_digest: [u8; 32] = Sha256::digest(name).into();
        // An attempt counts as wrong until it has proved right, so concurrent guesses count too.
        self.wrong_by_address
            .take(client, MAX_WRONG_PER_ADDRESS, THROTTLE_PERIOD)
            .map_err(AuthError::throttled)?;
        self.wrong_by_name
            .take(name_digest, MAX_WRONG_PER_NAME, THROTTLE_PERIOD)
            .map_err(AuthError::throttled)?;

        if let Some((user, hash)) = user_or_decoy(table, name, &name_digest)
            && self.verify(password, hash).await?
            && user.name == name
        {
            self.wrong_by_address.give_back(&client, MAX_WRONG_PER_ADDRESS, THROTTLE_PERIOD);
            self.wrong_by_name.give_back(&name_digest, MAX_WRONG_PER_NAME, THROTTLE_PERIOD);
            tracing::debug!(%client, user = name, by = "password", "caller identified");
            return Ok(user);
        }
        tracing::info!("a sign-in by password from {client} failed");
        Err(AuthError::rejected("The name or the password is wrong"))
    }

    async fn verify(&self, password: &str, hash: &Secret) -> Result<bool, AuthError> {
        let _permit = self.pending_checks.try_acquire().map_err(|_| AuthError::Busy)?;
        let guard = self.bcrypt_lock.clone().lock_owned().await;
        let password = password.to_owned();
        let hash = hash.clone();
        let verified = tokio::task::spawn_blocking(move || {
            // The thread holds the lock, because it runs on if the request is dropped.
            let _guard = guard;
            bcrypt::non_truncating_verify(password, hash.expose())
        });
        Ok(matches!(verified.await, Ok(Ok(true))))
    }
}

/// The user of that name and their hash. For a name with no password it is another user, always
/// the same one, so that the check takes as long as a real one.
fn user_or_decoy<'a>(
    table: &'a Table,
    name: &str,
    name_digest: &[u8; 32],
) -> Option<(&'a User, &'a Secret)> {
    let users = table.desired.users.iter();
    let with_password: Vec<_> =
        users.filter_map(|user| Some((user, user.password_hash.as_ref()?))).collect();
    let decoy = with_password.get(usize::from(name_digest[0]) % with_password.len().max(1));
    with_password.iter().find(|(user, _)| user.name == name).or(decoy).copied()
}
