//! Expanding `${…}` references and `encrypted:` values.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::load::{Load, MissingValue};
use crate::config::desired::blank;
use crate::config::diagnostics::{Fault, Severity, Span};
use crate::config::entry::ENCRYPTED_PREFIX;
use crate::config::yaml::Text;
use crate::secret::{Secret, is_credential};

pub fn has_reference(text: &str) -> bool {
    text.contains("${") || text.starts_with(ENCRYPTED_PREFIX)
}

/// For a place that takes no reference: `text` with `$${` as `${`, or `None` if it has one.
pub fn without_references(text: &str) -> Option<String> {
    let is_encrypted = text.strip_prefix(ENCRYPTED_PREFIX).and_then(decode_ciphertext).is_some();
    let end_of_last = text.rfind('}').unwrap_or(0);
    let is_reference = |(start, _)| start < end_of_last && !text[..start].ends_with('$');
    if is_encrypted || text.match_indices("${").any(is_reference) {
        return None;
    }
    Some(text.replace("$${", "${"))
}

/// A value with its references filled in.
#[derive(Clone, Default)]
pub struct Expanded {
    /// A reference that found nothing stays as it was written.
    pub text: String,
    /// Whether a reference found nothing, so that the text cannot be validated.
    pub is_incomplete: bool,
    /// Whether some of the text comes from outside the file.
    pub is_external: bool,
}

impl Expanded {
    pub fn into_secret(self) -> Secret {
        Secret::new(self.text)
    }
}

/// What the references of one tool, server or key have found.
#[derive(Default)]
pub struct Lookups {
    /// The values that were found, which must be masked in output.
    pub secrets: Vec<Secret>,
    /// The credentials among them, which must be hidden in results too.
    pub credentials: Vec<Secret>,
    /// What was decrypted from `managed.yaml`. The console encrypts every variable and header, so
    /// these are credentials unless they turn out to be plain settings.
    pub managed_values: Vec<Secret>,
    pub missing: Vec<MissingValue>,
    /// The names in `${user:…}` references.
    pub user_secret_names: BTreeSet<String>,
}

/// `allows_user` says whether `${user:…}` is allowed. It leaves a [`blank`] in the text.
pub fn expand(load: &mut Load, value: &Text, allows_user: bool, lookups: &mut Lookups) -> Expanded {
    let mut expander =
        Expander { load, span: value.span, allows_user, lookups, output: Expanded::default() };
    match value.strip_prefix(ENCRYPTED_PREFIX) {
        Some(base64) => expander.decrypt(value, base64),
        None => expander.interpolate(value),
    }
    expander.output
}

/// Expands a value for which a missing reference is an error, rather than a reason to disable one
/// tool or server. Offline it is only a note.
pub fn expand_setting(load: &mut Load, value: &Text) -> Option<String> {
    let mut lookups = Lookups::default();
    let expanded = expand(load, value, false, &mut lookups);
    let severity = if load.is_offline() { Severity::Note } else { Severity::Error };
    for MissingValue { span, reason } in lookups.missing {
        let help = "set it, or give a default: `${NAME:-default}`";
        load.add(Fault::new(severity, span, reason).help(help));
    }
    if expanded.is_incomplete { None } else { Some(expanded.text) }
}

/// Expands one value. In its methods, `written` is the whole reference as the file has it.
struct Expander<'a> {
    load: &'a mut Load,
    span: Span,
    allows_user: bool,
    lookups: &'a mut Lookups,
    output: Expanded,
}

