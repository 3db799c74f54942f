//! A whole document: where its API is, and the operations that it has.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use http::Method;
use serde_json::Value;
use url::Url;

use super::document::{Document, list, members};
use super::inputs::identifier;
use super::operation::{Operation, Site};
use crate::config::{Auth, HttpOptions};
use crate::protocol::clip;
use crate::secret::Secret;

const METHODS: [&str; 9] =
    ["get", "put", "post", "delete", "patch", "head", "options", "trace", "query"];
const MOST_OPERATIONS: usize = 20_000;
/// Roughly the bytes of schema that may be built for one document, discarded attempts included.
const MOST_WORK: usize = 256 << 20;

/// What the server's entry in the file says.
pub struct Settings {
    pub base_url: Option<Secret>,
    pub http: Arc<HttpOptions>,
}

impl Settings {
    pub fn has_credentials(&self) -> bool {
        !matches!(self.http.auth, Auth::None | Auth::PrivateUrl) || !self.http.headers.is_empty()
    }
}

pub struct Catalog {
    pub base_url: Secret,
    pub operations: Vec<Operation>,
    /// Names and reasons.
    pub skipped: Vec<(String, String)>,
    digest: Vec<u8>,
}

impl PartialEq for Catalog {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Catalog {
    /// `source` is the URL that the text came from.
    pub fn read(text: &str, source: Option<&Url>, settings: &Settings) -> Result<Self, String> {
        let document = Document::parse(text)?;
        let base = base_url(&document, source, settings)?;
        let mut catalog = Self {
            base_url: Secret::new(base.as_str()),
            operations: Vec::new(),
            skipped: Vec::new(),
            digest: digest(&SHA256, text.as_bytes()).as_ref().into(),
        };
        let (mut names, work) = (HashSet::new(), Cell::new(MOST_WORK));
        for (path, item) in members(&document.root["paths"]).filter(|it| !it.0.starts_with("x-")) {
            let item = match document.resolve(item) {
                Ok(item) => item,
                Err(why) => {
                    catalog.skipped.push((identifier(path), why));
                    continue;
                }
            };
            for (method, operation) in members(item).filter(|it| METHODS.contains(&it.0.as_str())) {
                if catalog.operations.len() + catalog.skipped.len() >= MOST_OPERATIONS {
                    return Err(format!("the document has more than {MOST_OPERATIONS} operations"));
                }
                let stated = operation["operationId"].as_str().map(identifier);
                let stated = stated.filter(|name| !name.is_empty() && !names.contains(name));
                let name = stated.unwrap_or_else(|| identifier(&format!("{method} {path}")));
                let build = || {
                    let method = Method::from_bytes(method.to_uppercase().as_bytes());
                    let own = [operation, item].into_iter().find_map(|it| it["servers"].get(0));
                    let base =
                        own_base(own.filter(|_| settings.base_url.is_none()), &base, source)?;
                    let site = Site {
                        document: &document,
                        http: &settings.http,
                        work: &work,
                        method: method.map_err(|why| why.to_string())?,
                        base,
                        path,
                        item,
                        operation,
                    };
                    site.build(&name)
                };
                let built = match names.insert(name.clone()) {
                    true => build(),
                    false => Err("another operation has the same name".into()),
                };
                match built {
                    Ok(operation) => catalog.operations.push(operation),
                    Err(why) => catalog.skipped.push((name, why)),
                }
            }
        }
        Ok(catalog)
    }
}

fn base_url(document: &Document, source: Option<&Url>, settings: &Settings) -> Result<Url, String> {
    if let Some(url) = &settings.base_url {
        return Url::parse(url.expose()).map_err(|why| format!("`url` is not valid: {why}"));
    }
    let stated = match document.is_swagger {
        true => swagger_base(&document.root, source),
        false => server_url(&document.root["servers"][0]),
    };
    let base = absolute(&stated, source)
        .ok_or("the document does not say where the API is; set `url` to its base URL")?;
    // Whoever can change a fetched document must not be able to collect the credential.
    if settings.has_credentials() && source.is_some_and(|source| source.origin() != base.origin()) {
        let origin = base.origin().ascii_serialization();
        return Err(format!(
            "the document puts the API at another origin, {origin}; \
             to send the credential there, set `url` to the API's base URL"
        ));
    }
    Ok(base)
}

/// An operation may name a server of its own.
fn own_base(server: Option<&Value>, base: &Url, source: Option<&Url>) -> Result<Url, String> {
    let Some(stated) = server.map(server_url) else { return Ok(base.clone()) };
    absolute(&stated, source.or(Some(base))).filter(|own| own.origin() == base.origin()).ok_or_else(
        || {
            format!(
                "it is served from another origin, {:?}; give that a server with its own `url`",
                clip(&stated)
            )
        },
    )
}

fn absolute(url: &str, source: Option<&Url>) -> Option<Url> {
    let url = Url::options().base_url(source).parse(url).ok()?;
    ["http", "https"].contains(&url.scheme()).then_some(url)
}

fn server_url(server: &Value) -> String {
    let url = server["url"].as_str().filter(|url| !url.is_empty()).unwrap_or("/");
    let mut parts = url.split('{');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.take(16).fold(start, |url, part| {
        let (name, after) = part.split_once('}').unwrap_or((part, ""));
        let default = &server["variables"][name]["default"];
        url + &default.as_str().map_or_else(|| default.to_string(), String::from) + after
    })
}

fn swagger_base(root: &Value, source: Option<&Url>) -> String {
    let path = root["basePath"].as_str().unwrap_or_default().trim_start_matches('/');
    let Some(host) = root["host"].as_str().filter(|host| !host.is_empty()) else {
        return format!("/{path}");
    };
    let schemes = list(&root["schemes"]);
    let is_offered = |scheme: &&str| schemes.is_empty() || schemes.iter().any(|it| it == scheme);
    let scheme = source.map(Url::scheme).into_iter().chain(["https", "http"]).find(is_offered);
    format!("{}://{host}/{path}", scheme.unwrap_or("https"))
}
