//! Signing in, by password or by the link in the terminal, and out.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use askama::Template;
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{Method, Response, StatusCode};
use hyper::body::Incoming;

use super::Visit;
use super::page::{Frame, Page, Setback, html_as, status_of};
use super::query::Query;
use crate::admin::Admin;
use crate::admin::request::read_body;
use crate::http::{HttpError, base_url};
use crate::secret::{hash_key, new_key};
use crate::table::Table;

const LINK_LIFE: Duration = Duration::from_secs(3600);
/// This is the one body that is read before the caller is known.
const MAX_FORM: usize = 8 << 10;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    frame: &'a Frame,
    given: &'a Query,
    has_admin: bool,
    has_passwords: bool,
    setback: Option<Setback>,
}

/// Sends a stranger to sign in, and from there on to where they were going.
pub fn ask_for_it(frame: &Frame, head: &Parts, path: &[&str]) -> Response<Bytes> {
    let asked = head.uri.path_and_query().map_or("", |it| it.as_str());
    let next = asked.strip_prefix(&frame.root).unwrap_or(asked);
    match head.method == Method::GET && !path.is_empty() {
        true => frame.redirect(&format!("/login{}", Query::default().with("next", next))),
        false => frame.redirect("/login"),
    }
}

impl Admin {
    /// Prints a link that signs in once, if there is no admin and no such link is still good.
    pub fn offer_sign_in_link(&self) {
        let (desired, mut link) = (self.desired(), self.sessions.link.lock());
        let is_out = link.as_ref().is_some_and(|(_, since)| since.elapsed() < LINK_LIFE);
        if is_out || desired.users.iter().any(|user| user.admin) {
            return;
        }
        let random = new_key();
        let token = hash_key(random.expose());
        *link = Some((hash_key(&token), Instant::now()));
        let base = base_url(&desired.settings, self.address);
        let line = format!("no admin yet; open the console once with {base}/login?token={token}");
        // Without it nobody gets in, so it is shown at any log level.
        if tracing::enabled!(tracing::Level::INFO) {
            tracing::info!("{line}");
        } else {
            tracing::error!("{line}");
        }
    }

    fn redeem(&self, token: &str) -> bool {
        let is_it = |(digest, since): &mut (String, Instant)| {
            *digest == hash_key(token) && since.elapsed() < LINK_LIFE
        };
        self.sessions.link.lock().take_if(is_it).is_some()
    }

    pub(super) async fn sign_in(
        &self,
        table: &Table,
        frame: &Frame,
        (head, body): (&Parts, Incoming),
        client: SocketAddr,
    ) -> Page {
        let users = &table.desired.users;
        let has_admin = users.iter().any(|user| user.admin);
        let given = match head.method {
            Method::POST => Query::parse(&read_body(body, MAX_FORM).await?),
            _ => Query::parse(head.uri.query().unwrap_or_default().as_bytes()),
        };
        let attempt = match (&head.method, given.get("token")) {
            (&Method::POST, _) => {
                let (name, password) = (given.get("username").trim(), given.get("password"));
                let checking = self.passwords.check(table, client.ip(), name, password);
                Some(checking.await.map(Some).map_err(HttpError::from))
            }
            (&Method::HEAD, _) | (_, "") => None,
            (_, token) if !has_admin && self.redeem(token) => Some(Ok(None)),
            _ => Some(Err(HttpError::new(
                StatusCode::UNAUTHORIZED,
                "This link is used up or has expired",
            ))),
        };
        let refusal = match attempt {
            Some(Ok(user)) => {
                let onward = frame.redirect(given.get("next"));
                return Ok(self.begin_session(user, &head.headers, onward));
            }
            attempt => attempt.and_then(Result::err),
        };
        self.offer_sign_in_link();
        let has_passwords = users.iter().any(|user| user.password_hash.is_some());
        let setback = refusal.as_ref().map(Setback::new);
        let page = SignIn { frame, given: &given, has_admin, has_passwords, setback };
        let mut response = html_as(status_of(page.setback.as_ref()), &page)?;
        let wait = refusal.and_then(|refusal| refusal.retry_after);
        response.headers_mut().extend(wait.map(|wait| (RETRY_AFTER, (wait.as_secs() + 1).into())));
        Ok(response)
    }
}

impl Visit<'_> {
    pub(super) async fn sign_out(&self) -> Page {
        let onward = self.frame.redirect("/login");
        Ok(self.admin.end_session(&self.session, &self.head.headers, onward).await)
    }

    /// After `name` got a password. That ends their own session, or as the first admin's ends the
    /// operator's, so whoever set it goes on as them.
    pub(super) fn carry_on(&self, name: &str, path: &str) -> Response<Bytes> {
        let (desired, onward) = (self.admin.desired(), self.frame.redirect(path));
        let user = desired.users.iter().find(|it| it.name == name && it.password_hash.is_some());
        match user.filter(|user| self.actor.is(name) || self.actor.user.is_none() && user.admin) {
            Some(user) => self.admin.begin_session(Some(user), &self.head.headers, onward),
            None => onward,
        }
    }
}
