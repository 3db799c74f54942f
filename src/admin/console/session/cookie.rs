//! Beginning, finding and ending a session through its cookie.

use std::time::Duration;

use bytes::Bytes;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, Response};
use jiff::Timestamp;

use super::token::{SESSION_LIFETIME, Session};
use crate::admin::Admin;
use crate::config::{Settings, User};
use crate::http::may_be_https;
use crate::table::Table;

impl Admin {
    /// The request's session, if it has one that is still valid.
    pub(in crate::admin) fn current_session(
        &self,
        table: &Table,
        headers: &HeaderMap,
    ) -> Option<Session> {
        let name = self.cookie_name(&table.desired.settings);
        let session = Session::from_tokens(&self.gateway.signer, cookie_values(headers, &name))?;
        let is_valid = session.is_valid(&table.desired.users, Timestamp::now())
            && session.is_of_current_account(&table.desired.accounts);
        if is_valid && !self.signed_out.contains(&session) { Some(session) } else { None }
    }

    /// `user` is `None` for the operator.
    pub(in crate::admin) fn begin_session(
        &self,
        user: Option<&User>,
        request_headers: &HeaderMap,
        response: &mut Response<Bytes>,
    ) {
        let account = user.map(|user| self.desired().accounts.of(&user.name)).unwrap_or_default();
        let issued = account.issue_time(Timestamp::now());
        let session = Session::new(user, issued);
        self.signed_out.note_new(&session);
        let token = session.to_token(&self.gateway.signer);
        self.set_cookie(&token, SESSION_LIFETIME, request_headers, response);
    }

    pub(in crate::admin) async fn end_session(
        &self,
        session: &Session,
        request_headers: &HeaderMap,
        response: &mut Response<Bytes>,
    ) {
        let _write_guard = self.write_lock.lock().await;
        self.signed_out.add(session, Timestamp::now()).await;
        self.set_cookie("", Duration::ZERO, request_headers, response);
    }

    /// Browsers share cookies among a host's ports, so gateways on one host need different names.
    fn cookie_name(&self, settings: &Settings) -> String {
        if settings.public_url.is_some() {
            "remora_session".into()
        } else {
            format!("remora_session_{}", self.listen_address.port())
        }
    }

    fn set_cookie(
        &self,
        value: &str,
        max_age: Duration,
        request_headers: &HeaderMap,
        response: &mut Response<Bytes>,
    ) {
        let settings = &self.desired().settings;
        let name = self.cookie_name(settings);
        let max_age = max_age.as_secs();
        let secure = if may_be_https(settings, request_headers) { "; Secure" } else { "" };
        let cookie =
            format!("{name}={value}; Path=/; Max-Age={max_age}; HttpOnly; SameSite=Lax{secure}");
        if let Ok(cookie) = cookie.parse() {
            response.headers_mut().insert(SET_COOKIE, cookie);
        }
    }
}

/// The value of every cookie called `name`. They are bytes, since other cookies may not be UTF-8.
fn cookie_values<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    headers
        .get_all(COOKIE)
        .iter()
        .flat_map(|header| header.as_bytes().split(|byte| *byte == b';'))
        .filter_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}