impl Expander<'_> {
    fn interpolate(&mut self, text: &str) {
        let mut rest = text;
        while let Some((literal, after_opening)) = rest.split_once("${") {
            self.output.text.push_str(literal);
            // `$${` stands for `${`, whose `$` has just been copied.
            if literal.ends_with('$') {
                self.output.text.push('{');
                rest = after_opening;
                continue;
            }
            match after_opening.split_once('}') {
                Some((reference, after_closing)) if !reference.contains("${") => {
                    self.look_up(reference);
                    rest = after_closing;
                }
                _ => {
                    self.malformed("a reference must be closed with `}` before the next begins");
                    return;
                }
            }
        }
        self.output.text.push_str(rest);
    }

    /// `reference` is the text between the braces.
    fn look_up(&mut self, reference: &str) {
        let written = format!("${{{reference}}}");
        if self.load.require_hand_written(self.span, "a reference").is_none() {
            self.push_unresolved(&written);
        } else if let Some(path) = reference.strip_prefix("file:") {
            self.look_up_file(&written, path);
        } else if let Some(name) = reference.strip_prefix("user:") {
            self.look_up_user_secret(&written, name);
        } else if let Some((name, default)) = reference.split_once(":-") {
            self.look_up_variable(&written, name, Some(default));
        } else {
            self.look_up_variable(&written, reference, None);
        }
    }

    fn look_up_file(&mut self, written: &str, path: &str) {
        match self.load.read_secret(self.span, path) {
            Ok(text) => {
                let value = trim_line_end(&text);
                self.push_found(written, value, &format!("the file `{path}`"));
                if is_credential(path, value) {
                    self.add_credential(value);
                }
            }
            Err(error) => self.push_missing(written, format!("cannot read `{path}`: {error}")),
        }
    }

    fn look_up_user_secret(&mut self, written: &str, name: &str) {
        if !self.allows_user {
            let message =
                "`${user:…}` is only allowed in `auth`, `headers` and a stdio server's `env`";
            self.load.error(self.span, message);
            self.push_unresolved(written);
            return;
        }
        self.lookups.user_secret_names.insert(name.into());
        let blank = blank(name);
        self.push_found(written, &blank, "the user's secret");
        self.add_credential(&blank);
    }

    fn look_up_variable(&mut self, written: &str, name: &str, default: Option<&str>) {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            self.malformed(
                "a reference is `${NAME}`, `${NAME:-default}`, `${file:PATH}` or `${user:NAME}`",
            );
            return;
        }
        self.load.variables.insert(name.into());
        let value = if self.load.sees_environment { std::env::var(name).ok() } else { None };
        match (value.as_deref(), default) {
            (None | Some(""), Some(default)) => {
                self.output.text.push_str(default);
                if is_credential(name, default) {
                    self.add_credential(default);
                }
            }
            (Some(value), _) => {
                self.push_found(written, value, &format!("the variable `{name}`"));
                if is_credential(name, value) {
                    self.add_credential(value);
                }
            }
            (None, None) => self.push_missing(written, format!("the variable `{name}` is not set")),
        }
    }

    fn decrypt(&mut self, written: &str, base64: &str) {
        let Some(ciphertext) = decode_ciphertext(base64) else {
            let fault = Fault::error(self.span, "this is not age ciphertext in base64");
            self.load.add(fault.help("make the value with `remora secret encrypt`"));
            self.push_unresolved(written);
            return;
        };
        let Some(decryptor) = &mut self.load.decryptor else {
            self.push_unresolved(written);
            return;
        };
        match decryptor.decrypt(ciphertext, &self.load.recorder) {
            Ok(text) => {
                let value = trim_line_end(&text);
                self.push_found(written, value, "the encrypted value");
                if self.load.is_managed(self.span) {
                    self.lookups.managed_values.push(Secret::new(value));
                } else {
                    self.add_credential(value);
                }
            }
            Err(why) => self.push_missing(written, format!("a value cannot be decrypted: {why}")),
        }
    }

    /// An empty value counts as missing.
    fn push_found(&mut self, written: &str, value: &str, origin: &str) {
        if value.is_empty() {
            self.push_missing(written, format!("{origin} is empty"));
            return;
        }
        self.lookups.secrets.push(Secret::new(value));
        self.output.text.push_str(value);
        self.output.is_external = true;
    }

    fn add_credential(&mut self, value: &str) {
        self.lookups.credentials.push(Secret::new(value));
    }

    fn push_missing(&mut self, written: &str, reason: String) {
        self.lookups.missing.push(MissingValue { span: self.span, reason });
        self.push_unresolved(written);
    }

    fn push_unresolved(&mut self, written: &str) {
        self.output.text.push_str(written);
        self.output.is_incomplete = true;
        self.output.is_external = true;
    }

    fn malformed(&mut self, message: &str) {
        self.load.add(Fault::error(self.span, message).help("write `$${` for a literal `${`"));
        self.push_unresolved("");
    }
}

/// Checks the age header too, which needs no key.
fn decode_ciphertext(base64: &str) -> Option<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(base64.replace(char::is_whitespace, "")).ok()?;
    age::Decryptor::new(&bytes[..]).ok()?;
    Some(bytes)
}

/// `echo` and editors end a secret with a line break that is no part of it.
fn trim_line_end(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}
