//! Enforcing the lockfile: a tool or prompt that differs from its server's pin is withheld.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::drift::Drift;
use super::pin_format::{catalog_of_api, catalog_of_pin, pin_of, pinned_entry, pinned_operations};
use crate::backend::{DeclaredTools, OpenApiTools};
use crate::config::{Desired, HttpOptions, Pin, Server, ServerKind};
use crate::policy::SubjectKind;
use crate::protocol::Listing;
use crate::secret::{Hiders, Redactor};
use crate::table::{CatalogSource, UpstreamId};
use crate::upstream::Catalog;

/// Applies the pins in each pass of the loop. Passes are frequent and comparing is slow, so each
/// catalog is compared with its pin once, and the result is cached.
#[derive(Default)]
pub struct PinEnforcer {
    cache: HashMap<CacheKey, Comparison>,
    /// The keys in use since the last whole pass began. The others are evicted at its end.
    used: HashSet<CacheKey>,
    /// What the last pass found, by server name.
    drift: BTreeMap<String, Drift>,
}

/// Pins and catalogs are immutable and shared, so their addresses identify them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CacheKey {
    pin_address: usize,
    offer_address: usize,
}

/// The result of comparing what a server offers with its pin.
struct Comparison {
    /// What may be served.
    served: Arc<Catalog>,
    drift: Drift,
    /// These two are kept alive so that nothing else can get the addresses in the [`CacheKey`].
    _pin: Arc<Pin>,
    _offered: Offered,
}

/// What a server says that it has.
enum Offered {
    NothingYet,
    Catalog(Arc<Catalog>),
    Api(OpenApiTools),
}

impl Offered {
    fn address(&self) -> usize {
        match self {
            Self::NothingYet => 0,
            Self::Catalog(catalog) => Arc::as_ptr(catalog).addr(),
            // A document's tools are all built together, so the first stands for the rest.
            Self::Api(api) => api.tools.first().map_or(0, |tool| Arc::as_ptr(tool).addr()),
        }
    }
}

impl PinEnforcer {
    /// By server name, for the servers that differed from their pins in the last pass.
    pub fn drift(&self) -> &BTreeMap<String, Drift> {
        &self.drift
    }

    /// Removes what is withheld from `sources` and `declared`. An MCP server that has not sent its
    /// catalog yet gets the pinned one.
    pub fn enforce(
        &mut self,
        desired: &Desired,
        sources: &mut BTreeMap<UpstreamId, CatalogSource>,
        declared: &mut DeclaredTools,
        hiders: &Hiders,
    ) {
        let previous_drift = std::mem::take(&mut self.drift);
        self.used.clear();
        for server in &desired.servers {
            let Some(pin) = &server.pin else { continue };
            // A server's sources are adjacent: the shared one, or one for each user.
            let first_id: UpstreamId = (server.name.as_str().into(), None);
            for ((name, _), source) in sources.range_mut(first_id..) {
                if **name != *server.name {
                    break;
                }
                self.enforce_on_source(server, pin, source, hiders);
            }
            if let Some(api) = declared.apis.get_mut(&server.name) {
                self.enforce_on_api(server, pin, api, hiders);
            }
        }
        self.cache.retain(|key, _| self.used.contains(key));
        self.warn_of_new_drift(&previous_drift);
    }

    /// The same for one more source, whose drift is added to that of the others.
    pub fn enforce_on_added(
        &mut self,
        server: &Server,
        source: &mut CatalogSource,
        hiders: &Hiders,
    ) {
        if let Some(pin) = &server.pin {
            let previous_drift = self.drift.clone();
            self.enforce_on_source(server, pin, source, hiders);
            self.warn_of_new_drift(&previous_drift);
        }
    }

    fn enforce_on_source(
        &mut self,
        server: &Server,
        pin: &Arc<Pin>,
        source: &mut CatalogSource,
        hiders: &Hiders,
    ) {
        let http = match &source.upstream {
            Some(upstream) => upstream.launch().http.clone(),
            None => Default::default(),
        };
        let catalogs = &mut source.catalogs;
        source.is_from_lock = catalogs.shared.is_none();
        let offered = catalogs.shared.take().map_or(Offered::NothingYet, Offered::Catalog);
        catalogs.shared =
            Some(self.compare_cached(server, pin, offered, &http, hiders).served.clone());
        for catalog in catalogs.by_user.values_mut() {
            let offered = Offered::Catalog(catalog.clone());
            *catalog = self.compare_cached(server, pin, offered, &http, hiders).served.clone();
        }
    }

