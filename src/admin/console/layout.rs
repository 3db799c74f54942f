//! What `base.html` puts around every page: the menu, who is signed in, and the prefix of links.

use bytes::Bytes;
use http::Response;

use super::assets::ASSETS_VERSION;
use crate::admin::actor::Actor;
use crate::config::Settings;
use crate::http::{public_prefix, see_other};

pub struct Layout {
    /// The path that every link starts with. Empty unless a proxy publishes the gateway under one.
    pub prefix: String,
    current_item: Option<MenuItem>,
    pub assets_version: u64,
    pub is_read_only: bool,
    /// `None` for the operator, and while nobody is signed in.
    pub user: Option<String>,
    pub is_admin: bool,
    /// Empty while nobody is signed in.
    pub csrf_token: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MenuItem {
    Dashboard,
    Catalog,
    Users,
    Access,
    Approvals,
    Log,
    Analytics,
    Connect,
}

pub struct MenuLink {
    pub path: String,
    pub label: &'static str,
    pub is_current: bool,
}

impl Layout {
    /// For somebody who is not signed in.
    pub fn new(settings: &Settings, current_item: Option<MenuItem>) -> Self {
        Self {
            prefix: public_prefix(settings).into(),
            current_item,
            assets_version: *ASSETS_VERSION,
            is_read_only: settings.admin_read_only,
            user: None,
            is_admin: false,
            csrf_token: String::new(),
        }
    }

    pub fn signed_in(self, actor: &Actor, csrf_token: String) -> Self {
        let user = actor.user.as_deref().map(String::from);
        // The only page of a user that they can open is their own.
        let current_item = match self.current_item {
            Some(MenuItem::Users) if !actor.is_admin => Some(MenuItem::Dashboard),
            item => item,
        };
        Self { user, is_admin: actor.is_admin, csrf_token, current_item, ..self }
    }

    pub fn is_signed_in(&self) -> bool {
        !self.csrf_token.is_empty()
    }

    pub fn can_write(&self) -> bool {
        self.is_admin && !self.is_read_only
    }

    pub fn menu(&self) -> Vec<MenuLink> {
        let link = |item, path: &str, label| MenuLink {
            path: path.into(),
            label,
            is_current: self.current_item == Some(item),
        };
        let home = if self.is_admin { "Dashboard" } else { "My page" };
        let mut menu = vec![
            link(MenuItem::Dashboard, "/", home),
            link(MenuItem::Catalog, "/catalog", "Catalog"),
        ];
        if self.is_admin {
            menu.push(link(MenuItem::Users, "/users", "Users"));
            menu.push(link(MenuItem::Access, "/access", "Access"));
        }
        menu.push(link(MenuItem::Approvals, "/approvals", "Approvals"));
        menu.push(link(MenuItem::Log, "/log", "Requests"));
        menu.push(link(MenuItem::Analytics, "/analytics", "Analytics"));
        menu.push(link(MenuItem::Connect, "/connect", "Connect"));
        menu
    }

    /// Redirects to a path of the console. The path may come from the request, so one that could
    /// lead to another site is replaced by the dashboard's.
    pub fn redirect(&self, path: &str) -> Response<Bytes> {
        let path = if is_local_path(path) { path } else { "/" };
        see_other(&format!("{}{path}", self.prefix))
    }
}

/// Browsers read `//` as the start of a host, take `\` for `/`, and drop tabs and newlines.
fn is_local_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}
