//! Reading and setting the gateway's own cookies.

use std::time::Duration;

use bytes::Bytes;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, Response};

use super::public_url::may_be_https;
use crate::config::Settings;

/// No script can read it, and another site's page gets it sent only by following a link.
pub struct Cookie<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub path: &'a str,
    /// Zero removes it.
    pub max_age: Duration,
}

impl Cookie<'_> {
    pub fn set(&self, settings: &Settings, request: &HeaderMap, response: &mut Response<Bytes>) {
        let Self { name, value, path, max_age } = self;
        let max_age = max_age.as_secs();
        let secure = if may_be_https(settings, request) { "; Secure" } else { "" };
        let cookie = format!(
            "{name}={value}; Path={path}; Max-Age={max_age}; HttpOnly; SameSite=Lax{secure}"
        );
        if let Ok(cookie) = cookie.parse() {
            response.headers_mut().append(SET_COOKIE, cookie);
        }
    }
}

/// The value of every cookie called `name`. They are bytes, since other cookies may not be UTF-8.
pub fn cookie_values<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    headers
        .get_all(COOKIE)
        .iter()
        .flat_map(|header| header.as_bytes().split(|byte| *byte == b';'))
        .filter_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}
