//! What the servers offer, as far as the files and the lockfile tell.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::root::Desired;
use super::server::Server;
use crate::policy::{Alias, Subject, SubjectKind, normalize_uri};

/// A tool, prompt, resource or resource template.
pub struct Offer<'a> {
    pub server: &'a str,
    pub kind: SubjectKind,
    /// As rules name it.
    pub name: Cow<'a, str>,
    pub aliases: Arc<[Alias]>,
    pub read_only: bool,
    /// Left out by `expose` or `hide`.
    pub hidden: bool,
    /// The URIs of a tool's pages.
    pub pages: Vec<String>,
}

impl Offer<'_> {
    pub fn subject(&self) -> Subject<'_> {
        Subject {
            server: self.server,
            kind: self.kind,
            name: &self.name,
            aliases: &self.aliases,
            read_only: self.read_only,
        }
    }
}

impl Desired {
    /// Sorted by server. A server that is not in the lockfile has none here.
    pub fn offers(&self) -> Vec<Offer<'_>> {
        let declared = self.tools.iter().map(|tool| Offer {
            server: &tool.server,
            kind: SubjectKind::Tool,
            name: tool.name.as_str().into(),
            aliases: tool.aliases(),
            read_only: tool.annotations.read_only == Some(true),
            hidden: false,
            pages: Vec::new(),
        });
        let locked = self.servers.iter().flat_map(|server| locked_offers(server));
        let mut offers: Vec<_> = declared.chain(locked).collect();
        offers.sort_by_key(|offer| offer.server);
        offers
    }
}

impl Server {
    /// The URIs of a tool's pages, as the lockfile has them.
    pub fn locked_pages(&self, tool: &str) -> Vec<String> {
        self.pin.as_ref().map(|pin| pin.pages_of(tool)).unwrap_or_default()
    }

    /// What it lists to a user's own credential is that user's business, so it is not locked.
    pub fn has_private_resources(&self) -> bool {
        self.personal_credentials().is_some()
    }

    /// Whether it may serve a URI that the lockfile does not have.
    pub fn may_have_unlocked_resources(&self) -> bool {
        self.has_private_resources()
            || self.pin.as_ref().is_none_or(|pin| !pin.resource_templates.is_empty())
    }
}

fn locked_offers<'a>(server: &'a Server) -> Vec<Offer<'a>> {
    let Some(pin) = &server.pin else { return Vec::new() };
    let offer = |kind, name: Cow<'a, str>| Offer {
        server: &server.name,
        kind,
        hidden: server.hides(kind, &name),
        aliases: server.aliases(kind, &name),
        name,
        read_only: false,
        pages: Vec::new(),
    };
    let mut offers = Vec::new();
    let mut unlisted_pages = BTreeSet::new();
    for (name, definition) in &pin.tools {
        let overridden = server.overrides.read_only(name);
        let read_only = overridden.unwrap_or(definition["annotations"]["readOnlyHint"] == true);
        let pages = server.locked_pages(name);
        unlisted_pages
            .extend(pages.iter().filter(|&uri| !pin.resources.contains_key(uri)).cloned());
        offers.push(Offer { read_only, pages, ..offer(SubjectKind::Tool, name.into()) });
    }
    for name in pin.prompts.keys() {
        offers.push(offer(SubjectKind::Prompt, name.into()));
    }
    for uri in pin.resources.keys().chain(pin.resource_templates.keys()).chain(&unlisted_pages) {
        offers.push(offer(SubjectKind::Resource, normalize_uri(uri).into()));
    }
    offers
}
