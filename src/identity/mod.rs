//! Who is calling: API keys, an identity provider's JWTs, and passwords.

mod address;
mod authenticate;
mod error;
mod jwks;
mod oidc;
mod password;
mod verified;

pub use authenticate::Identity;
pub use error::AuthError;
pub use password::Passwords;
