//! Reading and changing servers, roles and users, for the API and the console alike.

use http::StatusCode;
use serde_json::{Value, json};

use super::request::{bad, failed, not_found};
use super::{Actor, Admin};
use crate::config::{self, Desired, Entry, Managed, Section};
use crate::http::HttpError;
use crate::policy::Place;

/// What answers add to an entry. They are dropped from a body, so an answer can be sent back.
const REMARKS: [&str; 3] = ["managed", "source", "state"];

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Create,
    Replace,
    /// A JSON merge patch.
    Merge,
}

/// A server, role or user that is in force.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub name: &'a str,
    pub entry: &'a Entry,
    pub place: &'a Place,
}

impl<'a> Declared<'a> {
    pub fn all(desired: &'a Desired, section: Section) -> Vec<Self> {
        let new = |name, entry, place| Self { name, entry, place };
        let Desired { servers, roles, users, .. } = desired;
        match section {
            Section::Servers => {
                servers.iter().map(|it| new(&it.name, &it.entry, &it.place)).collect()
            }
            Section::Roles => roles.iter().map(|it| new(&it.name, &it.entry, &it.place)).collect(),
            Section::Users => users.iter().map(|it| new(&it.name, &it.entry, &it.place)).collect(),
        }
    }

    pub fn find(desired: &'a Desired, section: Section, name: &str) -> Result<Self, HttpError> {
        let found = Self::all(desired, section).into_iter().find(|it| it.name == name);
        found.ok_or_else(|| not_found(section.label(name)))
    }
}

impl From<config::Refusal> for HttpError {
    fn from(refusal: config::Refusal) -> Self {
        let status = match refusal {
            config::Refusal::HandWritten { .. } | config::Refusal::Conflict(_) => {
                StatusCode::CONFLICT
            }
            config::Refusal::NotFound(_) => StatusCode::NOT_FOUND,
            config::Refusal::Invalid(_) | config::Refusal::NeedsHandWrittenFile(_) => {
                StatusCode::BAD_REQUEST
            }
            config::Refusal::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let needs_hand_written_file = matches!(refusal, config::Refusal::NeedsHandWrittenFile(_));
        Self { needs_hand_written_file, ..Self::new(status, refusal.to_string()) }
    }
}

impl Admin {
    /// The entries of a section as the API shows them: all, or the one with this name.
    pub(super) fn describe(&self, section: Section, name: Option<&str>) -> Vec<Value> {
        let desired = self.desired();
        let states =
            if section == Section::Servers { self.control.status().servers } else { vec![] };
        let all = Declared::all(&desired, section).into_iter().enumerate();
        let wanted = all.filter(|(_, it)| name.is_none_or(|name| name == it.name));
        let describe = |(index, declared): (usize, Declared)| {
            let mut shown = remarked(declared.entry, declared.place);
            if let Some(server) = states.iter().find(|it| it.name == declared.name) {
                shown["state"] = json!(server.state);
            }
            if section == Section::Users {
                shown["keys"] = self.describe_keys(&desired.users[index]).into();
            }
            shown
        };
        wanted.map(describe).collect()
    }

