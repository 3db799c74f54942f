//! Console sessions. Each is a signed cookie, so it survives a restart and works on every replica.

mod connect_key;
mod cookie;
mod key_proof;
mod sign_in_link;
mod signed_out;
mod token;

pub use connect_key::ConnectKey;
pub use key_proof::KeyProof;
pub use sign_in_link::SignInLink;
pub use signed_out::SignedOutSessions;
pub use token::Session;
