//! What the files and the lockfile offer, for the lints to look patterns up in.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::config::desired::{Desired, Offer, Server};
use crate::policy::{Pattern, PatternIndex, PatternMap, RuleTarget, SubjectKind};

/// Which of an offer's names a pattern is matched against.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Naming {
    OwnName,
    EveryName,
}

impl Naming {
    pub fn matches(self, pattern: &Pattern, offer: &Offer) -> bool {
        match self {
            Self::OwnName => pattern.matches(&offer.name),
            Self::EveryName => offer.subject().is_named_by(pattern),
        }
    }
}

/// A target, and how its name is matched.
pub type Query = (RuleTarget, Naming);

pub struct OfferIndex<'a> {
    by_server: BTreeMap<&'a str, &'a [Offer<'a>]>,
    /// The queries that match an offer.
    matched: HashSet<&'a Query>,
    /// By the pattern that a query has for its servers, those that match it.
    servers: HashMap<&'a Pattern, Vec<&'a Server>>,
}

impl<'a> OfferIndex<'a> {
    /// It answers only for `queries`. `offers` must be sorted by server.
    pub fn new(
        desired: &'a Desired,
        offers: &'a [Offer<'a>],
        queries: impl Iterator<Item = &'a Query>,
    ) -> Self {
        let queries = Vec::from_iter(HashSet::<_>::from_iter(queries));
        let patterns: HashSet<_> = queries.iter().map(|(target, _)| &target.server).collect();
        let patterns: PatternMap<_> = patterns.into_iter().map(|it| (it.clone(), it)).collect();
        let mut servers = HashMap::<_, Vec<_>>::new();
        for server in &desired.servers {
            for &pattern in patterns.get(&server.name) {
                servers.entry(pattern).or_default().push(&**server);
            }
        }
        let groups = offers.chunk_by(|a, b| a.server == b.server);
        Self {
            by_server: groups.map(|group| (group[0].server, group)).collect(),
            matched: matched(&queries, offers),
            servers,
        }
    }

    pub fn has_match(&self, query: &Query) -> bool {
        self.matched.contains(query)
    }

    pub fn servers_of(&self, target: &RuleTarget) -> &[&'a Server] {
        self.servers.get(&target.server).map(Vec::as_slice).unwrap_or_default()
    }

    /// All of this kind that the target's servers and groups of tools offer.
    pub fn offers_of(
        &self,
        target: &RuleTarget,
        kind: SubjectKind,
    ) -> impl Iterator<Item = &'a Offer<'a>> {
        let matching = self.by_server.iter().filter(|(server, _)| target.server.matches(server));
        matching.flat_map(|(_, offers)| *offers).filter(move |offer| offer.kind == kind)
    }
}

fn matched<'a>(queries: &[&'a Query], offers: &[Offer]) -> HashSet<&'a Query> {
    let texts = queries.iter().map(|(target, _)| {
        let name = target.entry.as_ref().map_or("*", |(_, name)| name.as_str());
        format!("{}/{name}", target.server.as_str())
    });
    let index = PatternIndex::new(&texts.collect::<Vec<_>>());
    let mut is_matched = vec![false; queries.len()];
    for offer in offers {
        let names = offer.aliases.iter().map(|alias| &*alias.name).chain([&*offer.name]);
        for position in index.candidates(names.map(|name| format!("{}/{name}", offer.server))) {
            let (target, naming) = queries[position];
            let is_named =
                |(kind, name): &(_, _)| *kind == offer.kind && naming.matches(name, offer);
            is_matched[position] |=
                target.server.matches(offer.server) && target.entry.as_ref().is_none_or(is_named);
        }
    }
    queries.iter().zip(is_matched).filter_map(|(&query, is)| is.then_some(query)).collect()
}
