//! Remora as an OAuth client. rmcp speaks the protocol. This keeps the tokens, guards the
//! addresses that discovery finds, and bridges what providers do differently.
//!
//! - A *provider* is an authorization server.
//! - A *profile* is what the configuration says about one server's OAuth, for one user or for all.
//! - A *login* is the authorization code flow, while it waits for a person.
//! - A *sign-in* is what a login leaves behind: the provider, the client and the tokens.
//! - An *account* holds a profile's sign-in, and renews its tokens.
//! - A *refusal* is a provider's error, and a *rejection* is a server's 401 or 403.

mod account;
mod accounts;
mod authorization;
mod callback;
mod dialect;
mod discovery;
mod form;
mod guard;
mod issuer;
mod login;
mod lookup;
mod personal;
mod profile;
mod refusal;
mod rejection;
mod sign_in;
#[cfg(test)]
mod stored_names;
#[cfg(test)]
mod tests;
mod token_client;
mod token_reply;
mod token_transport;
mod transport;
mod vault;
mod vault_file;
mod vault_storage;

pub use account::Account;
pub use accounts::Accounts;
pub use callback::{local_redirect_uri, redirect_uri};
pub use issuer::jwks_uri;
pub use login::{LoginProgress, Logins, StartedLogin, WaitingLogin};
pub use lookup::{find_account, sign_out};
pub use personal::personal_sign_ins;
pub use profile::ResourceKind;
pub use rejection::rejection_error;
pub use transport::OAuthTransport;
