//! Where a server's entries come from: an upstream, and its catalogs.

use std::sync::Arc;

use crate::upstream::{Catalog, Catalogs, Health, ServerState, Upstream};

/// A server's name, and the user whose own credential it runs with.
pub type UpstreamId = (Arc<str>, Option<Arc<str>>);

/// An upstream and what it offered when the table was compiled.
#[derive(Clone)]
pub struct CatalogSource {
    /// `None` in a table that is only looked at.
    pub upstream: Option<Arc<Upstream>>,
    pub catalogs: Catalogs,
    /// The server has not listed anything yet, so these are the lockfile's lists.
    pub is_from_lock: bool,
}

impl CatalogSource {
    /// The upstream's health, except that it is only ready once this table serves what it listed.
    pub fn health(&self) -> Option<Health> {
        let mut health = self.upstream.as_ref()?.health();
        if health.state == ServerState::Ready && self.catalogs.version < health.listed_version {
            health.state = ServerState::Starting;
        }
        Some(health)
    }

    /// Each catalog, by the user whom it is for. `user` is the one whose own credential the
    /// upstream runs with.
    pub(super) fn catalogs_by_user<'a>(
        &'a self,
        user: Option<&'a Arc<str>>,
    ) -> impl Iterator<Item = (Option<&'a Arc<str>>, &'a Arc<Catalog>)> {
        let by_user = &self.catalogs.by_user;
        let is_replaced = user.is_some_and(|user| by_user.contains_key(user));
        let shared = self.catalogs.shared.as_ref().filter(|_| !is_replaced);
        let own = by_user.iter().map(|(owner, catalog)| (Some(owner), catalog));
        shared.map(|catalog| (user, catalog)).into_iter().chain(own)
    }

    /// What the user's own instance lists, if that is not the shared catalog.
    pub(super) fn own_catalog(&self, user: Option<&str>) -> Option<&Arc<Catalog>> {
        self.catalogs.by_user.get(user.unwrap_or_default())
    }
}
