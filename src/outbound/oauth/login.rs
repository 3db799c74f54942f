//! Keeps track of the logins that wait for a person, from the URL that they open to the redirect.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

use super::account::Account;
use super::authorization::Authorization;
use super::form::field;
use crate::secret::hash_key;
use crate::state::{Change, Record, Records, State};
use crate::store::AccountNumber;

/// How long a person has to finish a login, and how long its progress can be read.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// One more evicts that account's oldest, so that nobody can evict the logins of anybody else.
const MAX_LOGINS_PER_ACCOUNT: usize = 4;
const NOT_WAITING: &str = "this sign-in is over or unknown; start again";

/// A login that has begun, as the API reports it.
#[derive(Serialize, Deserialize)]
pub struct StartedLogin {
    /// OAuth's `state`.
    pub id: String,
    /// The provider's page, for the person to open.
    pub url: String,
    pub redirect_uri: String,
}

/// How far a login has come, as the API reports it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum LoginProgress {
    Waiting,
    Done {
        /// A sentence that says why the sign-in will not last.
        #[serde(skip_serializing_if = "Option::is_none")]
        warning: Option<String>,
    },
    Failed {
        error: String,
    },
}

/// A login that waits for its redirect.
pub struct WaitingLogin {
    pub server: String,
    /// The account id of the only user who may finish it: the one whose sign-in it is or, for a
    /// shared one, the admin who started it. `None` for a shared one that the operator started.
    pub owner: Option<String>,
}

/// Finds the account of a server, or a user's own.
type FindAccount = dyn Fn(&str, Option<&str>) -> Result<Arc<Account>> + Send + Sync;

/// The recent logins. Clones share them, and so do replicas.
#[derive(Clone)]
pub struct Logins {
    records: Records<Login>,
    /// For a login that another replica has started.
    find_account: Arc<FindAccount>,
}

/// The field names are the stored format.
#[derive(Clone, Serialize, Deserialize)]
struct Login {
    /// The SHA-256 of its id.
    digest: String,
    server: String,
    /// Whose sign-in it becomes. `None` if everybody shares it.
    user: Option<(String, AccountNumber)>,
    profile_id: String,
    /// The id of a user's account. `None` for the operator.
    started_by: Option<String>,
    expires: Timestamp,
    /// The first redirect takes it, so that no second one counts.
    authorization: Option<Authorization>,
    progress: LoginProgress,
    /// In the process that has started it.
    #[serde(skip)]
    account: Option<Arc<Account>>,
}

impl Record for Login {
    const KIND: &str = "logins";

