//! The page that lists the users, the roles and the suspended accounts.

use std::collections::HashMap;

use askama::Template;

use crate::admin::console::context::RequestContext;
use crate::admin::console::figures::Figures;
use crate::admin::console::format::Time;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::entry_path;
use crate::admin::console::render::render;
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::console::stats::{Aggregate, Stats, StatsQuery};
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
    user_sorter: Sorter<'a>,
    user_pager: Pager,
    roles: Vec<RoleRow<'a>>,
    role_sorter: Sorter<'a>,
    role_pager: Pager,
    suspended: Vec<SuspendedAccount<'a>>,
    suspended_sorter: Sorter<'a>,
    suspended_pager: Pager,
}

struct UserRow<'a> {
    user: &'a User,
    /// The last use of any of their keys.
    last_used: Option<Time>,
    /// Of the last day.
    traffic: Figures,
}

struct RoleRow<'a> {
    role: &'a Role,
    user_count: usize,
}

pub async fn show(cx: &RequestContext<'_>) -> HttpResult {
    cx.actor.require_admin()?;
    let desired = &cx.table.desired;
    let filter = cx.query.word_filter("q");

    let mut users: Vec<_> = desired.users.iter().collect();
    users.retain(|user| filter.matches(&format!("{} {}", user.name, user.roles.join(" "))));
    let last_day = StatsQuery { since: "24h", by: "user", ..Default::default() };
    let stats = Stats::fetch(cx, last_day).await.unwrap_or_default();
    let by_user: HashMap<_, _> = stats.groups.iter().map(|it| (it.user.as_deref(), it)).collect();
    let no_requests = Aggregate::default();
    let counts_of = |user: &User| *by_user.get(&Some(&*user.name)).unwrap_or(&&no_requests);
    let last_used =
        |user: &User| user.keys.iter().filter_map(|key| cx.admin.key_last_used(user, key)).max();
    let user_sorter = Sorter::new(&cx.query, "sort", USERS.param).or("name");
    user_sorter.sort(&mut users, |user, column| match column {
        "name" => SortKey::text(&user.name),
        "roles" => SortKey::text(&user.roles.join(" ")),
        "keys" => SortKey::count(user.keys.len()),
        "used" => SortKey::time(last_used(user)),
        _ => counts_of(user).sort_key(column),
    });
    let user_pager = USERS.apply(&cx.query, &mut users);
    let users = users.into_iter().map(|user| UserRow {
        user,
        last_used: last_used(user).map(Time),
        traffic: stats.figures_of(counts_of(user)),
    });

    let mut roles = role_rows(desired, &filter);
    let role_sorter = Sorter::new(&cx.query, "roles_by", ROLES.param);
    role_sorter.sort(&mut roles, |row, column| match column {
        "users" => SortKey::count(row.user_count),
        _ => SortKey::text(&row.role.name),
    });
    let role_pager = ROLES.apply(&cx.query, &mut roles);

    let mut suspended = desired.accounts.suspended();
    suspended.retain(|account| filter.matches(account.user));
    let suspended_sorter = Sorter::new(&cx.query, "suspended_by", SUSPENDED.param);
    suspended_sorter.sort(&mut suspended, |account, column| match column {
        "name" => SortKey::text(account.user),
        "expires" => SortKey::Time(account.expires),
        _ => SortKey::Time(account.suspended),
    });
    let suspended_pager = SUSPENDED.apply(&cx.query, &mut suspended);

    render(&UsersPage {
        layout: &cx.layout,
        query: &cx.query,
        users: users.collect(),
        user_sorter,
        user_pager,
        roles,
        role_sorter,
        role_pager,
        suspended,
        suspended_sorter,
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
