//! From what a caller sent to arguments that fit the tool's schema.

mod coerce;
mod prepared;
mod schema;

pub use coerce::coerced_arguments;
pub use prepared::{CallerIdentity, PreparedArguments, invalid_arguments};
pub use schema::{ArgumentAlias, DerivedSchema, InputSchema};
