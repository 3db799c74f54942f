//! The hash and the scopes of an API key.

use aws_lc_rs::digest::{SHA256, digest};

use super::scope::Scope;
use crate::config::context::{Load, has_reference};
use crate::config::desired::{Scopes, User};
use crate::config::diagnostics::{Fault, Warning};
use crate::config::format::{KeyEntry, KeyScope, Template};

/// Keys that anyone can read in Remora's own texts: the one whose hash stood in the manual of
/// release 0.1.0, and the placeholders in a client's set-up.
const EXAMPLE_KEYS: [&str; 3] = ["test", "KEY", "YOUR_KEY"];

pub fn scopes(load: &mut Load, entry: &KeyEntry, user: &User) -> Scopes {
    let Some(listed) = &entry.scopes else { return Scopes { mcp: true, ..Scopes::default() } };
    let has = |wanted| listed.iter().any(|scope| scope.0 == wanted);
    if has(KeyScope::Admin) && !user.admin {
        let message =
            format!("the `admin` scope does nothing, because `{}` is not an admin", user.name);
        load.add(Fault::warning(Warning::AdminScopeUnused, entry.node.span_of("scopes"), message));
    } else if has(KeyScope::Admin) && has(KeyScope::Mcp) && load.is_offline() {
        let message = "a key with both `mcp` and `admin` is above every rule: a model that can \
                       read it can approve calls, clear its marks and change access";
        let fault = Fault::warning(Warning::AdminKeyForMcp, entry.node.span_of("scopes"), message);
        load.add(fault.help("make two keys, and give clients only the one with `mcp`"));
    }
    Scopes {
        mcp: has(KeyScope::Mcp),
        admin: has(KeyScope::Admin) && user.admin,
        metrics: has(KeyScope::Metrics),
    }
}

/// From `sha256` or from `key`. `None` also if a reference finds nothing, or the key is an example.
pub fn sha256(load: &mut Load, entry: &KeyEntry, user: &str) -> Option<[u8; 32]> {
    let mut scope = Scope::new(load);
    let hash = match (&entry.sha256, &entry.key) {
        (Some(hash), None) => given_hash(&mut scope, hash),
        (None, Some(key)) => hash_of_key(&mut scope, key),
        (Some(_), Some(key)) => return scope.load.fail(key.span, "give either `sha256` or `key`"),
        // Its bad value has been reported.
        (None, None) if entry.node.has("key") => return None,
        (None, None) => return scope.load.missing_key(&entry.node, "sha256", "a key"),
    };
    scope.check_complete(|| format!("key `{}` of user `{user}`", entry.name)).ok()?;
    if EXAMPLE_KEYS.iter().any(|example| hash_text(example) == hash) {
        return refuse_example(load, entry, user);
    }
    Some(hash)
}

/// In a hand-written file it costs only that key. An edit of `managed.yaml` is refused.
fn refuse_example<T>(load: &mut Load, entry: &KeyEntry, user: &str) -> Option<T> {
    const WHY: &str = "it is an example from Remora's manual, which anyone can read";
    let span = entry.sha256.as_ref().or(entry.key.as_ref())?.span;
    let fault = if load.is_managed(span) {
        Fault::error(span, WHY)
    } else {
        Fault::warning(
            Warning::WeakKey,
            span,
            format!("key `{}` of user `{user}` is disabled: {WHY}", entry.name),
        )
    };
    load.reject(fault.help("make a key with `remora key new`, and give its `sha256`"))
}

fn given_hash(scope: &mut Scope, written: &Template) -> [u8; 32] {
    let hex = scope.expand(written);
    if let Some(hash) = parse_hex(hex.text.trim()) {
        return hash;
    }
    let message = "`sha256` should be 64 hex digits, as `remora key new` prints";
    scope.invalid(&hex, written.span, message);
    // A placeholder, so that an offline load keeps a key whose reference found nothing.
    hash_text(hex.text.trim())
}

fn hash_of_key(scope: &mut Scope, written: &Template) -> [u8; 32] {
    let mut key = scope.expand(written);
    if key.text.trim().is_empty() {
        // `${NAME:-}` with no variable is a missing secret, not an error in the file.
        key.is_external |= has_reference(written);
        scope.invalid(&key, written.span, "the key is empty");
    } else if !has_reference(written) {
        let fault = Fault::warning(
            Warning::LiteralKey,
            written.span,
            "anyone who can read this file can use this key",
        );
        scope.load.add(fault.help("give its `sha256` instead, or a reference"));
    }
    hash_text(key.text.trim())
}

fn hash_text(text: &str) -> [u8; 32] {
    let hash = digest(&SHA256, text.as_bytes());
    std::array::from_fn(|index| hash.as_ref()[index])
}

fn parse_hex(text: &str) -> Option<[u8; 32]> {
    let digits: Vec<u8> =
        text.chars().map(|c| c.to_digit(16).map(|digit| digit as u8)).collect::<Option<_>>()?;
    if digits.len() != 64 {
        return None;
    }
    Some(std::array::from_fn(|index| digits[2 * index] << 4 | digits[2 * index + 1]))
}
