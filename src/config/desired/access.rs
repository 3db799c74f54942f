//! Roles, users, keys and access tests.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::entry::Entry;
use crate::policy::{LabelSet, Place, Rights, SubjectKind};
use crate::secret::{Secret, hash_key};

pub struct Role {
    pub name: String,
    pub place: Place,
    pub entry: Entry,
    pub rights: Arc<Rights>,
    pub rate_limit: Option<Rate>,
}

/// A rate limit, such as `120/min`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub calls: NonZeroU32,
    pub per: Duration,
}

impl Rate {
    pub fn per_second(&self) -> f64 {
        f64::from(self.calls.get()) / self.per.as_secs_f64()
    }
}

pub struct User {
    pub name: String,
    pub place: Place,
    pub entry: Entry,
    pub admin: bool,
    pub password_hash: Option<Secret>,
    pub roles: Vec<String>,
    /// The user's own rules and those of their roles.
    pub rights: Arc<Rights>,
    /// The highest among their roles.
    pub rate_limit: Option<Rate>,
    /// A key whose secret is missing is left out.
    pub keys: Vec<Key>,
}

impl User {
    /// Whether their entry has a password or a key whose reference has found nothing.
    pub fn lacks_secret(&self) -> bool {
        let written = &self.entry.written;
        let written_keys = written.get("keys").and_then(Value::as_array).map_or(0, Vec::len);
        (written.get("password_hash").is_some() && self.password_hash.is_none())
            || written_keys > self.keys.iter().filter(|key| !key.managed).count()
    }

    /// Changes with the password, and so ends what it began. It tells nothing of the hash.
    pub fn password_digest(&self) -> String {
        hash_key(self.password_hash.as_ref().map_or("", |hash| hash.expose()))
    }
}

pub struct Key {
    pub name: String,
    pub place: Place,
    /// Whether it was issued through the admin API, and so can be revoked there.
    pub managed: bool,
    pub entry: Entry,
    pub sha256: [u8; 32],
    pub expires: Option<jiff::Timestamp>,
    pub scopes: Scopes,
    /// Whether it has an `allow`, a `deny` or an `ask` of its own.
    pub is_narrowed: bool,
    /// The user's rights, narrowed by the key's own rules.
    pub rights: Arc<Rights>,
}

/// Which routes a key may be used for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scopes {
    pub mcp: bool,
    pub admin: bool,
    pub metrics: bool,
}

/// What `remora can-i` and an access test ask: may this user make this call?
pub struct AccessQuestion {
    pub user: String,
    pub key: Option<String>,
    /// `SERVER/TOOL`, `SERVER/prompt:NAME` or `SERVER/resource:URI`.
    pub call: String,
    pub args: Map<String, Value>,
    /// Stands in for the annotation of an upstream's tool, which the files do not hold.
    pub read_only: bool,
    /// The marks that the caller has.
    pub after: LabelSet,
}

impl AccessQuestion {
    /// Splits a `call` into its server, kind and name.
    pub fn parse_call(call: &str) -> Result<(&str, SubjectKind, String), &'static str> {
        const MALFORMED: &str =
            "a call is `SERVER/TOOL`, `SERVER/prompt:NAME` or `SERVER/resource:URI`";
        let (server, rest) = call.split_once('/').ok_or(MALFORMED)?;
        let (kind, name) = SubjectKind::split(rest);
        if server.is_empty() || name.is_empty() {
            return Err(MALFORMED);
        }
        if call.contains('*') {
            return Err("a call names one thing, with no `*`");
        }
        Ok((server, kind, name))
    }
}

/// An entry of `tests`.
pub struct AccessTest {
    pub place: Place,
    pub question: AccessQuestion,
    pub expect: Expectation,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Expectation {
    Allow,
    Ask,
    Deny,
}
