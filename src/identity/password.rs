//! Signing in with a password.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};

use super::{AuthError, MINUTE, address, sha256};
use crate::config::User;
use crate::policy::Limiter;
use crate::secret::Secret;
use crate::table::Table;

/// Wrong passwords per minute. A name takes more than an address, so one address locks out nobody.
const PER_ADDRESS: NonZeroU32 = NonZeroU32::new(10).unwrap();
const PER_NAME: NonZeroU32 = NonZeroU32::new(20).unwrap();
const MAX_WAITING: usize = 16;

pub struct Passwords {
    by_address: Limiter<IpAddr>,
    /// By the digest of the name that was tried, whether or not anybody has it.
    by_name: Limiter<[u8; 32]>,
    waiting: Semaphore,
    /// bcrypt gets one core at most.
    turn: Arc<Mutex<()>>,
}

impl Default for Passwords {
    fn default() -> Self {
        let (by_address, by_name, turn) = Default::default();
        Self { by_address, by_name, waiting: Semaphore::new(MAX_WAITING), turn }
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
        let client = address::network(client);
        let digest = sha256(name);
        // Taken first and given back, so that guesses made side by side count too.
        self.by_address.take(client, PER_ADDRESS, MINUTE).map_err(AuthError::throttled)?;
        self.by_name.take(digest, PER_NAME, MINUTE).map_err(AuthError::throttled)?;

        let users = table.desired.users.iter();
        let known: Vec<_> = users.filter_map(|it| Some((it, it.password_hash.as_ref()?))).collect();
        // A stranger's guess is checked against somebody's real hash, which has a real cost.
        let decoy = known.get(usize::from(digest[0]) % known.len().max(1));
        let candidate = known.iter().find(|(user, _)| user.name == name).or(decoy);
        match candidate {
            Some(&(user, hash)) if self.verify(password, hash).await? && user.name == name => {
                self.by_address.give_back(&client, PER_ADDRESS, MINUTE);
                self.by_name.give_back(&digest, PER_NAME, MINUTE);
                Ok(user)
            }
            _ => {
                tracing::info!("a sign-in to the console from {client} failed");
                Err(AuthError::rejected("The name or the password is wrong"))
            }
        }
    }

    async fn verify(&self, password: &str, hash: &Secret) -> Result<bool, AuthError> {
        let _place = self.waiting.try_acquire().map_err(|_| AuthError::Busy)?;
        let turn = self.turn.clone().lock_owned().await;
        let (password, hash) = (password.to_owned(), hash.clone());
        let verdict = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            bcrypt::non_truncating_verify(password, hash.expose())
        });
        Ok(matches!(verdict.await, Ok(Ok(true))))
    }
}
