//! Accounts: which of the people who have had a name a user is.
//!
//! Keys from the console, sign-ins, catalogs and logged requests are stored by account, so that a
//! new user with an old name gets none of them. Start with `register`, which is the data, and then
//! read `name`, which has the rules.
//!
//! Every load assigns accounts, on a copy of the register. Only the daemon makes that copy last.

mod credential;
mod file;
mod name;
mod record;
mod register;
mod replicas;
mod roster;
#[cfg(test)]
mod tests;
mod user_account;

pub use credential::Credential;
pub use file::ACCOUNTS_FILE;
pub use register::{AccountChange, AccountError, Accounts, SuspendedAccount};
pub use roster::{ListedUser, ManagedKey, Roster};
pub use user_account::UserAccount;
