//! Building [`HttpOptions`] from `auth`, `headers` and `tls`, for backends and servers alike.

use std::sync::Arc;

use super::auth;
use super::header::{check_header_name, check_header_value};
use super::scope::Scope;
use super::url::add_url_secrets;
use crate::config::context::Expanded;
use crate::config::desired::{Auth, HttpOptions, Tls};
use crate::config::diagnostics::Fault;
use crate::config::format::{AuthEntry, ServerEntry, Template, TlsEntry, value_of};
use crate::config::yaml::Text;
use crate::secret::Secret;

/// The keys of a server or a backend that go into its [`HttpOptions`].
pub struct HttpKeys<'a> {
    /// The server or group of tools that owns the credentials, and an OAuth sign-in.
    pub owner: &'a str,
    /// Already expanded.
    pub url: Option<&'a str>,
    pub auth: Option<&'a AuthEntry>,
    pub headers: Vec<&'a (Text, Template)>,
    pub tls: Option<&'a TlsEntry>,
}

/// Must be the last step for a tool or server, so that the redactor has all its secrets.
pub fn options(scope: &mut Scope, keys: HttpKeys) -> Option<Arc<HttpOptions>> {
    let auth = match keys.auth {
        Some(entry) => auth::build(scope, entry, keys.owner),
        None => Some(Auth::None),
    };
    let headers = keys.headers.iter().map(|(name, value)| header(scope, name, value)).collect();
    let tls = keys.tls.map(|entry| tls(scope, entry)).unwrap_or_default();
    match keys.url {
        Some(url) if auth == Some(Auth::PrivateUrl) => scope.add_secret(url),
        Some(url) => add_url_secrets(scope, url),
        None => {}
    }
    let credentials = scope.credentials(keys.owner);
    Some(Arc::new(HttpOptions {
        auth: auth?,
        headers,
        tls,
        redactor: scope.redactor(),
        credentials,
    }))
}

/// [`options`] for a server.
pub fn server_options(
    scope: &mut Scope,
    entry: &ServerEntry,
    url: Option<&Secret>,
) -> Option<Arc<HttpOptions>> {
    for (_, value) in entry.headers.iter().flatten() {
        if value.starts_with("$.input.") {
            let fault = Fault::error(value.span, "a server's `headers` take no path");
            scope.load.add(fault.help("write the value itself, or map it in a tool under `tools`"));
        }
    }
    let keys = HttpKeys {
        owner: &entry.name,
        url: url.map(Secret::expose),
        auth: entry.auth.as_ref(),
        headers: entry.headers.iter().flatten().collect(),
        tls: entry.tls.as_ref(),
    };
    options(scope, keys)
}

fn header(scope: &mut Scope, name: &Text, written: &Template) -> (String, Secret) {
    check_header_name(scope.load, name);
    let value = scope.expand_personal(written);
    check_header_value(scope, &value, written.span);
    scope.add_named_value(name, &value.text);
    (name.to_string(), value.into_secret())
}

pub fn tls(scope: &mut Scope, entry: &TlsEntry) -> Tls {
    let ca = entry.ca_file.as_ref().map(|path| read_pem(scope, path, "CERTIFICATE"));
    let cert_and_key = match (&entry.cert_file, &entry.key_file) {
        (Some(cert_file), Some(key_file)) => {
            let cert = read_pem(scope, cert_file, "CERTIFICATE");
            let key = read_pem(scope, key_file, "PRIVATE KEY");
            Some((cert, Secret::new(key)))
        }
        (Some(_), None) => scope.load.missing_key(&entry.node, "key_file", "`cert_file`"),
        (None, Some(_)) => scope.load.missing_key(&entry.node, "cert_file", "`key_file`"),
        (None, None) => None,
    };
    Tls { ca, cert_and_key, insecure: value_of(&entry.insecure).unwrap_or(false) }
}

/// Reads a file that should have a PEM block whose label ends with `label`.
fn read_pem(scope: &mut Scope, path: &Template, label: &str) -> String {
    let pem = Expanded { text: scope.read_file(path), is_incomplete: false, is_external: true };
    // A file that could not be read is already among the missing values.
    if !scope.has_missing_values() && !pem.text.contains(&format!("{label}-----")) {
        let message = format!("`{path}` holds no {} in PEM form", label.to_lowercase());
        scope.invalid(&pem, path.span, &message);
    }
    pem.text
}
