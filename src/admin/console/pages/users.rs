//! The page that lists the users, the roles and the suspended accounts.

use std::collections::HashMap;

use askama::Template;

use crate::admin::Admin;
use crate::admin::console::context::RequestContext;
use crate::admin::console::format::Time;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::entry_path;
use crate::admin::console::render::render;
use crate::admin::error::HttpResult;
use crate::config::{Desired, Role, Section, SuspendedAccount, User};
use crate::http::{Params, WordFilter};

const USERS: Pagination = Pagination { param: "page", page_size: 50, noun: "users" };
const ROLES: Pagination = Pagination { param: "roles", page_size: 25, noun: "roles" };
const SUSPENDED: Pagination = Pagination { param: "suspended", page_size: 25, noun: "accounts" };

#[derive(Template)]
#[template(path = "users.html")]
struct UsersPage<'a> {
    layout: &'a Layout,
    query: &'a Params,
    users: Vec<UserRow<'a>>,
    user_pager: Pager,
    roles: Vec<RoleRow<'a>>,
    role_pager: Pager,
    suspended: Vec<SuspendedAccount<'a>>,
    suspended_pager: Pager,
}

struct UserRow<'a> {
    user: &'a User,
    /// The last use of any of their keys.
    last_used: Option<Time>,
}

struct RoleRow<'a> {
    role: &'a Role,
    user_count: usize,
}

pub fn show(cx: &RequestContext) -> HttpResult {
    cx.actor.require_admin()?;
    let desired = &cx.table.desired;
    let filter = cx.query.word_filter("q");

    let mut users: Vec<_> = desired.users.iter().collect();
    users.retain(|user| filter.matches(&format!("{} {}", user.name, user.roles.join(" "))));
    users.sort_by_key(|user| &user.name);
    let user_pager = USERS.apply(&cx.query, &mut users);

    let mut roles = role_rows(desired, &filter);
    let role_pager = ROLES.apply(&cx.query, &mut roles);

    let mut suspended = desired.accounts.suspended();
    suspended.retain(|account| filter.matches(account.user));
    let suspended_pager = SUSPENDED.apply(&cx.query, &mut suspended);

    render(&UsersPage {
        layout: &cx.layout,
        query: &cx.query,
        users: users.into_iter().map(|user| user_row(user, cx.admin)).collect(),
        user_pager,
        roles,
        role_pager,
        suspended,
        suspended_pager,
    })
}

pub async fn restore(cx: &RequestContext<'_>, user: &str, number: &str) -> HttpResult {
    cx.admin.restore_account(&cx.actor, user, number).await?;
    Ok(cx.layout.redirect(&entry_path(Section::Users, user)))
}

pub async fn erase(cx: &RequestContext<'_>, user: &str, number: &str) -> HttpResult {
    cx.admin.erase_account(&cx.actor, user, number).await?;
    Ok(cx.layout.redirect("/users"))
}

fn user_row<'a>(user: &'a User, admin: &Admin) -> UserRow<'a> {
    let uses = user.keys.iter().filter_map(|key| admin.key_last_used(user, key));
    UserRow { user, last_used: uses.max().map(Time) }
}

fn role_rows<'a>(desired: &'a Desired, filter: &WordFilter) -> Vec<RoleRow<'a>> {
    let mut user_counts = HashMap::new();
    for role in desired.users.iter().flat_map(|user| &user.roles) {
        *user_counts.entry(role).or_insert(0) += 1;
    }
    desired
        .roles
        .iter()
        .filter(|role| filter.matches(&role.name))
        .map(|role| RoleRow { role, user_count: user_counts.get(&role.name).copied().unwrap_or(0) })
        .collect()
}
