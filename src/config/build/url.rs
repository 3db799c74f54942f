//! Checking URLs, and finding the secrets in them.

use percent_encoding::percent_decode_str;
use url::Url;

use super::scope::Scope;
use crate::config::context::Expanded;
use crate::config::diagnostics::Span;
use crate::config::format::Template;
use crate::secret::{Secret, is_credential_name};

pub fn parse_http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn check_url(scope: &mut Scope, url: &Expanded, span: Span, key: &str) {
    if parse_http_url(&url.text).is_none() {
        let message = format!("`{key}` should be a URL that starts with http:// or https://");
        scope.invalid(url, span, &message);
    }
}

/// Expands and checks a server's `url`.
pub fn expand_url(scope: &mut Scope, written: &Template) -> Secret {
    let url = scope.expand(written);
    check_url(scope, &url, written.span, "url");
    Secret::new(url.text.trim())
}

/// If `text` is a URL, has its password and its sensitive query values masked in output.
pub fn add_url_secrets(scope: &mut Scope, text: &str) {
    if !text.contains(['@', '?']) {
        return;
    }
    add_url_credentials(scope, text);
    let Some(url) = parse_http_url(text) else { return };
    // A user name without a password is usually a token.
    scope.add_secret(url.password().unwrap_or(url.username()));
    for (name, value) in url.query_pairs() {
        scope.add_named_value(&name, &value);
    }
}

/// Has the credentials in a URL of any scheme hidden, such as the password of a database's.
pub fn add_url_credentials(scope: &mut Scope, text: &str) {
    let after_flag = text.strip_prefix('-').and_then(|flag| Some(flag.split_once('=')?.1));
    let Ok(url) = Url::parse(after_flag.unwrap_or(text)) else { return };
    let decode = |part| percent_decode_str(part).decode_utf8_lossy();
    if let Some(password) = url.password() {
        scope.add_credential(password);
        scope.add_credential(&decode(password));
    }
    // A Basic header holds the base64 of the pair.
    if matches!(url.scheme(), "http" | "https") && !url.username().is_empty() {
        let password = url.password().unwrap_or_default();
        scope.add_credential(&format!("{}:{}", decode(url.username()), decode(password)));
    }
    for (name, value) in url.query_pairs() {
        if is_credential_name(&name) {
            scope.add_credential(&value);
        }
    }
}
