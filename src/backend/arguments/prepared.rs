//! A call's arguments, in the form that requests are built from.

use std::collections::HashSet;
use std::fmt::Display;

use crate::policy::{ANONYMOUS, Facts};
use crate::protocol::{CallError, Json, Object};

/// Who makes a call.
#[derive(Clone, Copy)]
pub struct CallerIdentity<'a> {
    /// Their own credential is used if the tool is per user.
    pub user: Option<&'a str>,
    pub roles: &'a [String],
}

/// Arguments that have been coerced and validated.
pub struct PreparedArguments<'a> {
    /// The whole object.
    pub json: &'a Json,
    /// The same object, split once for all the look-ups that a request needs.
    pub members: Object,
    /// Those of them that have no place of their own, and that `unknown_arguments: send` lets pass.
    pub unknown: Object,
    /// What a `$cel` sees.
    pub facts: Facts<'a>,
}

impl<'a> PreparedArguments<'a> {
    pub fn new(
        json: &'a Json,
        members: Object,
        unknown: Object,
        caller: CallerIdentity<'a>,
    ) -> Self {
        let facts = Facts::new(json, caller.user.unwrap_or(ANONYMOUS), caller.roles);
        Self { json, members, unknown, facts }
    }

    /// `message`, which a mapping has built, with the unknown arguments as further fields.
    pub fn add_unknown(&self, message: Json) -> Json {
        if self.unknown.is_empty() {
            return message;
        }
        let Ok(mapped) = message.object() else { return message };
        let mapped_names: HashSet<_> = mapped.iter().map(|(name, _)| name).collect();
        let added = self.unknown.iter().filter(|(name, _)| !mapped_names.contains(name));
        let fields = mapped.iter().chain(added).map(|(name, value)| (name, value.clone()));
        fields.collect::<Object>().into()
    }
}

/// The error for arguments that the schema refuses, or that no request can be built from.
pub fn invalid_arguments(reason: impl Display) -> CallError {
    CallError::bad_arguments(format!("invalid arguments: {reason}"))
}
