//! Which of a call's arguments have a place in a backend's request.

use schemars::JsonSchema;
use serde::Deserialize;

/// What becomes of an argument that the tool does not take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnknownArguments {
    /// The call fails, and nothing is sent.
    #[default]
    Refuse,
    /// The call is sent without it.
    Drop,
    /// It is added to the query, the body, the variables or the message.
    Send,
}

/// An *argument* is what a caller sends, and a *field* is what the backend receives.
#[derive(Default)]
pub struct ArgumentPlaces {
    /// The arguments that the URL, a mapping or a GraphQL query names.
    pub named: Vec<String>,
    /// Whether the request has a place for any other argument too.
    pub takes_others: bool,
    /// The fields that the file sets, a credential's among them.
    pub fixed_fields: Vec<String>,
    /// The fields that are filled from an argument of another name.
    pub mapped_fields: Vec<String>,
    /// The arguments that go into the query of a method that changes something.
    pub filters: Vec<String>,
    /// Whether the arguments that are not `named` go there too.
    pub others_are_filters: bool,
    /// Whether each member of an object is a field there. Otherwise the object goes as JSON.
    pub members_are_filters: bool,
    /// Whether the method is DELETE. Then any argument may be what narrows the call.
    pub deletes: bool,
}

impl ArgumentPlaces {
    /// For a request that is made of all the arguments as they are.
    pub fn for_all() -> Self {
        Self { takes_others: true, ..Self::default() }
    }

    pub fn names(&self, argument: &str) -> bool {
        self.named.iter().any(|name| name == argument)
    }

    /// The fields that no argument of the same name may set.
    pub fn taken_fields(&self) -> impl Iterator<Item = &str> {
        self.fixed_fields.iter().chain(&self.mapped_fields).map(String::as_str)
    }

    pub fn is_taken(&self, name: &str) -> bool {
        self.taken_fields().any(|field| field == name)
    }

    pub fn has_place(&self, argument: &str) -> bool {
        self.names(argument) || (self.takes_others && !self.is_taken(argument))
    }

    pub fn is_filter(&self, argument: &str) -> bool {
        self.filters.iter().any(|name| name == argument)
            || (self.others_are_filters && !self.names(argument))
    }
}
