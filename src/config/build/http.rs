//! URLs, credentials, headers and TLS, as backends and servers both take them.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use url::Url;

use super::scope::Scope;
use crate::config::fault::{Fault, Span};
use crate::config::format::{
    AUTH_KEYS, AuthEntry, AuthType, Grant, Template, Text, TlsEntry, advice, value_of,
};
use crate::config::loader::Load;
use crate::config::reference::Expanded;
use crate::config::yaml::Node;
use crate::config::{Auth, HttpOptions, OAuth, Tls};
use crate::secret::Secret;
use crate::secret::is_sensitive_name;

/// Remora works these out for each request.
const OWN_HEADERS: [&str; 3] = ["content-length", "transfer-encoding", "connection"];

pub struct Request<'a> {
    /// What an OAuth sign-in is kept under.
    pub owner: &'a str,
    pub url: Option<&'a str>,
    pub auth: Option<&'a AuthEntry>,
    pub headers: Vec<&'a (Text, Template)>,
    pub tls: Option<&'a TlsEntry>,
}

/// Comes last for a tool or server, so that the redactor knows all its secrets.
pub fn options(scope: &mut Scope, request: Request) -> Option<Arc<HttpOptions>> {
    let auth = request.auth.map_or(Some(Auth::None), |entry| auth(scope, entry, request.owner));
    let headers = request.headers.iter().map(|(name, value)| header(scope, name, value)).collect();
    let tls = request.tls.map(|entry| tls(scope, entry)).unwrap_or_default();
    if let Some(url) = request.url {
        conceal_url(scope, url, auth == Some(Auth::PrivateUrl));
    }
    Some(Arc::new(HttpOptions { auth: auth?, headers, tls, redactor: scope.redactor() }))
}

pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn check_url(scope: &mut Scope, url: &Expanded, span: Span, key: &str) {
    if web_url(&url.text).is_none() {
        let message = format!("`{key}` should be a URL that starts with http:// or https://");
        scope.require(false, url, span, &message);
    }
}

pub fn url(scope: &mut Scope, value: &Template, key: &str) -> Secret {
    let url = scope.expand(value);
    check_url(scope, &url, value.span, key);
    Secret::new(url.text.trim())
}

pub fn conceal_url(scope: &mut Scope, text: &str, is_private: bool) {
    if is_private {
        scope.conceal(text);
    } else if let Some(url) = Some(text).filter(|text| text.contains(['@', '?'])).and_then(web_url)
    {
        scope.conceal(url.password().unwrap_or(url.username()));
        for (_, value) in url.query_pairs().filter(|(name, _)| is_sensitive_name(name)) {
            scope.conceal(&value);
        }
    }
}

/// Reports the keys that the section has, but that mean nothing for this kind of it.
pub fn check_applies(
    load: &mut Load,
    node: &Node,
    known: impl Iterator<Item = &'static str> + Clone,
    applicable: &[&[&str]],
    what: &str,
) {
    for entry in node.entries() {
        let key = &*entry.key;
        if !applicable.iter().any(|keys| keys.contains(&key))
            && known.clone().any(|each| each == key)
        {
            let fault = Fault::error(entry.span, format!("`{key}` does not apply to {what}"));
            load.add(fault.maybe_help(advice(key, applicable.iter().copied().flatten().copied())));
        }
    }
}

pub fn check_header_name(load: &mut Load, name: &Text) {
    match HeaderName::from_bytes(name.as_bytes()) {
        Ok(parsed) if OWN_HEADERS.contains(&parsed.as_str()) => {
            load.error(name.span, format!("Remora sets the header `{parsed}` itself"));
        }
        Ok(_) => {}
        Err(_) => load
            .error(name.span, "a header's name is letters, digits and `-`, with no space or colon"),
    }
}

fn header(scope: &mut Scope, name: &Text, value: &Template) -> (String, Secret) {
    check_header_name(scope.load, name);
    let expanded = scope.expand_personal(value);
    check_header_value(scope, &expanded, value.span);
    if is_sensitive_name(name) {
        scope.conceal(&expanded.text);
    }
    (name.to_string(), expanded.secret())
}

fn check_header_value(scope: &mut Scope, value: &Expanded, span: Span) {
    let is_valid = HeaderValue::from_bytes(value.text.as_bytes()).is_ok();
    scope.require(
        is_valid,
        value,
        span,
        "a header cannot hold a line break or a control character",
    );
}

fn auth(scope: &mut Scope, entry: &AuthEntry, owner: &str) -> Option<Auth> {
    let (name, keys) = AUTH_KEYS[entry.r#type.0 as usize];
    check_applies(scope.load, &entry.node, AuthEntry::keys(), keys, &format!("`type: {name}`"));
    Some(match entry.r#type.0 {
        AuthType::None => Auth::None,
        AuthType::PrivateUrl => Auth::PrivateUrl,
        AuthType::Bearer => Auth::Bearer(token(scope, entry, true)?),
        AuthType::ApiKey => match (&entry.header, &entry.param) {
            (Some(_), Some(param)) => {
                return scope.load.fail(param.span, "give either `header` or `param`");
            }
            (None, Some(param)) => {
                Auth::Param { name: param.to_string(), token: token(scope, entry, false)? }
            }
            (header, None) => {
                header.iter().for_each(|name| check_header_name(scope.load, name));
                let name = header.as_deref().unwrap_or("X-API-Key").into();
                Auth::Header { name, token: token(scope, entry, true)? }
            }
        },
        AuthType::Basic => basic(scope, entry)?,
        AuthType::Oauth => Auth::OAuth(oauth(scope, entry, owner)),
    })
}

