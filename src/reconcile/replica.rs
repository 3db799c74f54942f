//! A daemon's part in a fleet: agreeing on accounts, following users' secrets, and noting which files
//! are the latest.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::files::LoadedConfig;
use super::latest_files::LatestFiles;
use crate::config::{Accounts, Loader};
use crate::state::{AccountMap, GivenSecret, Membership, Record, Records};
use crate::store::AccountNumber;
use crate::util::Backoff;

/// It only looks at memory.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);
/// Each failed attempt means that another replica's change was taken.
const MAX_ATTEMPTS: usize = 20;
const REGISTER_ID: &str = "all";

/// The fleet's accounts, as one record.
#[derive(Serialize, Deserialize)]
struct Register {
    accounts: Accounts,
}

impl Record for Register {
    const KIND: &str = "accounts";

    fn id(&self) -> String {
        REGISTER_ID.into()
    }

    fn expires(&self) -> Option<Timestamp> {
        None
    }
}

/// Only a daemon with `shared_state` has one. Its methods block.
pub struct Replica {
    pub membership: Membership,
    pub latest_files: LatestFiles,
    loader: Loader,
    register: Records<Register>,
    /// The state of the register that the live accounts come from.
    adopted: Option<Arc<Register>>,
    /// This replica's accounts when it last agreed with the fleet, or else those of its folder.
    agreed: Accounts,
    /// The epoch in which the fleet has taken in this replica's history.
    joined_epoch: Option<u64>,
    secrets: watch::Receiver<()>,
    /// Kept here, so that a loop with many other events does not put it off for ever.
    next_look: Instant,
    /// Set while the last attempt to agree has failed.
    retry_at: Option<Instant>,
    backoff: Backoff,
    pub warning: Option<String>,
}

/// A folder's own accounts, and the fleet's.
struct Renumbering<'a>(&'a Accounts, &'a Accounts);

impl AccountMap for Renumbering<'_> {
    fn renumber(&self, user: &str, number: AccountNumber) -> Option<AccountNumber> {
        self.0.number_in(self.1, user, number)
    }

    fn owner_of_sign_in(&self, id: &str) -> Option<(String, AccountNumber)> {
        self.0.owner_of_sign_in(id)
    }
}

impl Replica {
    /// Call it before the state is connected.
    pub fn new(membership: Membership, loader: &Loader) -> Self {
        let state = &membership.state;
        loader.share_through(state);
        Self {
            latest_files: LatestFiles::new(state),
            loader: loader.clone(),
            register: state.records(),
            adopted: None,
            agreed: loader.accounts(),
            joined_epoch: membership.is_carried_over().then(|| membership.epoch()),
            secrets: state.records::<GivenSecret>().subscribe(),
            next_look: Instant::now(),
            retry_at: None,
            backoff: Backoff::new(POLL_INTERVAL, MAX_RETRY_DELAY),
            warning: None,
            membership,
        }
    }

    /// Returns once the live files have to be applied again, for what other replicas have done.
    pub async fn until_due(&mut self) {
        loop {
            sleep_until(self.next_look).await;
            self.next_look = Instant::now() + POLL_INTERVAL;
            if self.is_due() {
                return;
            }
        }
    }

    pub fn is_due(&mut self) -> bool {
        if !self.membership.is_reachable() || self.agreed.fault().is_some() {
            return false;
        }
        if let Some(retry_at) = self.retry_at {
            return retry_at <= Instant::now();
        }
        let register = self.register.get(REGISTER_ID);
        register.as_ref().map(Arc::as_ptr) != self.adopted.as_ref().map(Arc::as_ptr)
            || self.joined_epoch != Some(self.membership.epoch())
            || (self.secrets.has_changed().unwrap_or(false) && self.copy_secrets().unwrap_or(true))
    }

