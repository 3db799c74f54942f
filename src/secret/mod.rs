//! Secrets: values that cannot be printed, masking them in text, and the gateway's own key.

mod credentials;
mod hiding;
mod master_key;
mod patterns;
mod proxy;
mod redactor;
mod sealer;
mod sensitive;
mod signer;
mod value;

pub use credentials::{MIN_PASSWORD_LENGTH, check_new_key, hash_key, hash_password, new_key};
pub use hiding::{
    Hider, Hiders, OwnedCredentials, credentials_in, credentials_in_command, holds_marker,
    is_credential, is_plain_setting, marker_refusal, words_of,
};
pub use master_key::{KeySource, MasterKey, PublicKey};
pub use proxy::{proxy_credentials, proxy_variables};
pub use redactor::Redactor;
pub use sealer::Sealer;
pub use sensitive::{is_sensitive_name, may_hold_secret, secret_arguments};
pub use signer::Signer;
pub use value::{HIDDEN, MASK, Secret};
