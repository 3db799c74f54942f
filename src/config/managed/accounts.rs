//! Which account each key in `managed.yaml` belongs to.

use serde_json::Value;

use crate::config::accounts::{Accounts, Credential};
use crate::config::entry::text_of;
use crate::secret::hash_key;
use crate::store::AccountNumber;

pub fn account_of(key: &Value) -> AccountNumber {
    AccountNumber(text_of(&key["account"]).parse().unwrap_or_default())
}

/// Zero is not written, as release 0.1.0 wrote no number.
pub fn set_account(key: &mut Value, account: AccountNumber) {
    if account != AccountNumber::ZERO {
        key["account"] = account.0.into();
    }
}

pub fn is_of_erased_account(accounts: &Accounts, key: &Value) -> bool {
    accounts.is_erased(&text_of(&key["user"]), account_of(key))
}

/// Whether a stored key goes when the managed user `name` does. A key of a hand-written user who
/// once had the name stays with that user's account.
pub fn goes_with_managed_user(accounts: &Accounts, name: &str, key: &Value) -> bool {
    key["user"] == name && !accounts.is_key_of_hand_written(name, account_of(key), &credential(key))
}

/// The account of a user who is being added, with `keys` that are yet to be issued.
pub fn account_for_new_user(
    accounts: &Accounts,
    name: &str,
    entry: &Value,
    keys: Option<&Value>,
) -> AccountNumber {
    let keys = keys.and_then(Value::as_array).into_iter().flatten();
    let mut credentials: Vec<_> = keys.map(credential).collect();
    credentials.push(Credential::password("", entry["password_hash"].as_str()));
    accounts.number_for_new(name, &credentials)
}

fn credential(key: &Value) -> Credential {
    let hash_of_key = key["key"].as_str().map(hash_key);
    Credential::key("", hash_of_key.as_deref().or(key["sha256"].as_str()))
}
