//! Removing an `allow` rule, a key, a user, or a role that holds no `deny` or `ask` gives nobody more.
//!
//! Each case writes a random `remora.yaml` and `managed.yaml`, and takes them apart piece by piece.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::random::{for_seeds, pick};
use crate::config::{AccountChange, Accounts, Desired, Loader, MANAGED_FILE, ManagedEditor, Offer};
use crate::policy::{LabelSet, SubjectKind};
use crate::protocol::Json;
use crate::secret::hash_key;
use crate::store::StateFolder;
use crate::table::{Credential, Token, Verdict, compile_offline};

const TOP_FILE: &str = "remora.yaml";
/// Both files choose from the same few names, so that they clash.
const USERS: [&str; 3] = ["ann", "bob", "cy"];
const ROLES: [&str; 3] = ["p", "q", "r"];
const KEYS: [&str; 2] = ["laptop", "phone"];

#[test]
fn removing_something_never_gives_anybody_more() {
    for_seeds(60, |rng| {
        let gateway = Gateway::new();
        // With no users, only the roles stand between callers and an open gateway.
        let users = if rng.u8(..4) == 0 { &[][..] } else { &USERS };
        gateway.write(TOP_FILE, &random_top_file(rng, users));
        gateway.write(MANAGED_FILE, &random_managed_file(rng, users));
        let mut before = permissions(&gateway.apply().unwrap());

        for _ in 0..25 {
            let name = if rng.bool() { TOP_FILE } else { MANAGED_FILE };
            let original = gateway.read(name);
            let mut file = original.clone();
            let Some(removed) = remove_something(rng, &mut file, name == TOP_FILE) else {
                continue;
            };
            gateway.write(name, &file);
            // A condition still tests for the role, so a daemon would refuse the change.
            let Some(mut desired) = gateway.apply() else {
                assert!(matches!(removed, Removed::Role), "{file}");
                gateway.write(name, &original);
                continue;
            };
            if let Removed::User(user) = &removed
                && name == MANAGED_FILE
                && rng.bool()
            {
                desired = gateway.erase_account(&desired, user);
            }
            let after = permissions(&desired);
            let gained: Vec<_> = after.difference(&before).collect();
            assert!(gained.is_empty(), "{gained:?} from {name}\nbefore: {original}\nafter: {file}");
            before = after;
        }
    });
}

struct Gateway {
    /// Holds `remora.yaml` too.
    state: StateFolder,
    _folder: TempDir,
}

impl Gateway {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { state: StateFolder::at(folder.path()).unwrap(), _folder: folder }
    }

    fn read(&self, name: &str) -> Value {
        serde_yaml::from_slice(&self.state.read(name).unwrap().unwrap()).unwrap()
    }

    fn write(&self, name: &str, file: &Value) {
        std::fs::write(self.state.path(name), file.to_string()).unwrap();
    }

    /// Loads the files and keeps the state folder as a daemon does that starts on them.
    fn apply(&self) -> Option<Arc<Desired>> {
        let loader = Loader::new(&self.state.path(TOP_FILE), &self.state);
        let loaded = loader.load();
        let desired = loaded.result.ok()?;
        if desired.has_users() && !desired.has_served_users {
            self.state.mark_served_users().unwrap();
        }
        desired.accounts.save(&self.state).unwrap();
        if !desired.managed_update.is_empty() {
            ManagedEditor::update(&loader, &loaded.inputs).unwrap();
        }
        Some(Arc::new(desired))
    }

    /// Does what the API does once it has deleted a user's entry.
    fn erase_account(&self, desired: &Desired, user: &str) -> Arc<Desired> {
        let has_roles_claim = desired.settings.has_roles_claim();
        let change = AccountChange::EraseManaged { has_roles_claim };
        let mut accounts = Accounts::clone(&desired.accounts);
        accounts.change(user, &change, Timestamp::now()).unwrap();
        accounts.save(&self.state).unwrap();
        self.apply().unwrap()
    }
}