    /// `config` with the fleet's accounts, which get its changes. If the fleet cannot be asked,
    /// whoever would need a new account has a temporary one.
    pub fn agree(&mut self, mut config: LoadedConfig) -> LoadedConfig {
        if self.agreed.fault().is_some() {
            self.agreed = self.loader.accounts();
        }
        if self.agreed.fault().is_some() {
            // Every account is temporary, and the loop watches for the file to be mended.
            return config;
        }
        let has_joined = self.joined_epoch.is_some();
        let own = if has_joined { self.loader.accounts() } else { self.agreed.clone() };
        let Err(error) = self.try_to_agree(&own, &mut config) else {
            (self.retry_at, self.warning) = (None, None);
            self.backoff.reset();
            return config;
        };
        self.membership.set_joining(true);
        self.retry_at = Some(Instant::now() + self.backoff.next_delay());
        // An outage is shown by itself.
        let is_news = self.membership.is_reachable();
        self.warning = is_news.then(|| format!("this replica cannot join the others: {error:#}"));
        let why = "this replica has never reached the shared state, so console keys, users' \
                   sign-ins and `roles_claim` are not in use";
        let accounts = if has_joined { own.frozen() } else { Accounts::unavailable(why.into()) };
        self.loader.set_live_accounts(accounts);
        self.load_again(&config).unwrap_or(config)
    }

    /// Call it once what [`Self::agree`] gave is live.
    pub fn on_applied(&self) {
        self.membership.set_joining(self.retry_at.is_some() || self.agreed.fault().is_some());
    }

    fn try_to_agree(&mut self, own: &Accounts, config: &mut LoadedConfig) -> Result<()> {
        self.membership.catch_up()?;
        self.register.check_version(REGISTER_ID)?;
        let epoch = self.membership.epoch();
        let is_joining =
            self.joined_epoch != Some(epoch) || self.register.get(REGISTER_ID).is_none();
        if is_joining {
            self.join(own)?;
        }
        let mut is_stale = self.copy_secrets()?;
        for _ in 0..MAX_ATTEMPTS {
            let (seen, mut fleet) = self.read_register();
            let start = own.adopt(&fleet);
            is_stale |= !start.is_same_as(&self.loader.accounts());
            self.loader.set_live_accounts(start);
            if is_stale {
                *config = self.load_again(config)?;
            }
            fleet.take_changes((!is_joining).then_some(&self.agreed), &config.desired.accounts);
            if let Some(written) = self.write_register(seen, fleet)? {
                self.latest_files.note(&config.desired.hash)?;
                self.agreed = Accounts::clone(&config.desired.accounts);
                (self.adopted, self.joined_epoch) = (Some(written), Some(epoch));
                return Ok(());
            }
        }
        bail!("other replicas keep changing the accounts")
    }

    fn join(&self, own: &Accounts) -> Result<()> {
        self.change_register(|fleet| fleet.join(own, Timestamp::now()))?;
        if !self.membership.is_carried_over() {
            let secrets = self.loader.given_secrets()?.stored()?;
            self.membership.carry_over(secrets, &Renumbering(own, &self.read_register().1))?;
        }
        Ok(())
    }

    /// Gives the fleet what an admin has done to the accounts of a name.
    pub fn publish_name(&self, user: &str, own: &Accounts) -> Result<()> {
        self.membership.catch_up()?;
        ensure!(self.retry_at.is_none(), "this replica is still joining the others");
        self.change_register(|fleet| fleet.take_name(user, own))
    }

    fn change_register(&self, change: impl Fn(&mut Accounts)) -> Result<()> {
        for _ in 0..MAX_ATTEMPTS {
            let (seen, mut fleet) = self.read_register();
            change(&mut fleet);
            if self.write_register(seen, fleet)?.is_some() {
                return Ok(());
            }
        }
        bail!("other replicas keep changing the accounts")
    }

    fn read_register(&self) -> (Option<Arc<Register>>, Accounts) {
        let seen = self.register.get(REGISTER_ID);
        let accounts = seen.as_ref().map(|it| it.accounts.clone()).unwrap_or_default();
        (seen, accounts)
    }

    /// `None` if another replica has changed it since it was `seen`.
    fn write_register(
        &self,
        seen: Option<Arc<Register>>,
        accounts: Accounts,
    ) -> Result<Option<Arc<Register>>> {
        if seen.as_ref().is_some_and(|seen| seen.accounts.is_same_as(&accounts)) {
            return Ok(seen);
        }
        let new = Some(Arc::new(Register { accounts }));
        let replaced = self.register.replace(REGISTER_ID, seen, new.clone());
        Ok(if self.membership.state.wait_for(replaced)? { new } else { None })
    }

    /// Returns whether they have changed.
    fn copy_secrets(&mut self) -> Result<bool> {
        self.secrets.mark_unchanged();
        self.loader.given_secrets()?.copy_from(&self.membership.state)
    }

    fn load_again(&self, config: &LoadedConfig) -> Result<LoadedConfig> {
        Ok(LoadedConfig::new(self.loader.reload_managed(&config.inputs))?)
    }
}
