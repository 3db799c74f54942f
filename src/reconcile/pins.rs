//! Holding what the servers offer to what the lockfile says that they do.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::backend::{Api, Declared};
use crate::config::{Definitions, Desired, Difference, LOCK_FILE, Pin, Server, ServerKind};
use crate::policy::Kind;
use crate::protocol::{Json, Listing};
use crate::secret::Redactor;
use crate::table::{Id, Source};
use crate::upstream::Catalog;

/// How a server differs from its pin.
#[derive(Clone, Default)]
pub struct Drift {
    pub differences: Vec<Difference>,
    /// The tools and prompts that would be served, were they locked.
    pub withheld: Vec<String>,
}

/// Compares each catalog with its pin once, however often the loop passes.
#[derive(Default)]
pub struct Pins {
    /// By the addresses of the pin and of what was offered, which a `Review` keeps from being reused.
    reviews: HashMap<(usize, usize), Review>,
    used: HashSet<(usize, usize)>,
    pub drift: BTreeMap<String, Drift>,
}

struct Review {
    served: Arc<Catalog>,
    drift: Drift,
    _kept: (Arc<Pin>, Offered),
}

#[derive(Clone)]
enum Offered {
    NothingYet,
    Catalog(Arc<Catalog>),
    Api(Api),
}

impl Pins {
    /// Takes out what is withheld, and puts the locked lists in for a server that has none yet.
    pub fn hold(
        &mut self,
        desired: &Desired,
        sources: &mut BTreeMap<Id, Source>,
        declared: &mut Declared,
    ) {
        let before = std::mem::take(&mut self.drift);
        for server in &desired.servers {
            let Some(pin) = &server.pin else { continue };
            let name: Arc<str> = server.name.as_str().into();
            for (_, source) in
                sources.range_mut((name.clone(), None)..).take_while(|(id, _)| id.0 == name)
            {
                let redactor = source
                    .upstream
                    .as_ref()
                    .map(|it| it.launch().http.redactor.clone())
                    .unwrap_or_default();
                let mut serve =
                    |offered| self.review(server, pin, offered, &redactor).served.clone();
                let catalogs = &mut source.catalogs;
                source.is_from_lock = catalogs.shared.is_none();
                catalogs.shared = Some(serve(
                    catalogs.shared.take().map_or(Offered::NothingYet, Offered::Catalog),
                ));
                catalogs
                    .own
                    .values_mut()
                    .for_each(|own| *own = serve(Offered::Catalog(own.clone())));
            }
            if let ServerKind::OpenApi(settings) = &server.kind
                && let Some((api, launch)) = declared
                    .apis
                    .get_mut(&server.name)
                    .filter(|api| !api.tools.is_empty())
                    .zip(settings.any())
            {
                let withheld = &self
                    .review(server, pin, Offered::Api(api.clone()), &launch.http.redactor)
                    .drift
                    .withheld;
                api.tools.retain(|tool| {
                    withheld
                        .binary_search(&launch.http.redactor.redact(tool.name()).into())
                        .is_err()
                });
            }
        }
        let used = std::mem::take(&mut self.used);
        self.reviews.retain(|key, _| used.contains(key));
        for (server, drift) in &self.drift {
            if before.get(server).is_none_or(|old| old.withheld != drift.withheld) {
                drift
                    .warning(server)
                    .iter()
                    .for_each(|warning| tracing::warn!(server, "{warning}"));
            }
        }
    }

    fn review(
        &mut self,
        server: &Server,
        pin: &Arc<Pin>,
        offered: Offered,
        redactor: &Redactor,
    ) -> &Review {
        let address = match &offered {
            Offered::NothingYet => 0,
            Offered::Catalog(catalog) => Arc::as_ptr(catalog).addr(),
            Offered::Api(api) => api.tools.first().map_or(0, |tool| Arc::as_ptr(tool).addr()),
        };
        let key = (Arc::as_ptr(pin).addr(), address);
        let is_first_use = self.used.insert(key);
        let review = self.reviews.entry(key).or_insert_with(|| {
            let (served, drift) = match &offered {
                Offered::NothingYet => (catalog_of(pin), Drift::default()),
                Offered::Catalog(catalog) => compare(server, pin, catalog, redactor),
                Offered::Api(api) => compare(server, pin, &catalog_of_api(api), redactor),
            };
            Review { served: served.into(), drift, _kept: (pin.clone(), offered) }
        });
        if is_first_use && !review.drift.differences.is_empty() {
            self.drift.entry(server.name.clone()).or_default().add(&review.drift);
        }
        review
    }
}

