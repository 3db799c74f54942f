//! One user's page: the clients that they have signed in with, their API keys and their password.
//!
//! Above those, an admin is shown the user's traffic and access. Anybody else can only open their
//! own page, on which they land, and gets `own_page` there.

use askama::Template;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::own_page::OwnSections;
use super::traffic::Traffic;
use super::user_access::UserAccess;
use crate::admin::approvals::UserMarks;
use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::format::Time;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::entry_path;
use crate::admin::console::render::render_with_alert;
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::console::stats::StatsQuery;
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
    name: &'a str,
    /// `None` for somebody who signs in through `oidc`, and whom no file lists.
    user: Option<&'a User>,
    path: String,
    is_own_page: bool,
    own_sections: Option<OwnSections<'a>>,
    traffic: Option<Traffic<'a>>,
    access: Option<UserAccess<'a>>,
    grants: GrantsSection<'a>,
    marks: MarksSection<'a>,
    keys: Vec<KeyRow>,
    sorter: Sorter<'a>,
    pager: Pager,
    flash: Flash,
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
    sorter: Sorter<'a>,
}

#[derive(Template)]
#[template(path = "parts/marks.html")]
struct MarksSection<'a> {
    layout: &'a Layout,
    /// Of the user's page.
    path: String,
    of_user: UserMarks,
    sorter: Sorter<'a>,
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
    fn sort_key(&self, column: &str) -> SortKey {
        match column {
            "used" => SortKey::time(self.last_used.map(|Time(time)| time)),
            "expires" => SortKey::Time(self.expires.map_or(Timestamp::MAX, |Time(time)| time)),
            _ => SortKey::text(&self.name),
        }
    }

    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|Time(expiry)| expiry <= Timestamp::now())
    }
}

pub async fn show(cx: &RequestContext<'_>, name: &str) -> HttpResult {
    let has_new_password = cx.query.get("set") == "password";
    render_page(cx, name, Flash { has_new_password, ..Flash::default() }).await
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
        Ok(new_key) => render_page(cx, user, Flash { new_key, ..Flash::default() }).await,
        Err(error) => render_alert(cx, user, Alert::new(&error)).await,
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
        return render_alert(cx, user, Alert::new(&error)).await;
    }
    let hash = match hash_password(cx.form.get("password").into()).await {
        Ok(hash) => hash,
        Err(error) => return render_alert(cx, user, Alert::new(&error)).await,
    };
    if let Err(error) = cx.admin.set_password_hash(&cx.actor, user, &hash).await {
        let entry = json!({"name": user, "password_hash": hash});
        return render_alert(cx, user, Alert::new(&error).with_yaml(Section::Users, entry)).await;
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

async fn render_alert(cx: &RequestContext<'_>, name: &str, alert: Alert) -> HttpResult {
    render_page(cx, name, Flash { alert: Some(alert), ..Flash::default() }).await
}

async fn render_page(cx: &RequestContext<'_>, name: &str, flash: Flash) -> HttpResult {
    cx.actor.require_admin_or_user(name)?;
    // Not `cx.table`, which lacks a key that this request has just issued.
    let desired = cx.admin.desired();
    let path = entry_path(Section::Users, name);
    let grants = GrantsSection::new(cx, name)?;
    let marks = MarksSection::new(cx, name)?;
    let has_signed_in = cx.actor.is_user(name) || !grants.grants.is_empty();
    let user = if has_signed_in { desired.user(name) } else { Some(find_user(&desired, name)?) };

    let mut keys = Vec::new();
    if let Some(user) = user {
        for key in &user.keys {
            let description = cx.admin.describe_key(user, key);
            let row = serde_json::from_value(description).map_err(internal_error)?;
            keys.push(KeyRow { name: key.name.clone(), ..row });
        }
    }
    let sorter = Sorter::new(&cx.query, "sort", KEYS.param);
    sorter.sort(&mut keys, KeyRow::sort_key);
    let pager = KEYS.apply(&cx.query, &mut keys);

    let (mut own_sections, mut traffic, mut access) = (None, None, None);
    if cx.actor.is_admin {
        let theirs = Traffic::fetch(cx, StatsQuery { user: name, ..Default::default() }).await;
        access = user.and_then(|user| UserAccess::new(cx, user, &theirs.stats));
        traffic = Some(theirs);
    } else {
        own_sections = Some(OwnSections::new(cx).await);
    }
    let page = UserPage {
        layout: &cx.layout,
        name,
        user,
        is_own_page: cx.actor.is_user(name),
        own_sections,
        traffic,
        access,
        grants,
        marks,
        path,
        keys,
        sorter,
        pager,
        flash,
    };
    render_with_alert(&page, page.flash.alert.as_ref())
}

impl<'a> GrantsSection<'a> {
    fn new(cx: &'a RequestContext, user: &str) -> HttpResult<Self> {
        let mut grants = cx.admin.list_grants(&cx.actor, user)?;
        let sorter = Sorter::new(&cx.query, "grants_by", "").or("-created");
        sorter.sort(&mut grants, |grant, column| match column {
            "client" => SortKey::text(&grant.client),
            "host" => SortKey::text(&grant.host),
            "used" => SortKey::Time(grant.last_used),
            "expires" => SortKey::Time(grant.expires),
            _ => SortKey::Time(grant.created),
        });
        Ok(Self {
            layout: &cx.layout,
            path: entry_path(Section::Users, user),
            is_on: cx.table.desired.settings.oauth_server.is_some(),
            grants,
            sorter,
        })
    }
}

impl<'a> MarksSection<'a> {
    fn new(cx: &'a RequestContext, user: &str) -> HttpResult<Self> {
        let mut of_user = cx.admin.list_marks(&cx.actor, user)?;
        let sorter = Sorter::new(&cx.query, "marks_by", "").or("-time");
        sorter.sort(&mut of_user.marks, |mark, column| match column {
            "label" => SortKey::text(&mark.label.to_string()),
            "source" => SortKey::text(&format!("{}/{}", mark.server, mark.name)),
            "key" => mark.key.as_deref().map_or(SortKey::Nothing, SortKey::text),
            _ => SortKey::Time(mark.time),
        });
        Ok(Self { layout: &cx.layout, path: entry_path(Section::Users, user), of_user, sorter })
    }
}
