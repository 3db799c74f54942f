//! `managed.yaml`, the one file that the admin API and the console write.

use std::collections::BTreeSet;
use std::fs::File;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::entry::{masked, secret_places, text_of};
use super::format::SHELL_SIGNS;
use super::reference::{ENCRYPTED, encrypted_value};
use super::{Desired, Inputs, Loader};
use crate::policy::Place;
use crate::secret::{MASK, MasterKey, hash_key};
use crate::store::StateFolder;

pub const FILE: &str = "managed.yaml";
pub(super) const FORMAT: u32 = 1;
const HEADING: &str = "# Written by Remora's console and admin API. Your own files win a clash.\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    Servers,
    Roles,
    Users,
}

/// Why a change was not made. Nothing was written.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{what} is declared in {place}, so it can only be changed there")]
    HandWritten { what: String, place: Place },
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    version: u32,
    #[serde(default)]
    servers: Vec<Value>,
    #[serde(default)]
    roles: Vec<Value>,
    #[serde(default)]
    users: Vec<Value>,
    /// Apart from their users, because a user may be hand-written.
    #[serde(default)]
    keys: Vec<Value>,
    #[serde(default)]
    stopped: BTreeSet<String>,
}

/// The file, open for one change. Entries are JSON in the shape of a hand-written file's.
pub struct Managed<'a> {
    contents: Contents,
    /// The last good files with the managed entries, as they were before the change.
    pub before: &'a Desired,
    state: &'a StateFolder,
}

