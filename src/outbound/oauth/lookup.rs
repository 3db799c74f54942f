//! Which account the name of a server, and perhaps of a user, means.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use url::Url;

use super::Account;
use crate::config::{Auth, Desired, HttpOptions, Resolved, Runtime, ServerKind};
use crate::outbound::{Outbound, Peer};
use crate::secret::Secret;

impl Outbound {
    /// A group of declared tools may have several accounts. One that lacks a sign-in comes first.
    pub fn account_of(
        &self,
        desired: &Desired,
        server: &str,
        user: Option<&str>,
    ) -> Result<Arc<Account>> {
        let servers =
            desired.servers.iter().filter(|it| it.name == server).map(|it| match &it.kind {
                ServerKind::Mcp(launch) => {
                    let launch = provided(launch, server, user)?;
                    let url = match &launch.runtime {
                        Runtime::Remote { url } => Some(url),
                        Runtime::Process(_) | Runtime::Container(_) => None,
                    };
                    self.personal_account(server, user, url, &launch.http, Peer::Mcp)
                }
                ServerKind::OpenApi(api) => {
                    let api = provided(api, server, user)?;
                    let url = api.base_url.as_ref();
                    self.personal_account(server, user, url, &api.http, Peer::Backend)
                }
            });
        let tools = desired.tools.iter().filter(|it| it.server == server).map(|it| {
            let backend = provided(&it.backend, server, user)?;
            self.personal_account(server, user, Some(&backend.url), &backend.http, Peer::Backend)
        });
        let best = servers.chain(tools).min_by_key(|found| match found {
            Ok(Some(account)) if account.needs_login() => 0,
            Ok(Some(_)) => 1,
            Err(_) => 2,
            Ok(None) => 3,
        });
        best.with_context(|| format!("there is no server `{server}`"))??
            .with_context(|| format!("{server} does not have `auth: {{type: oauth}}`"))
    }

    fn personal_account(
        &self,
        server: &str,
        user: Option<&str>,
        url: Option<&Secret>,
        options: &Arc<HttpOptions>,
        peer: Peer,
    ) -> Result<Option<Arc<Account>>> {
        let Auth::OAuth(settings) = &options.auth else { return Ok(None) };
        ensure!(
            !settings.client_credentials,
            "{server} has `grant: client_credentials`, so it signs in by itself"
        );
        ensure!(
            user.is_none() || settings.user.is_some(),
            "everybody shares one sign-in to {server}; name no user, or set `per_user: true`"
        );
        // A backend's sign-in does not depend on its address once `token_url` is known.
        let stand_in = settings.token_url.as_deref().filter(|_| peer == Peer::Backend);
        let url = url.map(Secret::expose).or(stand_in);
        let url = url.with_context(|| format!("to sign in, {server} needs a `url`"))?;
        Ok(self.account(&Url::parse(url).context("the URL is not valid")?, options, peer))
    }
}

fn provided<'a, T>(provision: &'a Resolved<T>, server: &str, user: Option<&str>) -> Result<&'a T> {
    match (provision, user) {
        (Resolved::Shared(shared), _) => Ok(shared),
        (Resolved::Disabled(reason), _) => bail!("{server} is disabled: {reason}"),
        (Resolved::PerUser(_), None) => {
            bail!("each user has their own sign-in to {server}; say whose with --user")
        }
        (Resolved::PerUser(each), Some(user)) => each.get(user).map(Arc::as_ref).ok_or_else(|| {
            anyhow!("there is no user `{user}`, or they lack a secret that {server} needs")
        }),
    }
}
