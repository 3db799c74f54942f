//! Refuses a DELETE or the like whose filter a mapping has reduced to nothing.

use crate::backend::arguments::{PreparedArguments, invalid_arguments, is_empty_filter};
use crate::backend::mapping::CompiledMapping;
use crate::config::Mapping;
use crate::protocol::{CallError, Json};

/// A field of `params` whose value is worked out for each call. One that is simply an argument is
/// checked with the arguments.
pub struct DerivedFilter {
    field: String,
    mapping: CompiledMapping,
    /// The arguments that it reads by name.
    sources: Vec<String>,
}

impl DerivedFilter {
    /// `None` for a constant, and for `$.input.NAME`.
    pub fn new(field: &str, mapping: &Mapping) -> Option<Self> {
        let sources = mapping.arguments_read().unwrap_or_default();
        let mapping = CompiledMapping::from(mapping);
        let is_derived = match mapping {
            CompiledMapping::Computed(_) | CompiledMapping::Path(_) => true,
            CompiledMapping::List(_) => !sources.is_empty(),
            _ => false,
        };
        is_derived.then(|| Self { field: field.into(), mapping, sources })
    }

    pub fn check(&self, arguments: &PreparedArguments) -> Result<(), CallError> {
        // A caller who gave none of its arguments asked for no such filter.
        let is_given = |name: &String| arguments.members.get(name).is_some_and(|v| !is_blank(v));
        if !self.sources.is_empty() && !self.sources.iter().any(is_given) {
            return Ok(());
        }
        if self.mapping.apply(arguments)?.is_some_and(|value| is_blank(&value)) {
            return Err(invalid_arguments(format!(
                "they make the query's `{}` null or empty, so the call would run without that \
                 filter; give values that it can use",
                self.field
            )));
        }
        Ok(())
    }
}

/// Empty text counts, because that is what a list with no items is joined into.
fn is_blank(value: &Json) -> bool {
    is_empty_filter(value) || value.as_bytes() == b"\"\""
}
