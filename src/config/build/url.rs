//! Checking URLs, and finding the secrets in them.

use url::Url;

use super::scope::Scope;
use crate::config::context::Expanded;
use crate::config::diagnostics::Span;
use crate::config::format::Template;
use crate::secret::{Secret, credentials_in};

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
    scope.hide(credentials_in("", text));
    let Some(url) = parse_http_url(text) else { return };
    // A user name without a password is usually a token.
    scope.add_secret(url.password().unwrap_or(url.username()));
    for (name, value) in url.query_pairs() {
        scope.add_named_value(&name, &value);
    }
}
