//! Which HTTP client, and so whose credentials, a call goes out with.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use url::{Position, Url};

use crate::config::{HttpOptions, PersonalCredentials, Personalize, Resolved};
use crate::outbound::{Client, Outbound};
use crate::protocol::CallError;
use crate::secret::{Hider, Secret};

/// A tool's clients. Where one could not be made, its error is kept and fails each call.
#[derive(Clone)]
pub enum ToolClients {
    Shared(Result<Client, CallError>),
    PerUser(Arc<PersonalClients>),
}

/// How much of its client's URL a backend uses, and which HTTP it speaks.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ClientKind {
    /// Its requests have a path and a query of their own.
    Rest,
    WholeUrl,
    Grpc,
}

impl ClientKind {
    fn client(
        self,
        outbound: &Outbound,
        url: &Secret,
        http: &Arc<HttpOptions>,
    ) -> Result<Client, CallError> {
        match self {
            Self::Rest | Self::WholeUrl => outbound.client(url, http),
            Self::Grpc => outbound.http2_client(url, http),
        }
    }

    /// The part of `url` that the tools which share a client must agree on.
    fn shared_part(self, url: &Secret) -> Secret {
        match Url::parse(url.expose()) {
            Ok(parsed) if self == Self::Rest => Secret::new(&parsed[..Position::BeforePath]),
            _ => url.clone(),
        }
    }
}

impl ToolClients {
    pub fn for_user(&self, user: Option<&str>) -> Result<Cow<'_, Client>, CallError> {
        match self {
            Self::Shared(client) => client.as_ref().map(Cow::Borrowed).map_err(CallError::clone),
            Self::PerUser(clients) => clients.for_user(user).map(Cow::Owned),
        }
    }
}

/// Each user's client is made at their first call.
pub struct PersonalClients {
    outbound: Outbound,
    kind: ClientKind,
    url: Secret,
    credentials: Arc<PersonalCredentials>,
    group: Arc<GroupCredentials>,
    by_user: RwLock<HashMap<Arc<str>, Result<Client, CallError>>>,
}

impl PersonalClients {
    fn for_user(&self, user: Option<&str>) -> Result<Client, CallError> {
        if let Some(client) = user.and_then(|user| self.by_user.read().get(user).cloned()) {
            return client;
        }
        let user = user.and_then(|user| self.credentials.holders.get(user)).ok_or_else(|| {
            CallError::gateway("this tool needs a user with a credential of their own")
        })?;
        self.group.hide_from(&user.name, &self.outbound);
        let client = self.kind.client(&self.outbound, &self.url, &self.credentials.http_for(user));
        self.by_user.write().entry(user.name.clone()).or_insert(client).clone()
    }
}

/// The credentials of all tools of a group that differ by user. One tool may echo another's.
struct GroupCredentials {
    all: Vec<Arc<PersonalCredentials>>,
    /// By user. While these are held, the user's hider knows them all.
    hiders: Mutex<HashMap<Arc<str>, Vec<Hider>>>,
}

impl GroupCredentials {
    fn hide_from(&self, user: &Arc<str>, outbound: &Outbound) {
        self.hiders.lock().entry(user.clone()).or_insert_with(|| {
            let own = self.all.iter().filter_map(|credentials| credentials.to_hide_from(user));
            own.map(|credentials| outbound.hiders().get(&credentials)).collect()
        });
    }
}

/// Makes the clients of one configuration's tools. Tools with the same settings share them.
pub struct ClientFactory<'a> {
    outbound: Outbound,
    groups: HashMap<&'a str, Arc<GroupCredentials>>,
    /// By the address of the credentials, and what else a client is made from.
    made: HashMap<(usize, ClientKind, Secret), Arc<PersonalClients>>,
    /// The addresses of the old and the new clients, wherever the new have taken over.
    taken_over: HashSet<(usize, usize)>,
}

impl<'a> ClientFactory<'a> {
    /// `credentials` are the distinct ones of each group of tools. An OpenAPI server has only one.
    pub fn new(
        outbound: &Outbound,
        credentials: impl IntoIterator<Item = (&'a str, Vec<&'a Arc<PersonalCredentials>>)>,
    ) -> Self {
        let groups = credentials.into_iter().map(|(group, all)| {
            let all = all.into_iter().cloned().collect();
            (group, Arc::new(GroupCredentials { all, hiders: Mutex::default() }))
        });
        Self {
            outbound: outbound.clone(),
            groups: groups.collect(),
            made: HashMap::new(),
            taken_over: HashSet::new(),
        }
    }

    /// Whoever has a client among `replaced` gets the new one at once, so that their sign-in and
    /// their connections outlive the reload.
    pub fn clients<T: Personalize>(
        &mut self,
        settings: &Resolved<T>,
        kind: ClientKind,
        url: &Secret,
        replaced: Option<&ToolClients>,
    ) -> ToolClients {
        let new = match settings {
            Resolved::Disabled(why) => return ToolClients::Shared(Err(CallError::gateway(why))),
            Resolved::Shared(shared) => {
                return ToolClients::Shared(kind.client(&self.outbound, url, shared.http()));
            }
            Resolved::PerUser(per_user) => self.personal(per_user.credentials(), kind, url),
        };
        if let Some(ToolClients::PerUser(old)) = replaced
            && self.taken_over.insert((Arc::as_ptr(old).addr(), Arc::as_ptr(&new).addr()))
        {
            let users: Vec<_> = old.by_user.read().keys().cloned().collect();
            for user in users {
                new.for_user(Some(&user)).ok();
            }
        }
        ToolClients::PerUser(new)
    }

    fn personal(
        &mut self,
        credentials: &Arc<PersonalCredentials>,
        kind: ClientKind,
        url: &Secret,
    ) -> Arc<PersonalClients> {
        let key = (Arc::as_ptr(credentials).addr(), kind, kind.shared_part(url));
        let new = || {
            let group = self.groups.get(credentials.server()).cloned().unwrap_or_else(|| {
                let all = vec![credentials.clone()];
                Arc::new(GroupCredentials { all, hiders: Mutex::default() })
            });
            let clients = PersonalClients {
                outbound: self.outbound.clone(),
                kind,
                url: url.clone(),
                credentials: credentials.clone(),
                group,
                by_user: RwLock::default(),
            };
            // The first client of an origin sets up its TLS, which no call should wait for.
            clients.for_user(credentials.holders.keys().next().map(Arc::as_ref)).ok();
            Arc::new(clients)
        };
        self.made.entry(key).or_insert_with(new).clone()
    }
}
