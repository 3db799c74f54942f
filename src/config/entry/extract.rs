//! Replacing the secrets in an entry with `${NAME}` references, so that it can be committed.

use serde_json::Value;

use super::mask::{secret_indexes, text_of};
use crate::secret::{MASK, is_sensitive_name};

/// The variables that the new references name, each with the secret that it must be set to.
#[derive(Default)]
pub struct ExtractedSecrets(pub Vec<(String, String)>);

impl ExtractedSecrets {
    /// Moves the secrets out of `entry`. A variable is named after the entry and the field.
    pub fn take_from(&mut self, entry: &mut Value) {
        let owner = entry["name"].as_str().unwrap_or_default().to_owned();
        let has_private_url = entry["auth"]["type"] == "private_url";
        for key in ["token", "client_secret"] {
            if let Some(value) = entry.pointer_mut(&format!("/auth/{key}")) {
                self.replace(value, &owner, key);
            }
        }
        for pointer in ["/url", "/spec", "/build/context"] {
            if let Some(url) = entry.pointer_mut(pointer)
                && (has_private_url || url_has_credential(&text_of(url)))
            {
                self.replace(url, &owner, "url");
            }
        }
        for pointer in ["/env", "/headers", "/build/args", "/secrets"] {
            let Some(Value::Object(fields)) = entry.pointer_mut(pointer) else { continue };
            // An environment variable keeps its own name.
            let owner = if pointer == "/env" { "" } else { &owner };
            for (name, value) in fields {
                if pointer == "/secrets" || looks_secret(name, &text_of(value)) {
                    self.replace(value, owner, name);
                }
            }
        }
        if let Some(Value::Array(command)) = entry.get_mut("command") {
            self.take_from_command(command, &owner);
        }
    }

    fn take_from_command(&mut self, command: &mut [Value], owner: &str) {
        let words: Vec<String> = command.iter().map(text_of).collect();
        let flag_values = secret_indexes(command);
        for (index, word) in words.iter().enumerate() {
            let (name, secret) = if let Some((name, value)) = split_assignment(word)
                && looks_secret(name, value)
            {
                (name, value.trim_start())
            } else if flag_values.contains(&index)
                && let Some(flag) = words[..index].last()
                && looks_secret(flag, word)
            {
                (flag.as_str(), word.as_str())
            } else if looks_secret("", word) {
                (if word.contains("://") { "url" } else { "token" }, word.as_str())
            } else {
                continue;
            };
            let kept = &word[..word.len() - secret.len()];
            command[index] = format!("{kept}{}", self.reference_to(secret, owner, name)).into();
        }
    }

    fn replace(&mut self, value: &mut Value, owner: &str, name: &str) {
        *value = self.reference_to(&text_of(value), owner, name).into();
    }

    /// What to write in place of `text`. A scheme such as `Bearer ` stays outside the variable.
    fn reference_to(&mut self, text: &str, owner: &str, name: &str) -> String {
        if text.is_empty() || text.contains(MASK) || text.contains("${") {
            return text.into();
        }
        let schemes = ["Bearer ", "Basic ", "Token "];
        let scheme = schemes.into_iter().find(|scheme| text.starts_with(scheme)).unwrap_or("");
        let name = if name.eq_ignore_ascii_case("authorization") { "token" } else { name };
        let stem = variable_name(&format!("{owner}_{name}"));
        let variable = self.variable_for(&text[scheme.len()..], &stem);
        format!("{scheme}${{{variable}}}")
    }

    /// The first of `STEM`, `STEM_2` and so on that is free or already holds this secret.
    fn variable_for(&mut self, secret: &str, stem: &str) -> String {
        let mut variable = stem.to_owned();
        let mut number = 1;
        while let Some((_, held)) = self.0.iter().find(|(taken, _)| *taken == variable) {
            if held == secret {
                return variable;
            }
            number += 1;
            variable = format!("{stem}_{number}");
        }
        self.0.push((variable.clone(), secret.into()));
        variable
    }
}

/// `text` in the form of an environment variable's name, such as `MY_SERVER_TOKEN`.
pub fn variable_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_").to_ascii_uppercase();
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("_{name}") }
}

/// The name and value of `--token=X`, Docker's `NAME=X` or a header's `Name: X`, but not a URL.
fn split_assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    word.split_once(['=', ':']).filter(|(name, value)| is_name(name) && !value.starts_with("//"))
}

fn looks_secret(name: &str, value: &str) -> bool {
    let is_switch = ["true", "false", "0", "1"].contains(&value);
    let is_path =
        ["/", "./", "~/"].iter().any(|start| value.starts_with(start)) && !looks_random(value);
    if is_sensitive_name(name) && !is_switch && !is_path {
        return true;
    }
    let is_json_with_credential = value.starts_with('{') && is_sensitive_name(value);
    if is_json_with_credential {
        return true;
    }
    if value.contains("://") { url_has_credential(value) } else { looks_random(value) }
}

fn url_has_credential(text: &str) -> bool {
    let Ok(url) = url::Url::parse(text) else { return text.contains('@') };
    url.password().is_some()
        || url.scheme().starts_with("http") && !url.username().is_empty()
        || url.query_pairs().any(|(name, value)| is_sensitive_name(&name) || looks_random(&value))
        || url.path().split('/').any(looks_random)
}

/// Whether `text` has a long word that mixes letters and digits, as a token does. An image's
/// digest does not count.
fn looks_random(text: &str) -> bool {
    let is_mixed = |word: &str| {
        let pairs = word.as_bytes().windows(2);
        let switches = pairs.filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
        word.len() >= 20 && switches.count() >= 3
    };
    !text.contains("sha256:")
        && text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).any(is_mixed)
}