/// Each caller, entry and argument that is allowed, and how.
fn permissions(desired: &Arc<Desired>) -> BTreeSet<(String, usize, u8, &'static str)> {
    let mut offers = Vec::new();
    for server in ["x", "y"] {
        for (kind, name, read_only) in [
            (SubjectKind::Tool, "get", true),
            (SubjectKind::Tool, "put", false),
            (SubjectKind::Prompt, "hello", false),
            (SubjectKind::Resource, "file:///a", false),
        ] {
            offers.push(Offer {
                pages: Vec::new(),
                server,
                kind,
                name: name.into(),
                aliases: Default::default(),
                read_only,
                hidden: false,
            });
        }
    }
    let table = compile_offline(desired, &offers, &[]);
    let mut allowed = BTreeSet::new();
    for (caller, credential) in callers(desired) {
        let Ok(who) = table.resolve(&credential) else { continue };
        for index in 0..offers.len() {
            for n in [1, 2] {
                let arguments = Json::of(&json!({"n": n}));
                let verdict = |marks| table.decide_call(&who, index, &arguments, marks).verdict;
                for (how, holds) in [
                    ("with approval", verdict(LabelSet::default()) != Verdict::Denied),
                    ("freely", verdict(LabelSet::default()) == Verdict::Allowed),
                    ("with marks", verdict(LabelSet::ALL) == Verdict::Allowed),
                ] {
                    if holds {
                        allowed.insert((caller.clone(), index, n, how));
                    }
                }
            }
        }
    }
    allowed
}

/// Everybody who might call, whether or not the files know them.
fn callers(desired: &Desired) -> Vec<(String, Credential)> {
    let mut callers = vec![
        ("nobody, on loopback".into(), Credential::Nothing { is_local: true }),
        ("nobody, from afar".into(), Credential::Nothing { is_local: false }),
    ];
    for user in USERS.into_iter().chain(["stranger"]) {
        callers.push((user.into(), Credential::User(user.into())));
        for key in KEYS {
            let secret = format!("{user}'s {key}");
            callers.push((secret.clone(), Credential::Key(Sha256::digest(secret).into())));
        }
        let Some(oidc) = &desired.settings.oidc else { continue };
        for roles in [&ROLES[..1], &ROLES[1..], &ROLES[..]] {
            let token = Token {
                user: user.into(),
                roles: roles.iter().map(|role| role.to_string()).collect(),
                expires: Timestamp::MAX,
                oidc: oidc.clone(),
            };
            callers.push((
                format!("token of {user} {roles:?}"),
                Credential::ProviderToken(token.into()),
            ));
        }
    }
    callers
}

fn random_top_file(rng: &mut Rng, user_names: &[&str]) -> Value {
    let role_names = some_of(rng, &ROLES);
    let roles: Vec<_> =
        role_names.iter().map(|name| random_entry(rng, name, &role_names)).collect();
    let mut users = Vec::new();
    for name in some_of(rng, user_names) {
        let mut user = random_user(rng, name, &role_names);
        user["keys"] = random_keys(rng, name, &role_names).into();
        users.push(user);
    }
    let servers = ["x", "y"].map(|name| json!({"name": name, "type": "remote", "url": "http://a"}));
    let mut file = json!({"servers": servers, "roles": roles, "users": users});
    file["labels"] =
        json!({"private": ["x/*"], "outbound": [{"match": "*/put", "when": "args.n == 2"}]});
    if rng.bool() {
        file["oidc"] = json!({"issuer": "https://a", "audience": "a", "roles_claim": "groups"});
    }
    if let Some(role) = rng.choice(&role_names)
        && rng.bool()
    {
        file["anonymous"] = json!(role);
    }
    file
}

/// It may name roles and users that do not exist.
fn random_managed_file(rng: &mut Rng, user_names: &[&str]) -> Value {
    let (mut roles, mut users, mut keys) = (Vec::new(), Vec::new(), Vec::new());
    for name in some_of(rng, &ROLES) {
        roles.push(random_entry(rng, name, &ROLES));
    }
    for name in some_of(rng, user_names) {
        users.push(random_user(rng, name, &ROLES));
    }
    for user in some_of(rng, user_names) {
        for mut key in random_keys(rng, user, &ROLES) {
            key["user"] = user.into();
            keys.push(key);
        }
    }
    json!({"version": rng.u8(1..=2), "roles": roles, "users": users, "keys": keys})
}

fn random_user(rng: &mut Rng, name: &str, roles: &[&str]) -> Value {
    let mut user = random_entry(rng, name, roles);
    if rng.bool() {
        user["roles"] = some_of(rng, roles).into();
    }
    user
}

fn random_keys(rng: &mut Rng, user: &str, roles: &[&str]) -> Vec<Value> {
    let mut keys = Vec::new();
    for name in some_of(rng, &KEYS) {
        let mut key = random_entry(rng, name, roles);
        key["sha256"] = hash_key(&format!("{user}'s {name}")).into();
        keys.push(key);
    }
    keys
}

