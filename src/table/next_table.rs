//! Giving a few users their own upstreams without compiling: the next table shares all the rest.

use std::sync::Arc;

use super::compile::MAX_WARNINGS;
use super::group::Group;
use super::principals::UserPrincipals;
use super::snapshot::Table;
use super::source::{CatalogSource, UpstreamId};

impl Table {
    /// This table with other `sources` for some users. It has the same entries, so everybody else
    /// keeps their principals and rendered lists.
    ///
    /// `None` if a source needs entries or warnings that only `compile` can make.
    pub fn with_user_sources(&self, sources: &[(UpstreamId, CatalogSource)]) -> Option<Self> {
        let mut table = self.clone();
        for ((server, user), source) in sources {
            let user = user.as_ref()?;
            let group = table.groups.get_mut(server)?;
            *group = Arc::new(group.with_user_source(user, source)?);
            let position = self.desired.user_position(user)?;
            let unresolved = UserPrincipals::new(&self.desired.users[position]);
            table.user_principals.set_mut(position, unresolved);
        }
        Some(table)
    }
}

impl Group {
    fn with_user_source(&self, user: &Arc<str>, source: &CatalogSource) -> Option<Self> {
        let catalog = source.own_catalog(Some(user)).or(source.catalogs.shared.as_ref());
        let mut warnings = catalog.iter().flat_map(|catalog| &catalog.warnings);
        if self.warnings.len() < MAX_WARNINGS && warnings.any(|it| !self.warnings.contains(it)) {
            return None;
        }
        Some(Self {
            owners: self.owners.with_user(user, catalog.map(Arc::as_ref))?,
            user_sources: self.user_sources.insert(user.clone(), source.clone()),
            ..self.clone()
        })
    }
}
