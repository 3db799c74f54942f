//! The generated forms: one for each section of the file, and one from a tool's input schema.

mod control;
mod entry;
mod field;
mod sections;
mod tool;

pub use control::Control;
pub use entry::{MORE_SETTINGS, fill_form, read_form};
pub use field::FieldKind;
pub use sections::fields_of;
pub use tool::ToolParameter;
