//! Which keys and values a fault may show.
//!
//! A faulty file may well have a secret in the wrong place, so a value is shown only under a key
//! that is known to hold none.

use saphyr_parser::Event;

use crate::secret::{MASK, is_sensitive_name, may_hold_secret};

/// Keys whose own value is never a secret.
const SAFE_KEYS: &str = "\
    address admin after allowed_hosts allowed_origins anonymous array_format audience \
    base_image body_format bool_format ca_file call cap_add cert_file cpus description display_name \
    dockerfile egress enabled expect expires expose extra_hosts forward_roots grant header helper_image hide \
    http_method http_path idle_timeout ignore_warnings image include insecure instructions isolation key_file \
    listen memory method model name network output package param per_user port prefix proto \
    protocol protocol_version pull query rate_limit read_only result_size roles sample_ratio \
    scopes select server service sse_port timeout transport trusted_proxies type \
    unknown_arguments user volumes wait with working_dir";
/// Keys under which nothing is a secret, however deep.
const SAFE_SUBTREES: &str = "allow annotations ask deny input labels limits log oauth_server";
/// Keys under which users choose the keys, so that a key says nothing about its value.
const FREE_FORM_SUBTREES: &str =
    "args body env fixed_args headers params request_mapping secrets variables";
const URL_KEYS: &str = "url base_url public_url issuer";

/// The lists and mappings that the parser is inside, from the outermost.
#[derive(Default)]
pub struct KeyPath(Vec<Step>);

/// What comes next in a list or a mapping.
enum Step {
    Item,
    Key,
    ValueOf(String),
}

impl KeyPath {
    pub fn depth(&self) -> usize {
        self.0.len()
    }

    /// Moves past `event`.
    pub fn follow(&mut self, event: &Event) {
        match event {
            Event::Scalar(text, ..) => self.finish_node(text),
            Event::Alias(_) => self.finish_node(""),
            Event::MappingStart(..) => self.0.push(Step::Key),
            Event::SequenceStart(..) => self.0.push(Step::Item),
            Event::MappingEnd | Event::SequenceEnd => {
                self.0.pop();
                self.finish_node("");
            }
            _ => {}
        }
    }

    /// In a mapping, keys and values alternate.
    fn finish_node(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(step @ Step::Key) => *step = Step::ValueOf(text.into()),
            Some(step @ Step::ValueOf(_)) => *step = Step::Key,
            Some(Step::Item) | None => {}
        }
    }

    /// Whether the next scalar, which is `text`, is known not to be a secret.
    pub fn may_show(&self, text: &str) -> bool {
        if matches!(self.0.last(), Some(Step::Key)) {
            return is_key_like(text);
        }
        if is_pem(text) {
            return false;
        }
        let key = self.keys().next_back().unwrap_or_default();
        let is_variable_name =
            key == "token_env" && text.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        let is_relative_path = matches!(key, "spec" | "context") && text.starts_with('.');
        if is_reference(text) || is_variable_name || is_relative_path {
            return true;
        }
        if key == "$cel" {
            return !self.keys().any(is_sensitive_name) && !may_hold_secret(text);
        }
        // The outermost subtree decides.
        for outer in self.keys() {
            if is_listed(outer, SAFE_SUBTREES) {
                return true;
            }
            if is_listed(outer, FREE_FORM_SUBTREES) {
                return false;
            }
        }
        is_listed(key, SAFE_KEYS)
    }

    /// Whether the next scalar is a URL of ordinary words. A token would be long or have digits.
    pub fn is_plain_url(&self, text: &str) -> bool {
        let is_url = matches!(self.0.last(), Some(Step::ValueOf(key)) if is_listed(key, URL_KEYS));
        if !is_url || text.contains(['@', '?', '$', ' ']) {
            return false;
        }
        let (host, path) = match text.split_once("://") {
            Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", text),
        };
        let is_number = |part: &str| part.parse::<u16>().is_ok();
        let is_word = |part: &str| {
            part.len() <= 2 || part.len() <= 12 && part.chars().all(|c| c.is_ascii_lowercase())
        };
        host.split(':').skip(1).all(is_number)
            && host.split(['.', ':', '-', '{', '}']).all(|part| is_word(part) || is_number(part))
            && path.split(['/', '.', '{', '}']).all(is_word)
    }

    fn keys(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter_map(|step| match step {
            Step::ValueOf(key) => Some(key.as_str()),
            Step::Item | Step::Key => None,
        })
    }
}

fn is_listed(key: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == key)
}

/// Whether `text` is what a certificate's or a key's file holds, as it is or in base64.
pub fn is_pem(text: &str) -> bool {
    text.contains("-----BEGIN") || text.starts_with("LS0tLS1CRUdJT")
}

/// A key can hold a secret too: without its space, `{token:abc}` is one key.
pub fn is_key_like(text: &str) -> bool {
    text.len() <= 64 && text.chars().all(|c| c.is_alphanumeric() || "_-.$<".contains(c))
}

/// A key in backticks for a message, masked if it could hold a secret.
pub fn quote_key(key: &str) -> String {
    format!("`{}`", if is_key_like(key) { key } else { MASK })
}

/// Whether `text` is a `$.` path, or one whole `${…}` with no default.
fn is_reference(text: &str) -> bool {
    let inner = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    text.starts_with("$.")
        || inner.is_some_and(|inner| !inner.contains('}') && !inner.contains(":-"))
}
