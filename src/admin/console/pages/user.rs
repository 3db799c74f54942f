//! One user's page: the clients that they have signed in with, their API keys and their password.

use askama::Template;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::admin::approvals::UserMarks;
use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::format::Time;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::entry_path;
use crate::admin::console::render::{render, render_with_alert};
use crate::admin::describe::find_user;
use crate::admin::error::{HttpResult, bad_request, internal_error};
use crate::admin::grants::GrantDescription;
use crate::admin::passwords::hash_password;
use crate::config::{Section, User};
use crate::identity::AuthError;
use crate::secret::Secret;

const KEYS: Pagination = Pagination { param: "page", page_size: 50, noun: "keys" };

#[derive(Template)]
#[template(path = "user.html")]
struct UserPage<'a> {
    layout: &'a Layout,
    user: &'a User,
    path: String,
    is_own_page: bool,
    grants: GrantsSection<'a>,
    marks: MarksSection<'a>,
    keys: Vec<KeyRow>,
    pager: Pager,
    flash: Flash,
}

/// For somebody who signs in through `oidc`, and whom no file lists.
#[derive(Template)]
#[template(path = "unlisted_user.html")]
struct UnlistedUserPage<'a> {
    layout: &'a Layout,
    name: &'a str,
    grants: GrantsSection<'a>,
    marks: MarksSection<'a>,
}

#[derive(Template)]
#[template(path = "parts/grants.html")]
struct GrantsSection<'a> {
    layout: &'a Layout,
    /// Of the user's page.
    path: String,
    /// Whether `oauth_server` is.
    is_on: bool,
    grants: Vec<GrantDescription>,
}

#[derive(Template)]
#[template(path = "parts/marks.html")]
struct MarksSection<'a> {
    layout: &'a Layout,
    /// Of the user's page.
    path: String,
    of_user: UserMarks,
}

/// The outcome of the form that was just submitted, shown at the top of the page.
#[derive(Default)]
struct Flash {
    new_key: Option<Secret>,
    has_new_password: bool,
    alert: Option<Alert>,
}

/// A key as the API describes it.
#[derive(Deserialize)]
struct KeyRow {
    /// Taken from the key itself, since the description has the name as the file wrote it.
    #[serde(skip)]
    name: String,
    scopes: Vec<String>,
    expires: Option<Time>,
    last_used: Option<Time>,
    managed: bool,
    source: String,
    allow: Option<Value>,
    deny: Option<Value>,
    ask: Option<Value>,
}

impl KeyRow {
    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|Time(expiry)| expiry <= Timestamp::now())
    }
}

pub fn show(cx: &RequestContext, name: &str) -> HttpResult {
    let has_new_password = cx.query.get("set") == "password";
    render_page(cx, name, Flash { has_new_password, ..Flash::default() })
}

pub async fn issue_key(cx: &RequestContext<'_>, user: &str) -> HttpResult {
    let mut settings = Map::new();
    settings.insert("name".into(), cx.form.get("name").trim().into());
    if let Some(expires) = cx.form.get_non_empty("expires") {
        settings.insert("expires".into(), expires.into());
    }
    if let Some(scopes) = cx.form.get_non_empty("scopes") {
        settings.insert("scopes".into(), scopes.split(' ').collect());
    }
    match cx.admin.issue_key(&cx.actor, user, settings).await {
        Ok(new_key) => render_page(cx, user, Flash { new_key, ..Flash::default() }),
        Err(error) => render_alert(cx, user, Alert::new(&error)),
    }
}

pub async fn revoke_key(cx: &RequestContext<'_>, user: &str, key: &str) -> HttpResult {
    cx.admin.revoke_key(&cx.actor, user, key).await?;
    Ok(cx.redirect_back(&entry_path(Section::Users, user)))
}

pub async fn end_grant(cx: &RequestContext<'_>, user: &str, id: &str) -> HttpResult {
    cx.admin.end_grant(&cx.actor, user, id).await?;
    Ok(cx.redirect_back(&entry_path(Section::Users, user)))
}

pub async fn clear_marks(cx: &RequestContext<'_>, user: &str) -> HttpResult {
    cx.admin.clear_marks(&cx.actor, user).await?;
    Ok(cx.redirect_back(&entry_path(Section::Users, user)))
}

pub async fn set_password(cx: &RequestContext<'_>, user: &str) -> HttpResult {
    cx.actor.require_admin_or_user(user)?;
    if cx.actor.is_user(user)
        && let Err(error) = check_current_password(cx, user).await
    {
        return render_alert(cx, user, Alert::new(&error));
    }
    let hash = match hash_password(cx.form.get("password").into()).await {
        Ok(hash) => hash,
        Err(error) => return render_alert(cx, user, Alert::new(&error)),
    };
    if let Err(error) = cx.admin.set_password_hash(&cx.actor, user, &hash).await {
        let entry = json!({"name": user, "password_hash": hash});
        return render_alert(cx, user, Alert::new(&error).with_yaml(Section::Users, entry));
    }
    let path = format!("{}?set=password", entry_path(Section::Users, user));
    Ok(cx.redirect_after_password_change(user, &path))
}

async fn check_current_password(cx: &RequestContext<'_>, user: &str) -> HttpResult<()> {
    let password = cx.form.get("current");
    match cx.admin.passwords.check(&cx.table, cx.client.ip(), user, password).await {
        Ok(_) => Ok(()),
        Err(throttled @ AuthError::Throttled { .. }) => Err(throttled.into()),
        Err(_) => Err(bad_request("The current password is wrong")),
    }
}

fn render_alert(cx: &RequestContext, name: &str, alert: Alert) -> HttpResult {
    render_page(cx, name, Flash { alert: Some(alert), ..Flash::default() })
}

fn render_page(cx: &RequestContext, name: &str, flash: Flash) -> HttpResult {
    cx.actor.require_admin_or_user(name)?;
    // Not `cx.table`, which lacks a key that this request has just issued.
    let desired = cx.admin.desired();
    let grants = GrantsSection {
        layout: &cx.layout,
        path: entry_path(Section::Users, name),
        is_on: desired.settings.oauth_server.is_some(),
        grants: cx.admin.list_grants(&cx.actor, name)?,
    };
    let of_user = cx.admin.list_marks(&cx.actor, name)?;
    let marks =
        MarksSection { layout: &cx.layout, path: entry_path(Section::Users, name), of_user };
    let has_signed_in = cx.actor.is_user(name) || !grants.grants.is_empty();
    if desired.user(name).is_none() && has_signed_in && flash.alert.is_none() {
        return render(&UnlistedUserPage { layout: &cx.layout, name, grants, marks });
    }
    let user = find_user(&desired, name)?;
    let mut keys = Vec::new();
    for key in &user.keys {
        let description = cx.admin.describe_key(user, key);
        let row = serde_json::from_value(description).map_err(internal_error)?;
        keys.push(KeyRow { name: key.name.clone(), ..row });
    }
    let pager = KEYS.apply(&cx.query, &mut keys);
    let page = UserPage {
        layout: &cx.layout,
        user,
        path: entry_path(Section::Users, name),
        is_own_page: cx.actor.is_user(name),
        grants,
        marks,
        keys,
        pager,
        flash,
    };
    render_with_alert(&page, page.flash.alert.as_ref())
}
