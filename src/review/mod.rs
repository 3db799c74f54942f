//! Questions about a configuration that need no running server: what a user may do, and what a
//! change would do. Access is not decided here: these compile a table and ask it.

mod access_changes;
mod access_groups;
mod accounts;
mod answer;
mod changed_rules;
mod completion;
mod deciders;
mod exposure;
mod guard_changes;
mod pair;
mod plan;
mod render;
mod server_changes;
mod subjects;
mod text;

pub use answer::{Answer, answer_all};
pub use completion::add_names;
pub use exposure::{EXPOSURE_MEND, exposures};
pub use plan::Plan;
pub use render::differences_as_text;
pub use text::{count, escape_invisible};
