//! Servers, tools, roles and users as their files have them, with references unexpanded. This is
//! what the console shows and what `remora plan` compares.

mod command_secrets;
mod diff;
mod extract;
mod gateway_variables;
mod guess;
mod mask;
mod template;
mod written;

pub use diff::{Action, Difference, FieldChange, field_changes};
pub use extract::{ExtractedSecret, ExtractedSecrets, variable_name};
pub use gateway_variables::{NETWORK_VARIABLES, is_gateway_variable};
pub use guess::url_has_credential;
pub use mask::{
    ENCRYPTED_PREFIX, decrypted_text, encrypted_value, masked, secret_pointers, text_of,
};
pub use written::{Entry, override_patterns};
