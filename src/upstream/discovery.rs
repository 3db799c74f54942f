//! What is known of a server's offer, and whether more is about to be.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Catalog;
use crate::store::CatalogFile;

#[derive(Clone, Default)]
pub struct Catalogs {
    /// Rises with every change.
    pub version: u64,
    pub shared: Option<Arc<Catalog>>,
    /// For users whose own instance has come to offer something else.
    pub own: BTreeMap<Arc<str>, Arc<Catalog>>,
}

/// A catalog that is on its way.
#[derive(Clone, Copy)]
pub struct Awaited {
    pub since: Instant,
    /// There is none to fall back on.
    pub is_first: bool,
}

pub struct Discovery {
    known: Mutex<(Catalogs, Option<Instant>)>,
    file: Option<CatalogFile>,
}

impl Discovery {
    /// `inherited` stands in until the server has spoken, unless an earlier run left a catalog.
    pub fn new(file: Option<CatalogFile>, inherited: Option<Arc<Catalog>>) -> Self {
        let remembered = file.as_ref().and_then(|file| file.read()?.object().ok());
        let shared = remembered.map(|all| Arc::new(Catalog::from_json(&all))).or(inherited);
        Self { known: Mutex::new((Catalogs { shared, ..Catalogs::default() }, None)), file }
    }

    pub fn catalogs(&self) -> Catalogs {
        self.known.lock().0.clone()
    }

    pub fn is_blank(&self) -> bool {
        self.known.lock().0.shared.is_none()
    }

    pub fn expect(&self) {
        self.known.lock().1.get_or_insert_with(Instant::now);
    }

    pub fn expect_nothing(&self) {
        self.known.lock().1 = None;
    }

    /// What someone who has seen `version` might wait for.
    pub fn awaited(&self, version: u64) -> Option<Awaited> {
        let (catalogs, expected) = &*self.known.lock();
        let since = if catalogs.version == version { (*expected)? } else { Instant::now() };
        Some(Awaited { since, is_first: catalogs.shared.is_none() })
    }

    pub fn found(&self, catalog: Catalog) {
        let (catalogs, _) = &mut *self.known.lock();
        let is_news = catalogs.shared.as_deref() != Some(&catalog);
        let catalog = Arc::new(catalog);
        // An inherited catalog is not on disk under these settings yet.
        if let Some(file) = self.file.clone().filter(|_| is_news || catalogs.version == 0) {
            let catalog = catalog.clone();
            tokio::task::spawn_blocking(move || {
                if let Err(error) = file.write(catalog.to_json()) {
                    tracing::warn!("a server's list will not outlive a restart: {error}");
                }
            });
        }
        if is_news || catalogs.version == 0 {
            catalogs.own.retain(|_, own| *own != catalog);
            (catalogs.shared, catalogs.version) = (Some(catalog), catalogs.version + 1);
        }
    }

    /// `None` returns the user to the shared catalog.
    pub fn found_for(&self, user: &Arc<str>, catalog: Option<Catalog>) {
        let (catalogs, _) = &mut *self.known.lock();
        let own = catalog.filter(|catalog| catalogs.shared.as_deref() != Some(catalog));
        if catalogs.own.get(user).map(Arc::as_ref) != own.as_ref() {
            catalogs.version += 1;
            match own {
                Some(own) => catalogs.own.insert(user.clone(), Arc::new(own)),
                None => catalogs.own.remove(user),
            };
        }
    }
}
