//! Collecting what each user is recognized by, so that accounts can be assigned.

use std::collections::{HashMap, HashSet};

use crate::config::accounts::{Credential, ListedUser, ManagedKey, Roster};
use crate::config::context::{Load, has_reference};
use crate::config::desired::User;
use crate::config::format::{IncludedFile, UserEntry};
use crate::config::yaml::Node;
use crate::secret::Secret;
use crate::store::AccountNumber;
use crate::util::hex;

/// `users` are those that were built, and have no managed keys yet. The nodes are the entries of
/// `managed.yaml`, with or without faults.
pub fn build(
    load: &Load,
    files: &[IncludedFile],
    users: &[User],
    managed_users: &[Node],
    managed_keys: &[Node],
) -> Roster {
    let built: HashMap<_, _> = users.iter().map(|user| (user.name.as_str(), user)).collect();
    let mut roster = Roster::default();
    // The first entry of a name wins it.
    let mut seen = HashSet::new();
    for entry in files.iter().flat_map(IncludedFile::users) {
        let name = entry.name.as_str();
        if let Some(user) = built.get(name)
            && seen.insert(name)
        {
            let mut credentials = keys(load, entry, user);
            credentials.extend(password(load, entry.password_hash.as_deref(), Some(user)));
            roster.users.push(ListedUser { name: name.into(), managed: false, credentials });
        }
    }
    for node in managed_users {
        if let Some(name) = node.get_str("name")
            && seen.insert(name)
        {
            let password = password(load, node.get_str("password_hash"), built.get(name).copied());
            let credentials = Vec::from_iter(password);
            roster.users.push(ListedUser { name: name.into(), managed: true, credentials });
        }
    }
    roster.keys = managed_keys.iter().filter_map(managed_key).collect();
    roster
}

fn keys(load: &Load, entry: &UserEntry, user: &User) -> Vec<Credential> {
    let hashes: HashMap<_, _> =
        user.keys.iter().map(|key| (key.name.as_str(), key.sha256)).collect();
    let mut credentials = Vec::new();
    for key in entry.keys.iter().flatten() {
        let Some(written) = key.sha256.as_ref().or(key.key.as_ref()) else { continue };
        let sha256 = hashes.get(key.name.as_str()).filter(|_| is_known(load, written));
        credentials.push(Credential::key(written, sha256.map(|hash| hex(hash)).as_deref()));
    }
    credentials
}

/// `user` is `None` if their entry was left out.
fn password(load: &Load, written: Option<&str>, user: Option<&User>) -> Option<Credential> {
    let written = written?;
    let hash =
        user.and_then(|user| user.password_hash.as_ref()).filter(|_| is_known(load, written));
    Some(Credential::password(written, hash.map(Secret::expose)))
}

/// An offline load builds a placeholder for a reference that it cannot follow.
fn is_known(load: &Load, written: &str) -> bool {
    !(load.is_offline() && has_reference(written))
}

/// `None` if the entry does not say whose key it is, which is reported when it is built.
fn managed_key(node: &Node) -> Option<ManagedKey> {
    let account = match node.get_str("account") {
        Some(number) => AccountNumber(number.parse().ok()?),
        None => AccountNumber::ZERO,
    };
    Some(ManagedKey {
        user: node.get_str("user")?.into(),
        account,
        name: node.get_str("name").unwrap_or_default().into(),
        credential: Credential::key("", node.get_str("sha256")),
    })
}