fn token(scope: &mut Scope, entry: &AuthEntry, in_header: bool) -> Option<Secret> {
    let template = match (&entry.token, &entry.token_env) {
        (Some(token), None) => token.clone(),
        (None, Some(name)) if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
            Text { text: format!("${{{name}}}").into(), span: name.span }
        }
        (None, Some(name)) => {
            let fault = Fault::error(name.span, "`token_env` is the bare name of a variable");
            scope.load.add(fault.help("use `token` for a value or a `${…}` reference"));
            return None;
        }
        (Some(_), Some(name)) => {
            return scope.load.fail(name.span, "give either `token` or `token_env`");
        }
        (None, None) if entry.node.has("token_env") => return None,
        (None, None) => return scope.load.missing(&entry.node, "token", "`auth`"),
    };
    let mut token = scope.expand_personal(&template);
    if token.text.is_empty() {
        token.referenced |= template.contains("${");
        scope.require(false, &token, template.span, "the token is empty");
    }
    if in_header {
        check_header_value(scope, &token, template.span);
    }
    scope.conceal(&token.text);
    Some(token.secret())
}

fn basic(scope: &mut Scope, entry: &AuthEntry) -> Option<Auth> {
    let password = token(scope, entry, false)?;
    let username = match (&entry.username, &entry.token_env) {
        (Some(username), _) => scope.expand_personal(username).text,
        (None, Some(variable)) => {
            let message = format!("with no `username`, the user name sent is `{variable}`");
            scope.load.add(Fault::warning(variable.span, message).help("add `username`"));
            variable.to_string()
        }
        (None, None) => return scope.load.missing(&entry.node, "username", "`type: basic`"),
    };
    scope.conceal(&format!("{username}:{}", password.expose()));
    Some(Auth::Basic { username, password })
}

fn oauth(scope: &mut Scope, entry: &AuthEntry, owner: &str) -> OAuth {
    let client_credentials = value_of(&entry.grant) == Some(Grant::ClientCredentials);
    let per_user = value_of(&entry.per_user) == Some(true);
    if client_credentials {
        for key in ["client_id", "client_secret"].into_iter().filter(|key| !entry.node.has(key)) {
            scope.load.missing::<()>(&entry.node, key, "`grant: client_credentials`");
        }
    } else if entry.client_secret.is_some() && entry.client_id.is_none() {
        scope.load.missing::<()>(&entry.node, "client_id", "`client_secret`");
    }
    let mut endpoint = |value: &Option<Template>, key| {
        let value = value.as_ref()?;
        let url = scope.shown(value);
        check_url(scope, &url, value.span, key);
        Some(url.text)
    };
    let (auth_url, token_url) =
        (endpoint(&entry.auth_url, "auth_url"), endpoint(&entry.token_url, "token_url"));
    let client_id = entry.client_id.as_ref().map(|id| scope.expand_personal(id).text);
    let client_secret =
        entry.client_secret.as_ref().map(|secret| scope.expand_personal(secret).secret());
    client_secret.iter().for_each(|secret| scope.conceal(secret.expose()));
    OAuth {
        server: owner.into(),
        // Tokens that one user's own client obtained are that user's alone.
        user: (per_user || scope.is_personal()).then(|| scope.sign_in_per_user()).flatten(),
        client_credentials,
        auth_url,
        token_url,
        client_id,
        client_secret,
        scopes: entry
            .scopes
            .iter()
            .flatten()
            .flat_map(|text| text.split_whitespace())
            .map(String::from)
            .collect(),
    }
}

fn tls(scope: &mut Scope, entry: &TlsEntry) -> Tls {
    let ca = entry.ca_file.as_ref().map(|path| pem(scope, path, "CERTIFICATE"));
    let cert_and_key = match (&entry.cert_file, &entry.key_file) {
        (Some(cert), Some(key)) => {
            Some((pem(scope, cert, "CERTIFICATE"), Secret::new(pem(scope, key, "PRIVATE KEY"))))
        }
        (Some(_), None) => scope.load.missing(&entry.node, "key_file", "`cert_file`"),
        (None, Some(_)) => scope.load.missing(&entry.node, "cert_file", "`key_file`"),
        (None, None) => None,
    };
    Tls { ca, cert_and_key, insecure: value_of(&entry.insecure).unwrap_or(false) }
}

fn pem(scope: &mut Scope, path: &Template, label: &str) -> String {
    let contents = Expanded { text: scope.file(path), incomplete: false, referenced: true };
    let holds = scope.is_short() || contents.text.contains(&format!("{label}-----"));
    let message = format!("`{path}` holds no {} in PEM form", label.to_lowercase());
    scope.require(holds, &contents, path.span, &message);
    contents.text
}
