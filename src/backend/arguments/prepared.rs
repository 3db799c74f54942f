//! A call's arguments, in the form that requests are built from.

use std::fmt::Display;

use crate::protocol::{CallError, Json, Object};

/// Arguments that have been coerced and validated.
pub struct PreparedArguments<'a> {
    /// The whole object.
    pub json: &'a Json,
    /// The same object, split once for all the look-ups that a request needs.
    pub members: Object,
}

impl<'a> PreparedArguments<'a> {
    pub fn new(json: &'a Json) -> Result<Self, CallError> {
        Ok(Self { json, members: json.object().map_err(invalid_arguments)? })
    }
}

/// The error for arguments that the schema refuses, or that no request can be built from.
pub fn invalid_arguments(reason: impl Display) -> CallError {
    CallError::bad_arguments(format!("invalid arguments: {reason}"))
}
