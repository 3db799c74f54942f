//! Servers, tools, roles and users as their files have them, with references unexpanded. This is
//! what the console shows and what `remora plan` compares.

mod diff;
mod extract;
mod mask;
mod written;

pub use diff::{Action, Difference, FieldChange, field_changes};
pub use extract::{ExtractedSecrets, variable_name};
pub use mask::{
    ENCRYPTED_PREFIX, decrypted_text, encrypted_value, masked, secret_pointers, text_of,
};
pub use written::Entry;