impl Managed<'_> {
    /// Makes a change on top of the last good files, checks the outcome and writes it in one step.
    /// Blocks, and waits for other writers. Faults that were there before are not held against it.
    pub fn edit<T>(
        loader: &Loader,
        last_good: &Inputs,
        change: impl FnOnce(&mut Managed) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let state = loader.managed_state().context("there is no state folder")?;
        let _turn = take_turn(state).context("cannot lock the state folder")?;
        let contents = read(state)?;
        let before =
            loader.load_over(last_good).result.context("the last good files no longer load")?;
        let mut managed = Managed { contents: contents.clone(), before: &before, state };
        let outcome = change(&mut managed)?;
        if managed.contents == contents {
            return Ok(outcome);
        }
        let text = HEADING.to_owned()
            + &serde_yaml::to_string(&managed.contents).context("cannot write YAML")?;
        if text.len() as u64 > super::inputs::MAX_FILE_SIZE {
            return Err(Refusal::Invalid(format!("{FILE} would be larger than 16 MiB")));
        }
        let after = loader
            .try_managed(last_good, &text)
            .result
            .context("the last good files no longer load")?;
        let mut faults = after.managed_faults;
        faults.retain(|fault| !before.managed_faults.contains(fault));
        if !faults.is_empty() {
            return Err(Refusal::Invalid(
                faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
            ));
        }
        state
            .write(FILE, text.as_bytes())
            .with_context(|| format!("cannot write {}", state.path(FILE).display()))?;
        Ok(outcome)
    }

    /// An entry with its secrets masked, even one that is ignored for a fault.
    pub fn get(&mut self, section: Section, name: &str) -> Option<Value> {
        self.list(section).iter().find(|entry| entry["name"] == name).map(masked)
    }

    /// Why `get` finds nothing.
    pub fn absence(&self, section: Section, name: &str) -> Refusal {
        let declared = self.refuse_hand_written(section, name).err();
        declared.unwrap_or_else(|| Refusal::NotFound(section.label(name)))
    }

    /// Adds or replaces an entry. Secrets are encrypted, and one given as `***` keeps its value.
    /// A user's `keys` are issued besides those that they have.
    pub fn put(&mut self, section: Section, mut entry: Value) -> Result<(), Refusal> {
        let name = name_of(&entry)?;
        self.refuse_hand_written(section, &name)?;
        check_literal(&entry)?;
        split_commands(&mut entry)?;
        let mut keys = None;
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            keys = (section == Section::Users).then(|| fields.shift_remove("keys")).flatten();
        }
        let old = self.list(section).iter().position(|entry| entry["name"] == name);
        let previous = old.map(|index| self.list(section)[index].clone());
        self.seal(&mut entry, previous.as_ref())?;
        match old {
            Some(index) => self.list(section)[index] = entry,
            None => {
                // What a former owner of the name left behind is not the new one's.
                self.forget(section, &name);
                self.list(section).push(entry);
            }
        }
        match keys {
            None => Ok(()),
            Some(Value::Array(keys)) => {
                keys.into_iter().try_for_each(|key| self.issue_key(&name, key))
            }
            Some(_) => Err(Refusal::Invalid("`keys` should be a list".into())),
        }
    }

    /// A user's keys go with them, and so do the managed rules that name a server.
    pub fn remove(&mut self, section: Section, name: &str) -> Result<(), Refusal> {
        let Some(index) = self.list(section).iter().position(|entry| entry["name"] == name) else {
            return Err(self.absence(section, name));
        };
        self.list(section).remove(index);
        // An entry that a hand-written one had taken the place of has nothing of its own left.
        if self.refuse_hand_written(section, name).is_err() {
            return Ok(());
        }
        let has_role = |user: &&super::User| user.roles.iter().any(|role| role == name);
        if let Some(user) =
            self.before.users.iter().find(has_role).filter(|_| section == Section::Roles)
        {
            return Err(Refusal::Conflict(format!(
                "user `{}` still has the role `{name}`",
                user.name
            )));
        }
        self.forget(section, name);
        Ok(())
    }

    /// `key` has the shape of an entry of `keys`. Only the hash of a `key` in it is kept.
    pub fn issue_key(&mut self, user: &str, key: Value) -> Result<(), Refusal> {
        let name = name_of(&key)?;
        let declared = self.before.users.iter().find(|each| each.name == user);
        if declared.is_none() && !self.contents.users.iter().any(|each| each["name"] == user) {
            return Err(Refusal::NotFound(Section::Users.label(user)));
        }
        if declared.is_some_and(|user| user.keys.iter().any(|key| !key.managed && key.name == name))
            || self.contents.keys.iter().any(|key| key["user"] == user && key["name"] == name)
        {
            return Err(Refusal::Conflict(format!("user `{user}` already has a key `{name}`")));
        }
        check_literal(&key)?;
        let mut issued = json!({"user": user});
        for (field, value) in
            key.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
        {
            match field.as_str() {
                "key" if text_of(value).trim().is_empty() => {
                    return Err(Refusal::Invalid("the key is empty".into()));
                }
                "key" => issued["sha256"] = hash_key(&text_of(value)).into(),
                "user" => {}
                _ => issued[field] = value.clone(),
            }
        }
        self.contents.keys.push(issued);
        Ok(())
    }

    pub fn revoke_key(&mut self, user: &str, name: &str) -> Result<(), Refusal> {
        let what = format!("key `{name}` of user `{user}`");
        let is_it = |key: &Value| key["user"] == user && key["name"] == name;
        if self.contents.keys.extract_if(.., |key| is_it(key)).count() > 0 {
            return Ok(());
        }
        let mut keys =
            self.before.users.iter().filter(|each| each.name == user).flat_map(|user| &user.keys);
        Err(match keys.find(|key| key.name == name) {
            Some(key) => Refusal::HandWritten { what, place: key.place.clone() },
            None => Refusal::NotFound(what),
        })
    }

    /// Works for hand-written servers too.
    pub fn set_stopped(&mut self, server: &str, stopped: bool) -> Result<(), Refusal> {
        if !self.before.servers.iter().any(|each| each.name == server) {
            return Err(Refusal::NotFound(Section::Servers.label(server)));
        }
        self.contents.stopped.retain(|name| name != server);
        self.contents.stopped.extend(stopped.then(|| server.into()));
        Ok(())
    }

    fn list(&mut self, section: Section) -> &mut Vec<Value> {
        match section {
            Section::Servers => &mut self.contents.servers,
            Section::Roles => &mut self.contents.roles,
            Section::Users => &mut self.contents.users,
        }
    }

    fn refuse_hand_written(&self, section: Section, name: &str) -> Result<(), Refusal> {
        let Desired { servers, tools, roles, users, .. } = self.before;
        let place = match section {
            Section::Servers => (servers
                .iter()
                .find(|each| each.name == name && !each.entry.managed))
            .map(|server| &server.place)
            .or_else(|| tools.iter().find(|tool| tool.server == name).map(|tool| &tool.place)),
            Section::Roles => roles
                .iter()
                .find(|each| each.name == name && !each.entry.managed)
                .map(|role| &role.place),
            Section::Users => users
                .iter()
                .find(|each| each.name == name && !each.entry.managed)
                .map(|user| &user.place),
        };
        place.map_or(Ok(()), |place| {
            Err(Refusal::HandWritten { what: section.label(name), place: place.clone() })
        })
    }

    /// Drops what hangs on a name.
    fn forget(&mut self, section: Section, name: &str) {
        let Contents { roles, users, keys, stopped, .. } = &mut self.contents;
        if section == Section::Users {
            keys.retain(|key| key["user"] != name);
        } else if section == Section::Servers {
            stopped.remove(name);
            let names_it = |rule: &Value| {
                let target = rule.as_str().or(rule["match"].as_str());
                target
                    .and_then(|target| target.split_once('/'))
                    .is_some_and(|(server, _)| server == name)
            };
            for owner in roles.iter_mut().chain(users).chain(keys) {
                for effect in ["allow", "deny"] {
                    match owner.get_mut(effect) {
                        Some(Value::Array(rules)) => rules.retain(|rule| !names_it(rule)),
                        Some(rule) if names_it(rule) => *rule = json!([]),
                        _ => {}
                    }
                }
            }
        }
    }

    fn seal(&self, entry: &mut Value, previous: Option<&Value>) -> Result<(), Refusal> {
        let mut key = None;
        let mut places = secret_places(entry);
        // What was encrypted is shown masked, even where the new entry has no reason to encrypt.
        let kept = previous.map(secret_places).unwrap_or_default();
        places.extend(
            kept.into_iter()
                .filter(|place| entry.pointer(place).is_some_and(|value| value == MASK)),
        );
        places.sort_unstable();
        places.dedup();
        let moved = previous.is_some_and(|previous| has_moved(previous, entry));
        for place in places {
            let Some(value) =
                entry.pointer_mut(&place).filter(|value| !value.is_array() && !value.is_object())
            else {
                continue;
            };
            let text = if value.is_null() { String::new() } else { text_of(value) };
            let field = place[1..].replace('/', ".");
            *value = match previous.and_then(|previous| previous.pointer(&place)) {
                Some(_) if text == MASK && moved => {
                    return Err(Refusal::Invalid(format!(
                        "the server's address changed, so `{field}` must be given again"
                    )));
                }
                Some(kept) if text == MASK => kept.clone(),
                None if text == MASK => {
                    return Err(Refusal::Invalid(format!("`{field}` has no value to keep")));
                }
                _ if text.is_empty() || place == "/password_hash" => text.into(),
                _ => {
                    let key = match &key {
                        Some(key) => key,
                        None => key.insert(MasterKey::open(self.state)?),
                    };
                    encrypted_value(&key.encrypt(text.as_bytes())?).into()
                }
            };
        }
        Ok(())
    }
}

