//! The web console: pages that work as plain HTML, and a script that keeps them fresh.

mod access;
mod analytics;
mod catalog;
mod chart;
mod connect;
mod dashboard;
mod editor;
mod fields;
mod form;
mod log;
mod oauth;
mod page;
mod people;
mod query;
mod server;
mod session;
mod sign_in;
mod text;
mod trial;

use std::net::SocketAddr;
use std::sync::Arc;

use http::request::Parts;
use http::{Method, StatusCode};
use hyper::body::Incoming;

pub use session::Sessions;

use super::request::{MAX_BODY, not_found, read_body};
use super::{Actor, Admin};
use crate::config::Section;
use crate::http::HttpError;
use crate::table::{Credential, Principal, Table};
use page::{Frame, Page};
use query::Query;
use session::Session;

/// One request of somebody who is signed in.
struct Visit<'a> {
    admin: &'a Admin,
    head: &'a Parts,
    client: SocketAddr,
    table: Arc<Table>,
    session: Session,
    actor: Actor,
    principal: Arc<Principal>,
    frame: Frame,
    query: Query,
    form: Query,
}

impl Admin {
    pub(super) async fn console(
        &self,
        (head, body): (&Parts, Incoming),
        client: SocketAddr,
        path: &[&str],
    ) -> Page {
        let table = self.control.current.load();
        let frame = Frame::new(&table, path);
        let is_post = head.method == Method::POST;
        // A browser says this itself, and a page cannot make it lie.
        let site = head.headers.get("sec-fetch-site");
        if is_post && site.is_some_and(|site| site != "same-origin" && site != "none") {
            return Ok(frame.refusal(&forged()));
        }
        match (head.method.as_str(), path) {
            ("GET" | "HEAD", ["assets", name]) => return page::asset(name),
            ("GET" | "HEAD" | "POST", ["login"]) => {
                return self.sign_in(&table, &frame, (head, body), client).await;
            }
            ("GET" | "HEAD" | "POST", _) if frame.is_page => {}
            // MCP clients look for well-known paths, and must get JSON.
            _ => return Err(not_found("such route")),
        }
        let session = self.session(&table, &head.headers);
        let known = session.and_then(|it| Some((table.resolve(&it.credential()).ok()?, it)));
        let Some((principal, session)) = known else {
            return Ok(sign_in::ask_for_it(&frame, head, path));
        };
        let is_admin = principal.admin || matches!(session.credential(), Credential::Operator);
        let actor = Actor { user: principal.user.clone(), is_admin };
        let frame = frame.signed_in(&actor, self.form_token(&session));
        let query = Query::parse(head.uri.query().unwrap_or_default().as_bytes());
        let form = if is_post { read_body(body, MAX_BODY).await? } else { Default::default() };
        let form = Query::parse(&form);
        if is_post && !self.is_form_token(&session, form.get("csrf")) {
            return Ok(frame.refusal(&forged()));
        }
        let visit = Visit {
            admin: self,
            head,
            client,
            table,
            session,
            actor,
            principal,
            frame,
            query,
            form,
        };
        let page = if is_post { visit.post(path).await } else { visit.get(path).await };
        Ok(page.unwrap_or_else(|refusal| visit.frame.refusal(&refusal)))
    }
}

impl Visit<'_> {
    async fn get(&self, path: &[&str]) -> Page {
        match *path {
            [] | ["servers"] => self.dashboard().await,
            ["servers", name] => self.server(name).await,
            ["servers", name, "try"] => self.trial(name, false).await,
            ["servers", name, "login", id] => self.oauth_progress(name, id, None),
            ["catalog"] => self.catalog(),
            ["users" | "roles"] => self.users(),
            ["users", name] | ["users", name, "keys" | "password"] => {
                self.user(name, people::News::from_query(&self.query))
            }
            ["access"] => self.grid(None),
            ["log"] => self.log().await,
            ["analytics"] => self.analytics().await,
            ["connect"] => self.connect(),
            ["new", section] => self.editor(section_of(section)?, None),
            [section, name, "edit"] => self.editor(section_of(section)?, Some(name)),
            _ => Err(not_found("such page")),
        }
    }

    async fn post(&self, path: &[&str]) -> Page {
        match *path {
            ["logout"] => self.sign_out().await,
            ["servers", name, verb @ ("start" | "stop")] => {
                self.admin.set_stopped(&self.actor, name, verb == "stop").await?;
                Ok(self.frame.redirect(self.form.get("back")))
            }
            ["servers", name, "try"] => self.trial(name, true).await,
            ["servers", name, "login"] => self.oauth_start(name).await,
            ["servers", name, "login", id] => self.oauth_paste(name, id).await,
            ["users", name, "keys"] => self.issue_key(name).await,
            ["users", name, "keys", key, "delete"] => self.revoke_key(name, key).await,
            ["users", name, "password"] => self.set_password(name).await,
            ["access"] => self.switch().await,
            ["new", section] => self.submit(section_of(section)?, None).await,
            [section, name, "edit"] => self.submit(section_of(section)?, Some(name)).await,
            [section, name, "delete"] => self.delete(section_of(section)?, name).await,
            _ => Err(not_found("such page")),
        }
    }
}

fn section_of(key: &str) -> Result<Section, HttpError> {
    Section::named(key).ok_or_else(|| not_found("such page"))
}

fn forged() -> HttpError {
    let message = "This form did not come from your current session; reload the page and try again";
    HttpError::new(StatusCode::FORBIDDEN, message)
}
