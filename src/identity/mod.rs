//! Who is calling: API keys, Remora's own tokens, an identity provider's JWTs and sign-ins, and
//! passwords.

mod address;
mod audience;
mod authenticate;
mod error;
mod jwks;
mod jwt;
mod oidc;
mod own_tokens;
mod password;
mod pkce;
mod provider_login;
mod provider_metadata;
mod verified;

pub use address::throttling_key;
pub use audience::Destination;
pub use authenticate::Identity;
pub use error::AuthError;
pub use own_tokens::OwnTokens;
pub use password::Passwords;
pub use pkce::{code_challenge, is_code_challenge, is_code_verifier};
pub use provider_login::{LoginAttempt, ProviderPerson};
