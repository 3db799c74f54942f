//! Finds the account that `remora login SERVER [--user USER]`, or `logout`, means.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use super::account::Account;
use super::accounts::Accounts;
use super::profile::ResourceKind;
use crate::config::{Auth, Desired, HttpOptions, Personalize, Resolved, Runtime, ServerKind};
use crate::secret::Secret;

/// The account of one server or tool. `None` if that does not use OAuth.
type Candidate = Result<Option<Arc<Account>>>;

/// A group of declared tools may have several accounts. One that needs a sign-in comes first.
pub fn find_account(
    accounts: &Accounts,
    desired: &Desired,
    server: &str,
    user: Option<&str>,
) -> Result<Arc<Account>> {
    let Some(best) = candidates(accounts, desired, server, user).into_iter().min_by_key(rank)
    else {
        bail!("there is no server `{server}`");
    };
    best?.with_context(|| format!("{server} does not have `auth: {{type: oauth}}`"))
}

/// Ends the sign-in to `server`, or each one of a group of declared tools. Returns whether there
/// was any.
pub async fn sign_out(
    accounts: &Accounts,
    desired: &Desired,
    server: &str,
    user: Option<&str>,
) -> Result<bool> {
    // For its errors, which say why there is nothing to sign out of.
    find_account(accounts, desired, server, user)?;
    let mut was_signed_in = false;
    for account in candidates(accounts, desired, server, user).into_iter().flatten().flatten() {
        was_signed_in |= account.sign_out().await?;
    }
    Ok(was_signed_in)
}

fn candidates(
    accounts: &Accounts,
    desired: &Desired,
    server: &str,
    user: Option<&str>,
) -> Vec<Candidate> {
    let lookup = Lookup { accounts, server, user };
    let configured = desired.server(server);
    let of_servers = configured.iter().map(|configured| lookup.server_account(&configured.kind));
    // A server and a group of tools never have the same name.
    let tools = if configured.is_some() { &[] } else { desired.tools.as_slice() };
    let of_tools = tools.iter().filter(|tool| tool.server == server).map(|tool| {
        let backend = lookup.settings_for_user(&tool.backend)?;
        lookup.account(Some(&backend.url), &backend.http, ResourceKind::Backend)
    });
    of_servers.chain(of_tools).collect()
}

/// The lowest is the most useful to whoever wants to sign in.
fn rank(candidate: &Candidate) -> u8 {
    match candidate {
        Ok(Some(account)) if account.needs_login() => 0,
        Ok(Some(_)) => 1,
        Err(_) => 2,
        Ok(None) => 3,
    }
}

struct Lookup<'a> {
    accounts: &'a Accounts,
    server: &'a str,
    user: Option<&'a str>,
}

impl Lookup<'_> {
    fn server_account(&self, kind: &ServerKind) -> Candidate {
        match kind {
            ServerKind::Mcp(launch) => {
                let launch = self.settings_for_user(launch)?;
                let url = match &launch.runtime {
                    Runtime::Remote { url } => Some(url),
                    Runtime::Process(_) | Runtime::Container(_) => None,
                };
                self.account(url, &launch.http, ResourceKind::Mcp)
            }
            ServerKind::OpenApi(api) => {
                let api = self.settings_for_user(api)?;
                self.account(api.base_url.as_ref(), &api.http, ResourceKind::Backend)
            }
        }
    }

    /// The shared settings, or this user's own.
    fn settings_for_user<T: Personalize>(&self, resolved: &Resolved<T>) -> Result<Arc<T>> {
        let server = self.server;
        match resolved {
            Resolved::Shared(shared) => Ok(shared.clone()),
            Resolved::Disabled(reason) => bail!("{server} is disabled: {reason}"),
            Resolved::PerUser(by_user) => {
                let Some(user) = self.user else {
                    bail!("each user has their own sign-in to {server}; say whose with --user");
                };
                let Some(own) = by_user.copy_for(user) else {
                    bail!("there is no user `{user}`, or they lack a secret that {server} needs");
                };
                Ok(own)
            }
        }
    }

    /// Fails if the settings use OAuth, but not in a way that this user can sign in to.
    fn account(
        &self,
        url: Option<&Secret>,
        options: &Arc<HttpOptions>,
        kind: ResourceKind,
    ) -> Candidate {
        let server = self.server;
        let Auth::OAuth(settings) = &options.auth else { return Ok(None) };
        ensure!(
            !settings.client_credentials,
            "{server} has `grant: client_credentials`, so it signs in by itself"
        );
        ensure!(
            self.user.is_none() || settings.user.is_some(),
            "everybody shares one sign-in to {server}; name no user, or set `per_user: true`"
        );
        let url = match (url, &settings.token_url) {
            (Some(url), _) => url.expose(),
            // With `token_url`, a backend's own URL is no part of the profile's id, so any will do.
            (None, Some(token_url)) if kind == ResourceKind::Backend => token_url,
            (None, _) => bail!("to sign in, {server} needs a `url`"),
        };
        let url = Url::parse(url).context("the URL is not valid")?;
        Ok(self.accounts.get_or_create(&url, options, kind))
    }
}