/// A role, a user or a key. Its conditions may test for `roles`.
fn random_entry(rng: &mut Rng, name: &str, roles: &[&str]) -> Value {
    let mut entry = json!({"name": name});
    for (list, percent) in [("allow", 70), ("deny", 30), ("ask", 20)] {
        if rng.u8(..100) < percent {
            entry[list] = (0..rng.u8(1..=2)).map(|_| random_rule(rng, roles)).collect();
            if list != "allow" && entry[list][0].is_object() && rng.bool() {
                entry[list][0]["after"] = "private".into();
            }
        }
    }
    entry
}

fn random_rule(rng: &mut Rng, roles: &[&str]) -> Value {
    let target = pick(
        rng,
        "*|*|x/*|y/*|*/get|x/put|y/prompt:*|x/resource:file:///*|label:private|label:outbound",
    );
    match (rng.u8(..8), rng.choice(roles)) {
        (0, _) => json!({"match": "*", "read_only": rng.bool()}),
        (1, _) => json!({"match": target, "when": "args.n == 1"}),
        (2, Some(role)) => json!({"match": target, "when": format!("'{role}' in user.roles")}),
        (3, Some(role)) => json!({"match": target, "when": format!("!('{role}' in user.roles)")}),
        _ => target.into(),
    }
}

fn some_of<'a>(rng: &mut Rng, names: &[&'a str]) -> Vec<&'a str> {
    names.iter().copied().filter(|_| rng.bool()).collect()
}

enum Removed {
    Rule,
    Key,
    Role,
    Anonymous,
    User(String),
}

/// `None` if the file has nothing of the kind that was drawn.
fn remove_something(rng: &mut Rng, file: &mut Value, is_hand_written: bool) -> Option<Removed> {
    match rng.u8(..9) {
        0 => {
            let user = remove_item(rng, &mut file["users"])?;
            Some(Removed::User(user["name"].as_str()?.into()))
        }
        1 | 2 => {
            let role = remove_item(rng, &mut file["roles"])?;
            if role.get("deny").is_some() || role.get("ask").is_some() {
                return None;
            }
            if is_hand_written {
                remove_uses_of_role(file, &role["name"]);
            }
            Some(Removed::Role)
        }
        3 => {
            let keys = keys_in(rng, file)?;
            remove_item(rng, keys)?;
            Some(Removed::Key)
        }
        4 => {
            // An empty list stays: a key that has none is not meant to narrow.
            let keys = keys_in(rng, file)?;
            let key = rng.choice(keys.as_array_mut()?)?;
            remove_item(rng, key.get_mut("allow")?)?;
            Some(Removed::Rule)
        }
        5 => {
            file.as_object_mut()?.shift_remove("anonymous")?;
            Some(Removed::Anonymous)
        }
        _ => {
            let owners = file[pick(rng, "roles|users")].as_array_mut()?;
            let owner = rng.choice(owners)?.as_object_mut()?;
            remove_item(rng, owner.get_mut("allow")?)?;
            if owner["allow"] == json!([]) && rng.bool() {
                owner.shift_remove("allow");
            }
            Some(Removed::Rule)
        }
    }
}

/// The keys of `managed.yaml`, or those of one hand-written user.
fn keys_in<'a>(rng: &mut Rng, file: &'a mut Value) -> Option<&'a mut Value> {
    if file.get("keys").is_some() {
        return file.get_mut("keys");
    }
    rng.choice(file["users"].as_array_mut()?)?.get_mut("keys")
}

fn remove_item(rng: &mut Rng, list: &mut Value) -> Option<Value> {
    let items = list.as_array_mut()?;
    let index = rng.choice(0..items.len())?;
    Some(items.remove(index))
}

/// A hand-written file does not load while it names a role that is gone.
fn remove_uses_of_role(file: &mut Value, role: &Value) {
    let file = file.as_object_mut().unwrap();
    file.retain(|key, value| key != "anonymous" || value != role);
    for user in file["users"].as_array_mut().unwrap() {
        let user = user.as_object_mut().unwrap();
        if let Some(Value::Array(roles)) = user.get_mut("roles") {
            roles.retain(|name| name != role);
        }
        user.retain(|key, value| key != "roles" || *value != json!([]));
    }
}