    pub(super) async fn save(
        &self,
        actor: &Actor,
        section: Section,
        write: Write,
        mut entry: Value,
    ) -> Result<(), HttpError> {
        actor.require_admin()?;
        let name = entry["name"].as_str().map(String::from);
        let name = name.ok_or_else(|| bad("An entry is an object with a `name`"))?;
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|field, _| !REMARKS.contains(&field.as_str()));
        }
        if section == Section::Users {
            hash_password(&mut entry).await?;
            // The keys that an answer lists are there already.
            if let Some(Value::Array(keys)) = entry.get_mut("keys") {
                keys.retain(|key| key.get("source").is_none());
            }
        }
        let is_own = section == Section::Users && actor.is(&name);
        let verb = if write == Write::Create { "added" } else { "changed" };
        self.edit(actor, format!("{verb} {}", section.label(&name)), move |managed| {
            let entry = match (write, managed.get(section, &name)) {
                (Write::Create, Some(_)) => {
                    let message = format!("{} exists already", section.label(&name));
                    return Err(config::Refusal::Conflict(message));
                }
                (Write::Create, None) | (Write::Replace, Some(_)) => entry,
                (Write::Merge, Some(stored)) => merged(stored, entry),
                (_, None) => return Err(managed.absence(section, &name)),
            };
            if is_own && entry["admin"] != true {
                return Err(own_rights());
            }
            managed.put(section, entry)
        })
        .await
    }

    pub(super) async fn delete(
        &self,
        actor: &Actor,
        section: Section,
        name: &str,
    ) -> Result<(), HttpError> {
        actor.require_admin()?;
        let (is_own, name) = (section == Section::Users && actor.is(name), name.to_owned());
        self.edit(actor, format!("deleted {}", section.label(&name)), move |managed| {
            managed.remove(section, &name)?;
            let is_shadowed = |it: Declared| !it.entry.managed;
            match is_own && !Declared::find(managed.before, section, &name).is_ok_and(is_shadowed) {
                true => Err(own_rights()),
                false => Ok(()),
            }
        })
        .await
    }

    pub(super) async fn set_stopped(
        &self,
        actor: &Actor,
        server: &str,
        stopped: bool,
    ) -> Result<(), HttpError> {
        actor.require_admin()?;
        let (verb, server) = (if stopped { "stopped" } else { "started" }, server.to_owned());
        let what = format!("{verb} {}", Section::Servers.label(&server));
        self.edit(actor, what, move |managed| managed.set_stopped(&server, stopped)).await
    }

    pub(super) async fn set_password_hash(
        &self,
        actor: &Actor,
        user: &str,
        hash: Value,
    ) -> Result<(), HttpError> {
        actor.require_admin_or(user)?;
        let (patch, user) = (json!({"password_hash": hash}), user.to_owned());
        self.edit(actor, format!("set the password of user `{user}`"), move |managed| {
            let stored = managed.get(Section::Users, &user);
            let stored = stored.ok_or_else(|| managed.absence(Section::Users, &user))?;
            managed.put(Section::Users, merged(stored, patch))
        })
        .await
    }

    /// Every write goes through here. It returns once the change is live.
    pub(super) async fn edit(
        &self,
        actor: &Actor,
        what: String,
        change: impl FnOnce(&mut Managed) -> Result<(), config::Refusal> + Send + 'static,
    ) -> Result<(), HttpError> {
        if self.desired().settings.admin_read_only {
            let message = "`admin.read_only` is set, so changes are made in the files alone";
            return Err(HttpError::new(StatusCode::FORBIDDEN, message));
        }
        // Writers wait here, and not each on a thread.
        let turn = self.writing.clone().lock_owned().await;
        let (control, actor) = (self.control.clone(), actor.clone());
        // On its own, so that what was written goes live even if the caller hangs up.
        let work = tokio::task::spawn_blocking(move || {
            Managed::edit(&control.loader, &control.last_good(), change)?;
            tracing::info!("{actor} {what}");
            tokio::runtime::Handle::current().block_on(control.reload());
            drop(turn);
            Ok(())
        });
        work.await.map_err(failed)?
    }
}

/// An entry with its secrets masked, and where it comes from.
pub fn remarked(entry: &Entry, place: &Place) -> Value {
    let mut shown = entry.masked();
    shown["managed"] = entry.managed.into();
    shown["source"] = place.to_string().into();
    shown
}

/// Turns a user's `password` into their `password_hash`.
pub async fn hash_password(user: &mut Value) -> Result<(), HttpError> {
    let password = match user.as_object_mut().and_then(|it| it.shift_remove("password")) {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::String(password)) => password,
        Some(_) => return Err(bad("`password` should be text")),
    };
    let hashing = tokio::task::spawn_blocking(move || crate::secret::hash_password(&password));
    user["password_hash"] = hashing.await.map_err(failed)?.map_err(bad)?.into();
    Ok(())
}

fn own_rights() -> config::Refusal {
    config::Refusal::Conflict(
        "you cannot take away your own admin rights; another admin can".into(),
    )
}

/// RFC 7396.
pub fn merged(stored: Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else { return patch };
    let mut fields = if let Value::Object(fields) = stored { fields } else { Default::default() };
    for (name, change) in changes {
        if change.is_null() {
            fields.shift_remove(&name);
        } else {
            let field = fields.entry(name).or_insert(Value::Null);
            *field = merged(field.take(), change);
        }
    }
    fields.into()
}
