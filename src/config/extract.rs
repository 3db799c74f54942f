//! Moving the secrets out of an entry and leaving references, so that it can be committed.

use serde_json::Value;

use super::entry::text_of;
use crate::secret::MASK;
use crate::secret::{is_sensitive_name, secret_arguments};

/// The variables that the references name, each with the secret that it stands for.
#[derive(Default)]
pub struct Extracted(pub Vec<(String, String)>);

impl Extracted {
    pub fn take_from(&mut self, entry: &mut Value) {
        let owner = entry["name"].as_str().unwrap_or_default().to_owned();
        let is_private = entry["auth"]["type"] == "private_url";
        for place in ["/auth/token", "/auth/client_secret"] {
            if let Some(value) = entry.pointer_mut(place) {
                self.replace(value, &owner, &place["/auth/".len()..]);
            }
        }
        for place in ["/url", "/spec", "/build/context"] {
            let is_secret = |url: &&mut Value| is_private || holds_credential(&text_of(url));
            if let Some(url) = entry.pointer_mut(place).filter(is_secret) {
                self.replace(url, &owner, "url");
            }
        }
        for place in ["/env", "/headers", "/build/args", "/secrets"] {
            let fields = entry.pointer_mut(place).and_then(Value::as_object_mut);
            for (name, value) in fields.into_iter().flatten() {
                if place == "/secrets" || is_secret(name, &text_of(value)) {
                    self.replace(value, if place == "/env" { "" } else { &owner }, name);
                }
            }
        }
        if let Some(Value::Array(command)) = entry.get_mut("command") {
            self.take_from_command(command, &owner);
        }
    }

    fn take_from_command(&mut self, command: &mut [Value], owner: &str) {
        let words: Vec<String> = command.iter().map(text_of).collect();
        let flagged: Vec<_> = secret_arguments(&words).map(|(index, _)| index).collect();
        for (index, word) in words.iter().enumerate() {
            // `--token=X`, Docker's `NAME=X`, or a header's `Name: X`.
            let is_name =
                |name: &str| name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
            let named = word.split_once(['=', ':']);
            let named = named.filter(|(name, rest)| is_name(name) && !rest.starts_with("//"));
            let (name, value) = match named {
                Some((name, value)) if is_secret(name, value) => (name, value.trim_start()),
                _ if flagged.contains(&index) && is_secret(&words[index - 1], word) => {
                    (&*words[index - 1], &**word)
                }
                _ if is_secret("", word) => {
                    (if word.contains("://") { "url" } else { "token" }, &**word)
                }
                _ => continue,
            };
            let reference = self.reference(value, owner, name);
            command[index] = format!("{}{reference}", &word[..word.len() - value.len()]).into();
        }
    }

    fn replace(&mut self, value: &mut Value, owner: &str, name: &str) {
        *value = self.reference(&text_of(value), owner, name).into();
    }

    fn reference(&mut self, text: &str, owner: &str, name: &str) -> String {
        if text.is_empty() || text.contains(MASK) || text.contains("${") {
            return text.into();
        }
        let scheme = ["Bearer ", "Basic ", "Token "].into_iter().find(|it| text.starts_with(it));
        let (scheme, secret) = text.split_at(scheme.map_or(0, str::len));
        let name = if name.eq_ignore_ascii_case("authorization") { "token" } else { name };
        let stem = variable_name(&format!("{owner}_{name}"));
        let mut variable = stem.clone();
        for number in 2.. {
            match self.0.iter().find(|(taken, _)| *taken == variable) {
                Some((_, other)) if other != secret => variable = format!("{stem}_{number}"),
                Some(_) => break,
                None => {
                    self.0.push((variable.clone(), secret.into()));
                    break;
                }
            }
        }
        format!("{scheme}${{{variable}}}")
    }
}

pub fn variable_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_").to_ascii_uppercase();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("_{name}") }
}

fn is_secret(name: &str, value: &str) -> bool {
    let is_plain = ["true", "false", "0", "1"].contains(&value)
        || ["/", "./", "~/"].iter().any(|start| value.starts_with(start)) && !is_random(value);
    let is_url = value.contains("://");
    is_sensitive_name(name) && !is_plain
        || is_url && holds_credential(value)
        || !is_url && is_random(value)
        // JSON with a credential inside.
        || value.starts_with('{') && is_sensitive_name(value)
}

fn holds_credential(text: &str) -> bool {
    let Ok(url) = url::Url::parse(text) else { return text.contains('@') };
    url.password().is_some()
        || url.scheme().starts_with("http") && !url.username().is_empty()
        || url.query_pairs().any(|(name, value)| is_sensitive_name(&name) || is_random(&value))
        || url.path().split('/').any(is_random)
}

/// Whether it has a long run in which letters and digits are mixed, as in a token.
fn is_random(text: &str) -> bool {
    let is_mixed = |run: &str| {
        let changes =
            run.as_bytes().windows(2).filter(|it| it[0].is_ascii_digit() != it[1].is_ascii_digit());
        run.len() >= 20 && changes.count() >= 3
    };
    !text.contains("sha256:")
        && text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).any(is_mixed)
}
