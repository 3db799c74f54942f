//! What every page has: its frame, its headers and its assets.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use askama::Template;
use bytes::Bytes;
use http::header::{self, CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::text::Prose;
use crate::admin::Actor;
use crate::admin::request::{failed, not_found};
use crate::config::{Extracted, Section};
use crate::http::{HttpError, public_prefix};
use crate::table::Table;

pub type Page = Result<Response<Bytes>, HttpError>;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; \
    frame-ancestors 'none'";

const ASSETS: [(&str, &str, &str); 4] = [
    ("base.css", "text/css; charset=utf-8", include_str!("assets/base.css")),
    ("parts.css", "text/css; charset=utf-8", include_str!("assets/parts.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// In the assets' URLs, so that browsers can keep them for good.
static EDITION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ASSETS.hash(&mut hasher);
    hasher.finish()
});

pub struct Frame {
    /// What every link starts with.
    pub root: String,
    /// The entry of the menu that the page lies under.
    pub area: &'static str,
    pub is_page: bool,
    pub is_read_only: bool,
    pub edition: u64,
    /// `None` for the operator.
    pub user: Option<String>,
    pub is_admin: bool,
    /// Empty while nobody is signed in.
    pub csrf: String,
}

/// Why something was not done, and the YAML that would do it in a file.
#[derive(Template)]
#[template(path = "parts/setback.html")]
pub struct Setback {
    pub status: StatusCode,
    message: Prose,
    yaml: Option<String>,
    variables: Vec<String>,
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage<'a> {
    frame: &'a Frame,
    title: &'static str,
    message: Prose,
}

impl Frame {
    pub fn new(table: &Table, path: &[&str]) -> Self {
        let area = match path {
            [] | ["servers" | "logout", ..] | ["new", "servers"] => "dashboard",
            ["users" | "roles", ..] | ["new", ..] => "users",
            ["catalog", ..] => "catalog",
            ["access", ..] => "access",
            ["log", ..] => "log",
            ["analytics", ..] => "analytics",
            ["connect", ..] => "connect",
            _ => "",
        };
        let settings = &table.desired.settings;
        Self {
            root: public_prefix(settings).into(),
            area,
            is_page: !area.is_empty(),
            is_read_only: settings.admin_read_only,
            edition: *EDITION,
            user: None,
            is_admin: false,
            csrf: String::new(),
        }
    }

    pub fn signed_in(self, actor: &Actor, csrf: String) -> Self {
        Self { user: actor.user.as_deref().map(Into::into), is_admin: actor.is_admin, csrf, ..self }
    }

    pub fn can_write(&self) -> bool {
        self.is_admin && !self.is_read_only
    }

    /// Each entry's area, path and label.
    pub fn menu(&self) -> Vec<(&'static str, String, &'static str)> {
        let entry = |area, label| (area, format!("/{area}"), label);
        let mut menu = vec![("dashboard", "/".into(), "Dashboard"), entry("catalog", "Catalog")];
        match self.user.as_deref().filter(|_| !self.is_admin) {
            Some(user) => menu.push(("users", path_of(Section::Users, user), "My keys")),
            None => menu.extend([entry("users", "Users"), entry("access", "Access")]),
        }
        menu.extend([
            entry("log", "Requests"),
            entry("analytics", "Analytics"),
            entry("connect", "Connect"),
        ]);
        menu
    }

    /// To a path of the console. Whatever could lead elsewhere leads to the dashboard.
    pub fn redirect(&self, path: &str) -> Response<Bytes> {
        let is_ours = path.starts_with('/')
            && !path.starts_with("//")
            && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        let location = format!("{}{}", self.root, if is_ours { path } else { "/" });
        let mut response = Response::default();
        *response.status_mut() = StatusCode::SEE_OTHER;
        response.headers_mut().extend(location.parse().ok().map(|it| (LOCATION, it)));
        response
    }

    pub fn refusal(&self, refusal: &HttpError) -> Response<Bytes> {
        let title = refusal.status.canonical_reason().unwrap_or_default();
        let page = RefusalPage { frame: self, title, message: Prose::sentence(&refusal.message) };
        html_as(refusal.status, &page).unwrap_or_else(|_| refusal.to_response())
    }
}

impl Setback {
    pub fn new(refusal: &HttpError) -> Self {
        let message = Prose::sentence(&refusal.message);
        Self { status: refusal.status, message, yaml: None, variables: Vec::new() }
    }

    pub fn offering(self, section: Section, mut entry: Value) -> Self {
        let mut secrets = Extracted::default();
        secrets.take_from(&mut entry);
        let variables = secrets.0.into_iter().map(|(variable, _)| variable).collect();
        Self { yaml: Some(as_yaml(section, &entry)), variables, ..self }
    }
}

pub fn as_yaml(section: Section, entry: &Value) -> String {
    serde_yaml::to_string(&json!({section.key(): [entry]})).unwrap_or_default()
}

pub fn path_of(section: Section, name: &str) -> String {
    format!("/{}/{}", section.key(), encoded(name))
}

pub fn encoded(segment: &str) -> String {
    let Ok(encoded) = askama::filters::urlencode_strict(segment);
    encoded.0.to_string()
}

pub fn html(page: &impl Template) -> Page {
    html_as(StatusCode::OK, page)
}

pub fn status_of(setback: Option<&Setback>) -> StatusCode {
    setback.map_or(StatusCode::OK, |setback| setback.status)
}

pub fn html_as(status: StatusCode, page: &impl Template) -> Page {
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/html; charset=utf-8")
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::REFERRER_POLICY, "same-origin");
    response.body(page.render().map_err(failed)?.into()).map_err(failed)
}

pub fn asset(name: &str) -> Page {
    let found = ASSETS.iter().find(|asset| asset.0 == name);
    let (_, kind, text) = found.ok_or_else(|| not_found("such asset"))?;
    let response = Response::builder()
        .header(CONTENT_TYPE, HeaderValue::from_static(kind))
        .header(CACHE_CONTROL, "public, max-age=31536000, immutable");
    response.body(Bytes::from_static(text.as_bytes())).map_err(failed)
}