impl Drift {
    /// For a server of which several users each have an instance.
    fn add(&mut self, other: &Self) {
        self.differences.extend_from_slice(&other.differences);
        self.differences.sort_by(|a, b| a.name.cmp(&b.name));
        self.differences.dedup_by(|a, b| a.name == b.name);
        self.withheld.extend_from_slice(&other.withheld);
        self.withheld.sort_unstable();
        self.withheld.dedup();
    }

    pub fn warning(&self, server: &str) -> Option<String> {
        const NAMED: usize = 5;
        let mut names = self.withheld[..self.withheld.len().min(NAMED)].join(", ");
        if self.withheld.len() > NAMED {
            names += &format!(" and {} more", self.withheld.len() - NAMED);
        }
        let mend = format!("review the change, then run `remora lock {server}`");
        (!names.is_empty())
            .then(|| format!("withheld for not being as in {LOCK_FILE}: {names}; {mend}"))
    }
}

/// What of `catalog` may be served, and how it differs.
fn compare(server: &Server, pin: &Pin, catalog: &Catalog, redactor: &Redactor) -> (Catalog, Drift) {
    let mut served = Catalog { instructions: pin.instructions.clone(), ..catalog.clone() };
    let mut withheld = Vec::new();
    for (listing, kind, locked) in
        [(Listing::Tools, Kind::Tool, &pin.tools), (Listing::Prompts, Kind::Prompt, &pin.prompts)]
    {
        served.lists[listing as usize].retain(|entry| {
            let (name, definition) = lockable(listing, entry, redactor);
            let is_locked = locked.get(&name) == Some(&definition);
            withheld.extend(
                (!is_locked && !server.hides(kind, &name))
                    .then(|| format!("{}{name}", kind.prefix())),
            );
            is_locked
        });
    }
    withheld.sort_unstable();
    (served, Drift { differences: pin.differences(&pin_of(catalog, redactor)), withheld })
}

/// A catalog as the lockfile would have it.
pub fn pin_of(catalog: &Catalog, redactor: &Redactor) -> Pin {
    let [tools, prompts, resources, resource_templates] = Listing::ALL.map(|listing| {
        catalog
            .list(listing)
            .iter()
            .map(|entry| lockable(listing, entry, redactor))
            .collect::<Definitions>()
    });
    let features = catalog.capabilities.iter().map(|(name, _)| name.to_owned());
    Pin {
        capabilities: features.collect(),
        instructions: catalog.instructions.as_ref().map(|text| redactor.redact(text).into()),
        tools,
        prompts,
        resources,
        resource_templates,
        ..Pin::default()
    }
}

fn lockable(listing: Listing, entry: &Json, redactor: &Redactor) -> (String, Value) {
    let mut fields = entry.object().unwrap_or_default();
    let name =
        fields.remove(listing.key()).and_then(|name| name.read::<String>()).unwrap_or_default();
    // Clients differ on which of two equal keys counts, so such a definition is locked as text.
    let definition = entry.check_keys().ok().and_then(|()| fields.to_json().read());
    let definition = definition.unwrap_or_else(|| json!({"text": entry.to_string()}));
    (redactor.redact(&name).into(), Pin::canonical(definition, redactor))
}

pub fn catalog_of_api(api: &Api) -> Catalog {
    let mut catalog = Catalog::default();
    catalog.lists[Listing::Tools as usize] =
        api.tools.iter().map(|tool| tool.definition().to_json()).collect();
    catalog
}

fn catalog_of(pin: &Pin) -> Catalog {
    let lists = Listing::ALL.map(|listing| {
        let entry = |(name, definition): (&String, &Value)| {
            Json::of(definition)
                .object()
                .unwrap_or_default()
                .with(listing.key(), name.as_str())
                .into()
        };
        pin.lists()[listing as usize].1.iter().map(entry).collect()
    });
    let capabilities = pin.capabilities.iter().map(|name| (name, Json::EMPTY_OBJECT)).collect();
    Catalog { capabilities, instructions: pin.instructions.clone(), lists, ..Catalog::default() }
}