impl Section {
    pub fn named(key: &str) -> Option<Self> {
        [Self::Servers, Self::Roles, Self::Users].into_iter().find(|section| section.key() == key)
    }

    /// What the files call it.
    pub fn key(self) -> &'static str {
        match self {
            Self::Servers => "servers",
            Self::Roles => "roles",
            Self::Users => "users",
        }
    }

    pub fn noun(self) -> &'static str {
        self.key().trim_end_matches('s')
    }

    pub fn label(self, name: &str) -> String {
        format!("{} `{name}`", self.noun())
    }
}

fn take_turn(state: &StateFolder) -> std::io::Result<File> {
    let file = File::create(state.prepare("managed.lock")?)?;
    file.lock().map(|()| file)
}

/// A file that is damaged or newer is never written over.
fn read(state: &StateFolder) -> anyhow::Result<Contents> {
    let path = state.path(FILE);
    let text = state.read(FILE).with_context(|| format!("cannot read {}", path.display()))?;
    let text = text.unwrap_or_else(|| format!("version: {FORMAT}").into_bytes());
    let damaged = || anyhow::anyhow!("{} is damaged; mend it or move it away", path.display());
    let value: Value = serde_yaml::from_slice(&text).map_err(|_| damaged())?;
    if value["version"].as_u64() > Some(FORMAT.into()) {
        anyhow::bail!("{} was written by a newer Remora", path.display());
    }
    serde_json::from_value(value).map_err(|_| damaged())
}

fn name_of(entry: &Value) -> Result<String, Refusal> {
    let name = entry["name"].as_str().map(String::from);
    name.ok_or_else(|| Refusal::Invalid("an entry is an object with a `name`".into()))
}

/// Word by word, so that a secret in a command can be encrypted by itself.
fn split_commands(entry: &mut Value) -> Result<(), Refusal> {
    for key in ["command", "entrypoint"] {
        let Some(line) = entry[key].as_str() else { continue };
        if line.contains(SHELL_SIGNS) {
            return Err(Refusal::Invalid(format!(
                "no shell reads `{key}`; give it as a list of words"
            )));
        }
        entry[key] = line.split_whitespace().collect();
    }
    Ok(())
}

/// A kept secret must not follow a server to an address that it was never meant for.
fn has_moved(previous: &Value, entry: &Value) -> bool {
    let origin = |value: &Value| url::Url::parse(value.as_str()?).ok().map(|url| url.origin());
    ["/url", "/spec", "/auth/token_url"].iter().any(|place| match entry.pointer(place) {
        Some(new) => new != MASK && origin(new) != previous.pointer(place).and_then(origin),
        None => false,
    })
}

fn check_literal(value: &Value) -> Result<(), Refusal> {
    let what = match value {
        Value::String(text) if text.starts_with(ENCRYPTED) => "an `encrypted:` value",
        Value::String(text)
            if text.split_once("${").is_some_and(|(_, rest)| rest.contains('}')) =>
        {
            "a `${…}` reference"
        }
        Value::Object(fields) if fields.contains_key("<<") => "a merge key",
        Value::Object(fields) => return fields.values().try_for_each(check_literal),
        Value::Array(items) => return items.iter().try_for_each(check_literal),
        _ => return Ok(()),
    };
    Err(Refusal::Invalid(format!(
        "{what} belongs in a hand-written file; here, give the value itself"
    )))
}
