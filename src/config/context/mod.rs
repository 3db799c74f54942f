//! What the steps of one load share, and the expansion of `${…}` references.

mod decrypt;
mod expand;
mod load;

pub use decrypt::Decryptor;
pub use expand::{Expanded, Lookups, expand, expand_setting, has_reference, without_references};
pub use load::{Load, MissingValue};
