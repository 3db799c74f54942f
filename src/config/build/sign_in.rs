//! Building `oauth_server` and `oidc`.

use std::time::Duration;

use url::Url;

use super::scope::Scope;
use super::url::parse_http_url;
use crate::config::context::{Load, expand_setting};
use crate::config::desired::{OAuthServer, Oidc, OidcClient, RedirectPattern};
use crate::config::diagnostics::{Fault, Warning};
use crate::config::format::{OAuthServerSwitch, OidcEntry, Template, TopFile, value_of};
use crate::config::yaml::Text;
use crate::util::is_loopback;

const DEFAULT_SIGN_IN_LIFETIME: Duration = Duration::from_hours(30 * 24);

pub fn oauth_server(
    load: &mut Load,
    top: &TopFile,
    public_url: Option<&Url>,
) -> Option<OAuthServer> {
    let entry = match top.oauth_server.as_ref()? {
        OAuthServerSwitch::Plain(false) => return None,
        OAuthServerSwitch::Plain(true) => None,
        OAuthServerSwitch::With(entry) => Some(entry),
    };
    if let Some(url) = public_url
        && url.scheme() == "http"
        && !is_loopback(url.host_str().unwrap_or_default())
    {
        let message = "most clients refuse to sign in over plain HTTP, where tokens can be read";
        let fault = Fault::warning(Warning::PlainHttp, top.node.span_of("public_url"), message);
        load.add(fault.help("serve HTTPS with `tls` or a proxy, and change `public_url`"));
    }
    let redirects = entry.and_then(|entry| entry.allowed_redirects.as_ref());
    let hosts = entry.iter().flat_map(|entry| entry.private_hosts.iter().flatten());
    let lifetime = entry.and_then(|entry| value_of(&entry.sign_in_lifetime));
    Some(OAuthServer {
        allowed_redirects: redirects
            .map(|all| all.iter().filter_map(|text| redirect_pattern(load, text)).collect()),
        private_hosts: hosts.filter_map(|value| private_host(load, value)).collect(),
        sign_in_lifetime: lifetime.unwrap_or(DEFAULT_SIGN_IN_LIFETIME),
    })
}

fn redirect_pattern(load: &mut Load, text: &Text) -> Option<RedirectPattern> {
    if text.contains("${") {
        return load.fail(text.span, "references are not expanded in `allowed_redirects`");
    }
    match RedirectPattern::parse(text.trim()) {
        Ok(pattern) => Some(pattern),
        Err(why) => load.fail(text.span, why),
    }
}

/// As an `https://` URL spells its host and port.
fn private_host(load: &mut Load, value: &Template) -> Option<String> {
    let host = expand_setting(load, value)?;
    match Url::parse(&format!("https://{}", host.trim())) {
        Ok(url) if !host.contains(['/', '*', '@', '?', '#']) => Some(url.authority().into()),
        _ => load.fail(value.span, "a host is `HOST` or `HOST:PORT`, with no scheme, path or `*`"),
    }
}

pub fn oidc(load: &mut Load, entry: &OidcEntry) -> Option<Oidc> {
    let issuer = expand_setting(load, &entry.issuer);
    if issuer.as_ref().is_some_and(|issuer| parse_http_url(issuer).is_none()) {
        load.error(entry.issuer.span, "`issuer` should be a URL that starts with https://");
    }
    let audience = entry.audience.as_ref().and_then(|value| expand_setting(load, value));
    if audience.as_ref().is_some_and(String::is_empty) {
        load.error(entry.node.span_of("audience"), "`audience` cannot be empty");
    }
    if !entry.node.has("audience") && !entry.node.has("client_id") {
        let fault = Fault::error(entry.issuer.span, "`oidc` needs `client_id` or `audience`");
        load.add(fault.help(
            "`client_id` lets people sign in through the provider, and `audience` accepts its tokens",
        ));
    }
    let mut scopes = Vec::new();
    for text in entry.scopes.iter().flatten() {
        if text.contains(|c| !matches!(c, ' '..='~') || matches!(c, '"' | '\\')) {
            load.error(text.span, "a scope is ASCII, with no quote or backslash");
        }
        scopes.extend(text.split_whitespace().map(String::from));
    }
    Some(Oidc {
        issuer: issuer?,
        audience,
        user_claim: entry.user_claim.as_deref().unwrap_or("sub").into(),
        roles_claim: entry.roles_claim.as_ref().map(ToString::to_string),
        scopes,
    })
}

/// A missing secret costs new sign-ins through the provider, and nothing else.
pub fn oidc_client(load: &mut Load, entry: &OidcEntry) -> Option<Result<OidcClient, String>> {
    let Some(written_id) = &entry.client_id else {
        let secret = entry.client_secret.as_ref()?;
        return load.fail(secret.span, "`client_secret` needs a `client_id`");
    };
    let mut scope = Scope::new(load);
    let id = scope.expand_public(written_id);
    if id.text.trim().is_empty() {
        scope.invalid(&id, written_id.span, "`client_id` is empty");
    }
    let secret = entry.client_secret.as_ref().map(|value| scope.expand(value).into_secret());
    if scope.is_per_user() {
        return load.fail(written_id.span, "`oidc` is for all users, so it cannot use `${user:…}`");
    }
    let is_complete = scope.check_complete(|| "signing in through `oidc`".into());
    Some(is_complete.map(|()| OidcClient { id: id.text.trim().into(), secret }))
}
