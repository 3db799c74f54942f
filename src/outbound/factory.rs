//! Makes HTTP clients that share their connections and OAuth accounts.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use url::Url;

use super::client::Client;
use super::connector::Network;
use super::dialer::Dialer;
use super::endpoint::Endpoint;
use super::failure::BoxError;
use super::oauth::{Account, Accounts, ResourceKind, find_account};
use super::pools::Pools;
use super::tunnel::Tunnel;
use super::valkey::shared_state;
use super::version::HttpVersion;
use crate::capacity::{Capacity, Charge, Holder};
use crate::config::{Desired, HttpOptions, Launch, Runtime, Settings};
use crate::protocol::CallError;
use crate::secret::{Hider, Hiders, Secret};
use crate::state::State;
use crate::store::StateFolder;

/// Makes [`Client`]s. Clones share the same pools, accounts and hiders.
#[derive(Clone)]
pub struct Outbound {
    pools: Pools,
    direct_pools: Pools,
    accounts: Arc<Accounts>,
    hiders: Arc<Hiders>,
}

impl Outbound {
    /// For a command that runs no gateway, and so shares its connections with nobody.
    pub fn new(state: &StateFolder) -> Self {
        Self::within(&Capacity::new(0), state, &State::in_memory())
    }

    /// The same, for a command that changes sign-ins, which replicas may share.
    pub fn for_sign_ins(settings: &Settings, state: &StateFolder) -> anyhow::Result<Self> {
        let records = shared_state(settings, state)?.unwrap_or_else(State::in_memory);
        records.connect();
        Ok(Self::within(&Capacity::new(0), state, &records))
    }

    /// Sign-ins are kept in the folder, unless `records` is a shared state.
    pub fn within(capacity: &Capacity, state: &StateFolder, records: &State) -> Self {
        let pools = Pools::new(capacity);
        let accounts = Arc::new(Accounts::new(&pools, state, records));
        let direct_pools = pools.without_proxy(None);
        Self { pools, direct_pools, accounts, hiders: Arc::new(Hiders::new(state)) }
    }

    /// For the containers that Remora starts, whose addresses no proxy can reach.
    pub fn for_container(&self, tunnel: Option<Tunnel>) -> Self {
        let pools = match tunnel {
            Some(_) => self.pools.without_proxy(tunnel),
            None => self.direct_pools.clone(),
        };
        Self { pools, ..self.clone() }
    }

    /// A bare connection to whichever address answers first, which counts against `server`'s share.
    pub async fn dial_for(
        &self,
        server: &str,
        addresses: Vec<SocketAddr>,
    ) -> Result<(TcpStream, Charge), BoxError> {
        let Network { resolver, sockets, .. } = self.pools.network.clone();
        Dialer { resolver, sockets, target: server.parse()? }.race(addresses).await
    }

    /// They are kept here because clients tell them of each new token.
    pub fn hiders(&self) -> &Hiders {
        &self.hiders
    }

    /// An MCP server's hider. It knows the tokens of a stored sign-in before any is sent, because a
    /// stored catalog may hold them.
    pub fn mcp_hider(&self, launch: &Launch) -> Hider {
        let hider = self.hiders.get(&launch.http.credentials);
        if let Runtime::Remote { url } = &launch.runtime
            && let Ok(url) = Url::parse(url.expose())
            && let Some(account) =
                self.accounts.get_or_create(&url, &launch.http, ResourceKind::Mcp)
        {
            hider.set_tokens(account.id(), account.secrets());
        }
        hider
    }

    /// A client for the origin of `url`.
    pub fn client(&self, url: &Secret, http: &Arc<HttpOptions>) -> Result<Client, CallError> {
        self.new_client(url, http, HttpVersion::Http1, ResourceKind::Backend)
    }

    /// A client for a URL that was given to a command. It does not sign in.
    pub fn command_client(
        &self,
        url: &Secret,
        http: &Arc<HttpOptions>,
    ) -> Result<Client, CallError> {
        let endpoint = Endpoint::new(&self.pools, url, http, HttpVersion::Http1)?;
        Ok(Client::for_command(endpoint, self.hiders.get(&http.credentials)))
    }

    /// A client for the MCP endpoint `url`, which follows MCP's rules for OAuth.
    pub fn mcp_client(&self, url: &Secret, http: &Arc<HttpOptions>) -> Result<Client, CallError> {
        self.new_client(url, http, HttpVersion::Http1, ResourceKind::Mcp)
    }

    /// A client that speaks only HTTP/2, with or without TLS, as gRPC needs.
    pub fn http2_client(&self, url: &Secret, http: &Arc<HttpOptions>) -> Result<Client, CallError> {
        self.new_client(url, http, HttpVersion::Http2, ResourceKind::Backend)
    }

    fn new_client(
        &self,
        url: &Secret,
        options: &Arc<HttpOptions>,
        version: HttpVersion,
        kind: ResourceKind,
    ) -> Result<Client, CallError> {
        let endpoint = Endpoint::new(&self.pools, url, options, version)?;
        let account = self.accounts.get_or_create(&endpoint.url, options, kind);
        Ok(Client::new(endpoint, account, self.hiders.get(&options.credentials)))
    }

    /// The account that a person signs in to for `server`: that of `user`, or the shared one.
    pub fn find_account(
        &self,
        desired: &Desired,
        server: &str,
        user: Option<&str>,
    ) -> anyhow::Result<Arc<Account>> {
        find_account(&self.accounts, desired, server, user)
    }

    /// Forgets the tokens that [`Self::find_account`] leads to. Returns whether there were any.
    pub async fn sign_out(
        &self,
        desired: &Desired,
        server: &str,
        user: Option<&str>,
    ) -> anyhow::Result<bool> {
        super::oauth::sign_out(&self.accounts, desired, server, user).await
    }

    pub fn has_descriptors(&self, holder: Holder, count: usize) -> bool {
        self.pools.network.sockets.has_room(holder, count)
    }

    /// Counts descriptors that are no sockets against the same bound as those that are.
    pub async fn charge_descriptors(
        &self,
        holder: Holder,
        count: usize,
    ) -> Result<Charge, CallError> {
        Ok(self.pools.network.sockets.charge(holder, count).await?)
    }

    /// Call it before the process exits. It takes a few seconds at most.
    pub async fn save_sign_ins(&self) {
        self.accounts.save_all().await;
    }

    /// For making an [`OAuthTransport`](super::oauth::OAuthTransport) outside any account.
    pub fn pools(&self) -> &Pools {
        &self.pools
    }
}