    fn id(&self) -> String {
        self.digest.clone()
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl Default for Logins {
    /// For a process that is alone with its logins.
    fn default() -> Self {
        Self::new(&State::in_memory(), |_, _| Err(anyhow!(NOT_WAITING)))
    }
}

impl Logins {
    pub fn new(
        state: &State,
        find_account: impl Fn(&str, Option<&str>) -> Result<Arc<Account>> + Send + Sync + 'static,
    ) -> Self {
        Self { records: state.records(), find_account: Arc::new(find_account) }
    }

    /// `started_by` is the id of a user's account, or `None` for the operator.
    pub async fn start(
        &self,
        account: Arc<Account>,
        redirect_uri: String,
        started_by: Option<&str>,
    ) -> Result<StartedLogin> {
        let authorization = Authorization::begin(&account, &redirect_uri)
            .await
            .map_err(|error| anyhow!(account.sanitize_error(&error)))?;
        let (id, url) = (authorization.pkce.csrf_token.clone(), authorization.url.clone());
        let (settings, profile_id) = (&account.profile.settings, account.id());
        self.make_room(&profile_id).await?;
        let login = Login {
            digest: hash_key(&id),
            server: settings.server.clone(),
            user: settings.user.clone().map(|user| (user, settings.account)),
            profile_id,
            started_by: started_by.map(String::from),
            expires: Timestamp::now() + LOGIN_TIMEOUT,
            authorization: Some(authorization),
            progress: LoginProgress::Waiting,
            account: Some(account),
        };
        self.records.put(login).await?;
        Ok(StartedLogin { id, url, redirect_uri })
    }

    /// Removes the expired logins, and the oldest of a profile that is at its limit.
    async fn make_room(&self, profile_id: &str) -> Result<()> {
        self.records.sweep(&|_| false).await?;
        let mut logins = self.records.matching(|login| login.profile_id == profile_id);
        logins.sort_by_key(|login| login.expires);
        for oldest in logins.iter().rev().skip(MAX_LOGINS_PER_ACCOUNT - 1) {
            self.records.remove(&oldest.digest).await?;
        }
        Ok(())
    }

    fn get(&self, id: &str) -> Option<Arc<Login>> {
        self.records.get(&hash_key(id)).filter(|login| Timestamp::now() < login.expires)
    }

    /// Whether `id` is a login to `server` that was started with this `started_by`.
    pub fn was_started_by(&self, id: &str, server: &str, started_by: Option<&str>) -> bool {
        self.get(id).is_some_and(|it| it.server == server && it.started_by.as_deref() == started_by)
    }

    /// The login that a redirect with this query string would finish.
    pub fn find_waiting(&self, query: &str) -> Result<WaitingLogin> {
        let login = self.get(&field(query, "state").unwrap_or_default());
        let login = login.filter(|login| login.authorization.is_some()).context(NOT_WAITING)?;
        let owner = match &login.user {
            Some((user, number)) => Some(number.id(user)),
            None => login.started_by.clone(),
        };
        Ok(WaitingLogin { server: login.server.clone(), owner })
    }

    /// `None` if the login is unknown or has expired.
    pub fn progress(&self, id: &str) -> Option<LoginProgress> {
        Some(self.get(id)?.progress.clone())
    }

    /// Finishes the login `id` with the address that a person copied from their browser.
    ///
    /// An error means that it is the wrong address, and the login goes on waiting. How the login
    /// itself went shows in [`Self::progress`].
    pub async fn paste(&self, id: &str, redirect: &str) -> Result<()> {
        let url = Url::parse(redirect.trim()).ok();
        let query = url.as_ref().and_then(Url::query).unwrap_or_default();
        // The URL that the person opened has the same `state`.
        let is_authorization_url = field(query, "response_type").is_some();
        ensure!(
            field(query, "state").as_deref() == Some(id) && !is_authorization_url,
            "that is not where this sign-in ended; paste the whole of the browser's last address"
        );
        self.finish(query).await.ok();
        Ok(())
    }

    /// Finishes a login with the query string of its redirect, and says in whole sentences who is
    /// signed in to what.
    ///
    /// The caller must have checked that the redirect comes from [`WaitingLogin::owner`], or from
    /// whoever started the login.
    pub async fn finish(&self, query: &str) -> Result<String> {
        let id = field(query, "state").unwrap_or_default();
        let (account, authorization) = self.take_waiting(&id).await?;
        let logins = self.clone();
        let query = query.to_owned();
        // In a task of its own, so that it is completed even if the browser disconnects.
        let task = tokio::spawn(async move {
            match authorization.complete(&account, &id, &query).await {
                Ok(warning) => {
                    let mut message = signed_in_message(&account);
                    if let Some(warning) = &warning {
                        tracing::warn!(server = account.profile.settings.server, "{warning}");
                        message = format!("{message} {warning}");
                    }
                    logins.set_progress(&id, LoginProgress::Done { warning }).await;
                    Ok(message)
                }
                Err(error) => {
                    let error = account.sanitize_error(&error);
                    logins.set_progress(&id, LoginProgress::Failed { error: error.clone() }).await;
                    Err(anyhow!(error))
                }
            }
        });
        task.await?
    }

    async fn take_waiting(&self, id: &str) -> Result<(Arc<Account>, Authorization)> {
        let seen = self.get(id).context(NOT_WAITING)?;
        let mut login = Login::clone(&seen);
        let authorization = login.authorization.take().context(NOT_WAITING)?;
        let account = match login.account.take() {
            Some(account) => account,
            None => {
                (self.find_account)(&login.server, login.user.as_ref().map(|(user, _)| &**user))?
            }
        };
        ensure!(
            account.id() == login.profile_id,
            "the server's settings have changed; start again"
        );
        ensure!(
            self.records.replace(&hash_key(id), Some(seen), Some(login.into())).await?,
            NOT_WAITING
        );
        Ok((account, authorization))
    }

    /// Their times are on the wall clock, which a test cannot move.
    #[cfg(test)]
    pub(super) async fn make_older(&self, by: Duration) {
        for login in self.records.matching(|_| true) {
            let older = Login { expires: login.expires - by, ..Login::clone(&login) };
            self.records.put(older).await.unwrap();
        }
    }

    async fn set_progress(&self, id: &str, progress: LoginProgress) {
        let set = move |login: Option<Arc<Login>>| match login {
            Some(login) => {
                (Change::put(Login { progress: progress.clone(), ..Login::clone(&login) }), ())
            }
            None => (Change::Keep, ()),
        };
        // Whoever has finished it is told the outcome either way.
        self.records.update(&hash_key(id), set).await.ok();
    }
}

fn signed_in_message(account: &Account) -> String {
    let server = &account.profile.settings.server;
    match &account.profile.settings.user {
        Some(user) => format!("Remora is signed in to {server} for the user {user}."),
        None => format!("Remora is signed in to {server}."),
    }
}