    fn enforce_on_api(
        &mut self,
        server: &Server,
        pin: &Arc<Pin>,
        api: &mut OpenApiTools,
        hiders: &Hiders,
    ) {
        let ServerKind::OpenApi(resolved) = &server.kind else { return };
        let Some(settings) = resolved.any_copy() else { return };
        if api.tools.is_empty() {
            return;
        }
        let redactor = &settings.http.redactor;
        let comparison =
            self.compare_cached(server, pin, Offered::Api(api.clone()), &settings.http, hiders);
        api.tools.retain(|tool| {
            let pinned_name = redactor.redact(tool.name()).into_owned();
            comparison.drift.withheld.binary_search(&pinned_name).is_err()
        });
    }

    /// Compares an offer with the pin, and counts the result towards the server's drift.
    fn compare_cached(
        &mut self,
        server: &Server,
        pin: &Arc<Pin>,
        offered: Offered,
        http: &HttpOptions,
        hiders: &Hiders,
    ) -> &Comparison {
        let key =
            CacheKey { pin_address: Arc::as_ptr(pin).addr(), offer_address: offered.address() };
        let is_first_use_in_pass = self.used.insert(key);
        let comparison = self.cache.entry(key).or_insert_with(|| {
            let hider = hiders.get(&http.credentials);
            let mut locked = pin.without_credentials(&hider);
            if server.has_private_resources() {
                locked.remove_resources();
            }
            let redactor = http.redactor.after(&hider);
            let (served, drift) = match &offered {
                Offered::NothingYet => (catalog_of_pin(&locked), Drift::default()),
                Offered::Catalog(catalog) => compare(server, &locked, catalog, None, &redactor),
                Offered::Api(api) => {
                    compare(server, &locked, &catalog_of_api(api), Some(api), &redactor)
                }
            };
            let served = Catalog { withheld: drift.withheld.clone(), ..served };
            Comparison { served: Arc::new(served), drift, _pin: pin.clone(), _offered: offered }
        });
        if is_first_use_in_pass && !comparison.drift.differences.is_empty() {
            self.drift.entry(server.name.clone()).or_default().merge(&comparison.drift);
        }
        comparison
    }

    fn warn_of_new_drift(&self, previous: &BTreeMap<String, Drift>) {
        for (server, drift) in &self.drift {
            let is_new = previous.get(server).is_none_or(|old| old.withheld != drift.withheld);
            if is_new && let Some(warning) = drift.warning(server) {
                tracing::warn!(server, "{warning}");
            }
        }
    }
}

/// The part of `catalog` that may be served, and how the whole differs from the pin.
///
/// The instructions that are served are always the pinned ones. Resources are never withheld.
/// `api` is what `catalog` was made from, for an OpenAPI server.
fn compare(
    server: &Server,
    pin: &Pin,
    catalog: &Catalog,
    api: Option<&OpenApiTools>,
    redactor: &Redactor,
) -> (Catalog, Drift) {
    let mut offered = pin_of(catalog, redactor);
    if server.has_private_resources() {
        offered.remove_resources();
    }
    let mut operations = HashMap::new();
    if let Some(api) = api.filter(|_| server.selects_operations()) {
        offered.operations = pinned_operations(api, redactor);
        for tool in &api.tools {
            operations.insert(redactor.redact(tool.name()).into_owned(), tool.operation());
        }
    }
    let pin = pin.with_masks_of(&offered);
    let mut served = Catalog { instructions: pin.instructions.clone(), ..catalog.clone() };
    let mut withheld = Vec::new();
    for (listing, kind) in
        [(Listing::Tools, SubjectKind::Tool), (Listing::Prompts, SubjectKind::Prompt)]
    {
        let (_, pinned) = pin.lists()[listing as usize];
        served.lists[listing as usize].retain(|entry| {
            let (name, definition) = pinned_entry(listing, entry, redactor);
            let matches_pin =
                pinned.get(&name) == Some(&definition) && !pin.has_other_operation(&offered, &name);
            let operation = operations.get(&name).copied().flatten();
            // What the files hide would not be served anyway, so nobody misses it.
            if !matches_pin && !server.hides_among(kind, &name, operation, &|_| true) {
                withheld.push(format!("{}{name}", kind.prefix()));
            }
            matches_pin
        });
    }
    withheld.sort_unstable();
    let differences = pin.differences(&offered);
    (served, Drift { differences, withheld })
}
