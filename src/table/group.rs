//! What is served under one server's name.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

use super::{NameIndex, Principal};
use crate::config::Server;
use crate::policy::Kind;
use crate::upstream::{Awaited, Catalog, Catalogs, Upstream};

pub struct Group {
    pub name: Arc<str>,
    /// `None` for a group of declared tools.
    pub server: Option<Arc<Server>>,
    /// Its entries, for all users together.
    pub entries: Range<usize>,
    pub warnings: Vec<String>,
    pub(super) shelves: NameIndex,
    pub(super) shared: Option<Source>,
    pub(super) own: HashMap<Arc<str>, Source>,
    pub(super) schemes: HashSet<String>,
    /// Since when its tools' definitions are being fetched, if they are no upstream's.
    pub(super) pending: Option<Instant>,
}

/// An upstream and what it offered when the table was compiled.
#[derive(Clone)]
pub struct Source {
    /// `None` in a table that is only looked at.
    pub upstream: Option<Arc<Upstream>>,
    pub catalogs: Catalogs,
    /// The server has not spoken yet, so these are the lockfile's lists.
    pub is_from_lock: bool,
}

impl Group {
    pub fn is_reached_by(&self, who: &Principal) -> bool {
        let lacks_credential =
            self.server.as_ref().is_some_and(|server| server.lacks_credential(who.user.as_deref()));
        !lacks_credential && who.rights.reaches(&self.name)
    }

    fn source(&self, user: Option<&str>) -> Option<&Source> {
        self.shared.as_ref().or_else(|| self.own.get(user?))
    }

    pub fn upstream(&self, user: Option<&str>) -> Option<&Arc<Upstream>> {
        self.source(user)?.upstream.as_ref()
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Arc<Upstream>> {
        self.shared.iter().chain(self.own.values()).filter_map(|source| source.upstream.as_ref())
    }

    pub fn catalog(&self, user: Option<&str>) -> Option<&Catalog> {
        let Catalogs { own, shared, .. } = &self.source(user)?.catalogs;
        user.and_then(|user| own.get(user)).or(shared.as_ref()).map(Arc::as_ref)
    }

    pub fn is_from_lock(&self, user: Option<&str>) -> bool {
        self.source(user).is_some_and(|source| source.is_from_lock)
    }

    /// A catalog that this table lacks and a later one will have.
    pub fn awaited(&self, user: Option<&str>) -> Option<Awaited> {
        match self.source(user) {
            Some(source) => source.upstream.as_ref()?.awaited(source.catalogs.version),
            None => self.pending.map(|since| Awaited { since, is_first: true }),
        }
    }

    pub fn hides_resource(&self, uri: &str) -> bool {
        self.server.as_ref().is_some_and(|server| server.hides(Kind::Resource, uri))
    }
}
