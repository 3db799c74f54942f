//! Beginning, finding and ending a session through its cookie.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use jiff::Timestamp;

use super::token::{SESSION_LIFETIME, Session};
use crate::admin::Admin;
use crate::config::{Oidc, Settings, User};
use crate::http::{Cookie, cookie_values};
use crate::table::Table;

const SESSION_COOKIE: &str = "remora_session";

impl Admin {
    /// The request's session, if it has one that is still valid.
    pub(in crate::admin) fn current_session(
        &self,
        table: &Table,
        headers: &HeaderMap,
    ) -> Option<Session> {
        let name = self.cookie_name(SESSION_COOKIE, &table.desired.settings);
        let session = Session::from_tokens(&self.gateway.signer, cookie_values(headers, &name))?;
        let is_valid = session.is_valid(&table.desired, Timestamp::now());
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
        let issued = account.issue_time(self.signed_out.issue_time(Timestamp::now()));
        self.give_session(&Session::new(user, issued), request_headers, response);
    }

    /// `unlisted_roles` are for somebody whom no file lists.
    pub(in crate::admin) fn begin_provider_session(
        &self,
        oidc: &Oidc,
        (user, unlisted_roles): (&str, Option<Vec<String>>),
        request_headers: &HeaderMap,
        response: &mut Response<Bytes>,
    ) {
        let issued = self
            .desired()
            .accounts
            .of(user)
            .issue_time(self.signed_out.issue_time(Timestamp::now()));
        let session = Session::through_provider(oidc, user, unlisted_roles, issued);
        self.give_session(&session, request_headers, response);
    }

    fn give_session(
        &self,
        session: &Session,
        request_headers: &HeaderMap,
        response: &mut Response<Bytes>,
    ) {
        self.signed_out.note_new(session);
        let token = session.to_token(&self.gateway.signer);
        self.set_session_cookie(&token, SESSION_LIFETIME, request_headers, response);
    }

    pub(in crate::admin) async fn end_session(
        &self,
        session: &Session,
        request_headers: &HeaderMap,
        response: &mut Response<Bytes>,
    ) {
        let _write_guard = self.write_lock.lock().await;
        self.signed_out.add(session, Timestamp::now()).await;
        self.signed_out.share().await;
        self.set_session_cookie("", Duration::ZERO, request_headers, response);
    }

    /// Browsers share cookies among a host's ports, so gateways on one host need different names.
    pub(super) fn cookie_name(&self, purpose: &str, settings: &Settings) -> String {
        if settings.public_url.is_some() {
            purpose.into()
        } else {
            format!("{purpose}_{}", self.listen_address.port())
        }
    }

    fn set_session_cookie(
        &self,
        value: &str,
        max_age: Duration,
        request_headers: &HeaderMap,
        response: &mut Response<Bytes>,
    ) {
        let settings = &self.desired().settings;
        let cookie =
            Cookie { name: &self.cookie_name(SESSION_COOKIE, settings), value, path: "/", max_age };
        cookie.set(settings, request_headers, response);
    }
}
