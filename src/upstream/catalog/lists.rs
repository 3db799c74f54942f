//! A catalog as a value, and its stored form.

use crate::protocol::{Json, Listing, Object};

/// Everything that a server offers.
#[derive(Clone, Default, PartialEq)]
pub struct Catalog {
    pub capabilities: Object,
    pub instructions: Option<String>,
    /// In the order of [`Listing::ALL`]. Each entry is an object whose key is unique in its list.
    pub lists: [Vec<Json>; 4],
    /// One for each list that could not be fetched in full.
    pub warnings: Vec<String>,
    /// The lists that those are about.
    pub incomplete: Vec<Listing>,
}

impl Catalog {
    pub fn list(&self, listing: Listing) -> &[Json] {
        &self.lists[listing as usize]
    }

    /// The stored form, which leaves out the warnings.
    pub fn to_json(&self) -> Json {
        let mut stored = Object::new().with("capabilities", self.capabilities.clone());
        if let Some(instructions) = &self.instructions {
            stored.set("instructions", instructions.as_str());
        }
        for listing in Listing::ALL {
            stored.set(listing.member(), Json::array(self.list(listing).iter().cloned()));
        }
        stored.into()
    }

    pub fn from_json(stored: &Object) -> Self {
        let list = |listing: Listing| stored.get(listing.member()).and_then(Json::items);
        Self {
            capabilities: stored.object("capabilities").unwrap_or_default(),
            instructions: stored.text("instructions").map(String::from),
            lists: Listing::ALL.map(|listing| list(listing).unwrap_or_default()),
            ..Self::default()
        }
    }
}
