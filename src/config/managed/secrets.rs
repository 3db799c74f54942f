//! Encrypting the secrets of an entry, and restoring those that were sent back masked.

use std::collections::BTreeSet;

use serde_json::Value;

use super::error::EditError;
use super::receiver::changed_receiver;
use crate::config::entry::{decrypted_text, encrypted_value, secret_pointers, text_of};
use crate::secret::{MASK, MasterKey};
use crate::store::StateFolder;

/// A secret that is given as `***` keeps the value that it has in `previous`.
pub fn encrypt_secrets(
    entry: &mut Value,
    previous: Option<&Value>,
    state: &StateFolder,
) -> Result<(), EditError> {
    let mut pointers = BTreeSet::from_iter(secret_pointers(entry));
    if let Some(previous) = previous {
        pointers.extend(kept_secrets(entry, previous));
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
            let Some(kept) = previous.and_then(|previous| previous.pointer(&pointer)) else {
                let message = format!("{} has no value to keep", field_name(&pointer));
                return Err(EditError::Invalid(message));
            };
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

/// Whether `server` sends secrets to another program or address than `previous` did. If so, it is
/// an error to keep one: an admin may use a stored secret, but not collect it.
pub fn check_receiver(
    server: &Value,
    previous: &Value,
    state: &StateFolder,
) -> Result<bool, EditError> {
    let before = decrypted(previous, state)?;
    let mut after = server.clone();
    let mut kept_fields = Vec::new();
    for pointer in kept_secrets(server, previous) {
        let (Some(mask), Some(kept)) = (after.pointer_mut(&pointer), before.pointer(&pointer))
        else {
            continue;
        };
        *mask = kept.clone();
        if kept != "" {
            kept_fields.push(field_name(&pointer));
        }
    }
    let Some(changed) = changed_receiver(&before, &after) else { return Ok(false) };
    if kept_fields.is_empty() {
        return Ok(true);
    }
    Err(EditError::Invalid(format!(
        "the change of `{changed}` could send this server's secrets elsewhere, so {} must be given \
         again in place of `{MASK}`",
        kept_fields.join(", ")
    )))
}

/// Pointers to the secrets of `previous` that `entry` gives as `***`. They come back masked even if
/// they are no secrets in the new entry.
fn kept_secrets(entry: &Value, previous: &Value) -> Vec<String> {
    let mut pointers = secret_pointers(previous);
    pointers.retain(|pointer| entry.pointer(pointer).is_some_and(|value| value == MASK));
    pointers
}

/// A value that cannot be decrypted stays as it is, and so equals nothing that a request can give.
fn decrypted(stored: &Value, state: &StateFolder) -> Result<Value, EditError> {
    let mut entry = stored.clone();
    let Some(key) = MasterKey::find(state)? else { return Ok(entry) };
    for pointer in secret_pointers(stored) {
        if let Some(value) = entry.pointer_mut(&pointer)
            && let Some(text) = value.as_str().and_then(|value| decrypted_text(value, &key))
        {
            *value = text.into();
        }
    }
    Ok(entry)
}

/// Such as `` `auth.token` ``.
fn field_name(pointer: &str) -> String {
    format!("`{}`", pointer[1..].replace('/', "."))
}
