//! Secrets: values that cannot be printed, masking them in text, and the gateway's own key.

mod credentials;
mod master_key;
mod patterns;
mod redactor;
mod sensitive;
mod signer;
mod value;

pub use credentials::{MIN_PASSWORD_LENGTH, check_new_key, hash_key, hash_password, new_key};
pub use master_key::{MasterKey, PublicKey};
pub use redactor::Redactor;
pub use sensitive::{is_sensitive_name, may_hold_secret, secret_arguments};
pub use signer::Signer;
pub use value::{MASK, Secret};
