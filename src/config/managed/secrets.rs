//! Encrypting the secrets of an entry, and restoring those that were sent back masked.

use std::collections::BTreeSet;

use serde_json::Value;

use super::error::EditError;
use crate::config::entry::{encrypted_value, secret_pointers, text_of};
use crate::secret::{MASK, MasterKey};
use crate::store::StateFolder;

/// A secret that is given as `***` keeps the value that it has in `previous`.
pub fn encrypt_secrets(
    entry: &mut Value,
    previous: Option<&Value>,
    state: &StateFolder,
) -> Result<(), EditError> {
    let mut pointers = BTreeSet::from_iter(secret_pointers(entry));
    let mut has_moved = false;
    if let Some(previous) = previous {
        // A secret of the previous entry comes back masked, even if it is no secret in the new one.
        let is_masked =
            |pointer: &String| entry.pointer(pointer).is_some_and(|value| value == MASK);
        pointers.extend(secret_pointers(previous).into_iter().filter(is_masked));
        has_moved = has_new_origin(previous, entry);
    }

    // Opened only when needed, since that creates a key if there is none.
    let mut key = None;
    for pointer in pointers {
        let Some(value) = entry.pointer_mut(&pointer) else { continue };
        let text = match value {
            Value::Array(_) | Value::Object(_) => continue,
            Value::Null => String::new(),
            _ => text_of(value),
        };
        *value = if text == MASK {
            let field = pointer[1..].replace('/', ".");
            let Some(kept) = previous.and_then(|previous| previous.pointer(&pointer)) else {
                return Err(EditError::Invalid(format!("`{field}` has no value to keep")));
            };
            // A stored secret must not be sent to an address that it was never meant for.
            if has_moved {
                let message =
                    format!("the server's address changed, so `{field}` must be given again");
                return Err(EditError::Invalid(message));
            }
            kept.clone()
        } else if text.is_empty() || pointer == "/password_hash" {
            text.into()
        } else {
            let key = match &key {
                Some(key) => key,
                None => key.insert(MasterKey::open(state)?),
            };
            encrypted_value(&key.encrypt(text.as_bytes())?).into()
        };
    }
    Ok(())
}

/// Whether a URL that credentials are sent to has another scheme, host or port than before.
fn has_new_origin(previous: &Value, entry: &Value) -> bool {
    let origin = |value: &Value| url::Url::parse(value.as_str()?).ok().map(|url| url.origin());
    ["/url", "/spec", "/auth/token_url"].iter().any(|pointer| {
        let Some(url) = entry.pointer(pointer) else { return false };
        url != MASK && origin(url) != previous.pointer(pointer).and_then(origin)
    })
}
