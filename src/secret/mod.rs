//! Secrets: values that cannot be printed, masking them in text, and the gateway's own key.

mod credentials;
mod master_key;
mod signer;
mod value;

pub use credentials::{hash_key, hash_password, new_key};
pub use master_key::{MasterKey, PublicKey};
pub use signer::Signer;
pub use value::{MASK, Redactor, Secret, is_sensitive_name, secret_arguments};
