//! Users and roles, and one user's keys and password.

use std::collections::HashMap;

use askama::Template;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Visit;
use super::page::{Frame, Page, Setback, html, html_as, path_of, status_of};
use super::query::{Pager, Query};
use super::text::Time;
use crate::admin::entries::hash_password;
use crate::admin::request::{bad, failed, not_found};
use crate::config::{Role, Section, User};
use crate::http::HttpError;
use crate::secret::Secret;

#[derive(Template)]
#[template(path = "users.html")]
struct Users<'a> {
    frame: &'a Frame,
    query: &'a Query,
    /// Each with the last use of any of their keys.
    users: Vec<(&'a User, Option<Time>)>,
    user_pager: Pager,
    /// Each with how many have it.
    roles: Vec<(&'a Role, usize)>,
    role_pager: Pager,
}

#[derive(Template)]
#[template(path = "user.html")]
struct UserPage<'a> {
    frame: &'a Frame,
    user: &'a User,
    path: String,
    is_own: bool,
    keys: Vec<Key>,
    pager: Pager,
    news: News,
}

/// As the API lists it.
#[derive(Deserialize)]
struct Key {
    #[serde(skip)]
    name: String,
    scopes: Vec<String>,
    expires: Option<Time>,
    last_used: Option<Time>,
    managed: bool,
    source: String,
    allow: Option<Value>,
    deny: Option<Value>,
}

/// What came of the last thing that was done on a user's page.
#[derive(Default)]
pub struct News {
    key: Option<Secret>,
    has_new_password: bool,
    setback: Option<Setback>,
}

impl News {
    pub fn from_query(query: &Query) -> Self {
        Self { has_new_password: query.get("set") == "password", ..Self::default() }
    }

    fn of(setback: Setback) -> Self {
        Self { setback: Some(setback), ..Self::default() }
    }
}

impl Key {
    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expiry| expiry.0 <= Timestamp::now())
    }
}

impl Visit<'_> {
    pub(super) fn users(&self) -> Page {
        self.actor.require_admin()?;
        let (desired, matches) = (&self.table.desired, self.query.filter("q"));
        let is_wanted = |user: &&User| matches(&format!("{} {}", user.name, user.roles.join(" ")));
        let mut users: Vec<_> = desired.users.iter().filter(is_wanted).collect();
        users.sort_by_key(|user| &user.name);
        let user_pager = self.query.page("page", &mut users, 50, "users");
        let last_use = |user: &User| {
            let telemetry = &self.admin.gateway.telemetry;
            user.keys.iter().filter_map(|key| telemetry.key_last_used(&user.name, &key.name)).max()
        };
        let mut holders = HashMap::<_, usize>::new();
        let held = desired.users.iter().flat_map(|user| &user.roles);
        held.for_each(|role| *holders.entry(role).or_default() += 1);
        let roles = desired.roles.iter().filter(|role| matches(&role.name));
        let mut roles = roles.map(|it| (it, holders.get(&it.name).copied().unwrap_or(0))).collect();
        html(&Users {
            frame: &self.frame,
            query: &self.query,
            users: users.into_iter().map(|user| (user, last_use(user).map(Time))).collect(),
            user_pager,
            role_pager: self.query.page("roles", &mut roles, 25, "roles"),
            roles,
        })
    }

    pub(super) fn user(&self, name: &str, news: News) -> Page {
        self.actor.require_admin_or(name)?;
        let desired = self.admin.desired();
        let user = desired.users.iter().find(|user| user.name == name);
        let user = user.ok_or_else(|| not_found(Section::Users.label(name)))?;
        let keys = user.keys.iter().zip(self.admin.describe_keys(user)).map(|(key, shown)| {
            Ok(Key { name: key.name.clone(), ..serde_json::from_value(shown).map_err(failed)? })
        });
        let mut keys = keys.collect::<Result<_, HttpError>>()?;
        let pager = self.query.page("page", &mut keys, 50, "keys");
        let (path, is_own) = (path_of(Section::Users, name), self.actor.is(name));
        let page = UserPage { frame: &self.frame, user, path, is_own, keys, pager, news };
        html_as(status_of(page.news.setback.as_ref()), &page)
    }

    pub(super) async fn issue_key(&self, user: &str) -> Page {
        let mut settings = Map::new();
        settings.insert("name".into(), self.form.get("name").trim().into());
        if !self.form.get("expires").is_empty() {
            settings.insert("expires".into(), self.form.get("expires").into());
        }
        if !self.form.get("scopes").is_empty() {
            settings.insert("scopes".into(), self.form.get("scopes").split(' ').collect());
        }
        let news = match self.admin.issue_key(&self.actor, user, settings).await {
            Ok(key) => News { key, ..News::default() },
            Err(refusal) => News::of(Setback::new(&refusal)),
        };
        self.user(user, news)
    }

    pub(super) async fn revoke_key(&self, user: &str, key: &str) -> Page {
        self.admin.revoke_key(&self.actor, user, key).await?;
        Ok(self.frame.redirect(self.form.get_or("back", &path_of(Section::Users, user))))
    }

    pub(super) async fn set_password(&self, user: &str) -> Page {
        self.actor.require_admin_or(user)?;
        let again = |setback| self.user(user, News::of(setback));
        if self.actor.is(user) {
            let current = self.form.get("current");
            let checked = self.admin.passwords.check(&self.table, self.client.ip(), user, current);
            match checked.await.map_err(HttpError::from) {
                Ok(_) => {}
                Err(refusal) if refusal.retry_after.is_some() => {
                    return again(Setback::new(&refusal));
                }
                Err(_) => return again(Setback::new(&bad("The current password is wrong"))),
            }
        }
        let mut entry = json!({"name": user, "password": self.form.get("password")});
        if let Err(refusal) = hash_password(&mut entry).await {
            return again(Setback::new(&refusal));
        }
        match self.admin.set_password_hash(&self.actor, user, entry["password_hash"].clone()).await
        {
            Ok(()) => Ok(self.carry_on(user, &(path_of(Section::Users, user) + "?set=password"))),
            Err(refusal) => again(Setback::new(&refusal).offering(Section::Users, entry)),
        }
    }
}
