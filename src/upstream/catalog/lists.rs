//! A catalog as a value, and its stored form.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;

use super::repair::{Repair, Repairs};
use super::variants::{has_app, merge, split};
use crate::protocol::apps::ToolUi;
use crate::protocol::{Json, Listing, Object};
use crate::secret::{Hider, Secret};
use crate::upstream::loops::Gateways;

/// Everything that a server offers.
#[derive(Clone, Default, PartialEq)]
pub struct Catalog {
    pub capabilities: Object,
    pub instructions: Option<String>,
    /// In the order of [`Listing::ALL`]. Each entry is an object whose key is unique in its list.
    pub lists: [Vec<Json>; 4],
    /// About what could not be fetched in full.
    pub warnings: Vec<String>,
    /// The lists among that.
    pub incomplete: Vec<Listing>,
    /// One of those is still being fetched for the first time, so a later catalog will have it.
    pub has_unanswered_list: bool,
    /// The server's own URIs of the resources and pages that are listed with a credential hidden, by the
    /// listed URI after percent-decoding. Clients differ in how they escape the marker.
    pub own_uris: HashMap<Vec<u8>, Secret>,
    /// Those through which the lists have come, if the server is a gateway.
    pub gateways: Gateways,
    pub repairs: Repairs,
    /// The names of what the lockfile has taken out of the lists.
    pub withheld: Vec<String>,
}

impl Catalog {
    pub fn list(&self, listing: Listing) -> &[Json] {
        &self.lists[listing as usize]
    }

    /// `None` if the entry at `index` of that list can be listed as it is.
    pub fn repair(&self, listing: Listing, index: usize) -> Option<&Repair> {
        if listing == Listing::Tools { self.repairs.get(self.list(listing), index) } else { None }
    }

    /// Takes one list over from an earlier catalog.
    pub(super) fn copy_list(&mut self, listing: Listing, earlier: &Self) {
        self.lists[listing as usize] = earlier.list(listing).to_vec();
        if matches!(listing, Listing::Resources | Listing::Tools) {
            for (listed_uri, own_uri) in &earlier.own_uris {
                self.own_uris.entry(listed_uri.clone()).or_insert_with(|| own_uri.clone());
            }
        }
    }

    /// For a catalog that was listed to a client without MCP Apps. With the tools that `whole` has
    /// for other clients, its definitions are the same as there, and as the lockfile's.
    pub fn add_tools_with_apps(&mut self, whole: &Self) {
        if has_app(whole.list(Listing::Tools)) {
            let (with_apps, _) = split(whole.list(Listing::Tools));
            let (_, without_apps) = split(self.list(Listing::Tools));
            self.lists[Listing::Tools as usize] = merge(&with_apps, &without_apps);
        }
    }

    /// Hides the server's credentials. No catalog is cached, stored or locked before this.
    pub fn without_credentials(mut self, hider: &Hider) -> Self {
        self.capabilities = hider.hide_message(self.capabilities);
        self.instructions =
            self.instructions.and_then(|text| hider.hide_json(text.as_str().into()).read());
        for listing in Listing::ALL {
            for entry in &mut self.lists[listing as usize] {
                let own = std::mem::replace(entry, hider.hide_json(entry.clone()));
                if own == *entry {
                    continue;
                }
                let uris = uris_of(listing, &own).into_iter().zip(uris_of(listing, entry));
                for (own_uri, listed_uri) in uris.filter(|(own, listed)| own != listed) {
                    let key = percent_decode_str(&listed_uri).collect();
                    // Of two that are listed alike, the table too keeps the first.
                    self.own_uris.entry(key).or_insert(Secret::new(own_uri));
                }
            }
        }
        self
    }

    /// What the server calls a resource that is listed with a credential hidden in its URI.
    pub fn own_uri(&self, listed_uri: &str) -> Option<&Secret> {
        if self.own_uris.is_empty() {
            return None;
        }
        self.own_uris.get(&Vec::from_iter(percent_decode_str(listed_uri)))
    }

    /// Whether `uri` is such a resource's, as it is listed or as the server has it.
    pub fn knows_hidden_uri(&self, uri: &str) -> bool {
        self.own_uri(uri).is_some() || self.own_uris.values().any(|own| own.expose() == uri)
    }

    /// Appends the stored form, which has only the capabilities, the instructions and the lists.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        out.extend(br#"{"capabilities":"#);
        self.capabilities.write(out);
        if let Some(instructions) = &self.instructions {
            out.extend(br#","instructions":"#);
            out.extend(Json::of(instructions).as_bytes());
        }
        for listing in Listing::ALL {
            out.extend(format!(r#","{}":["#, listing.member()).bytes());
            for (index, entry) in self.list(listing).iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                out.extend(entry.as_bytes());
            }
            out.push(b']');
        }
        out.push(b'}');
    }

    pub fn from_json(stored: &Object) -> Self {
        let list = |listing: Listing| stored.get(listing.member()).and_then(Json::items);
        Self {
            capabilities: stored.object("capabilities").unwrap_or_default(),
            instructions: stored.text("instructions").map(String::from),
            lists: Listing::ALL.map(|listing| list(listing).unwrap_or_default().collect()),
            ..Self::default()
        }
    }
}

/// That of a resource, or those of a tool's pages.
fn uris_of(listing: Listing, entry: &Json) -> Vec<String> {
    let definition = entry.object().unwrap_or_default();
    match listing {
        Listing::Resources => definition.text("uri").map(String::from).into_iter().collect(),
        Listing::Tools => ToolUi::of(&definition).pages,
        Listing::Prompts | Listing::Templates => Vec::new(),
    }
}
