//! Expanding the references of one tool, server or key. A missing secret disables only that one.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;

use super::holders::{HeaderNeeds, Holders, Needs};
use super::secret_uses::secret_uses;
use crate::config::context::{Expanded, Load, Lookups, MissingValue, expand};
use crate::config::desired::{
    PerUser, PersonalCredentials, Personalize, Resolved, SecretUse, split_blanks,
};
use crate::config::diagnostics::{Fault, Severity, Span, Warning, is_pem};
use crate::config::format::Template;
use crate::secret::{
    OwnedCredentials, Redactor, Secret, credentials_in, is_plain_setting, is_sensitive_name,
};

pub const INVALID_HEADER: &str = "a header cannot hold a line break or a control character";

/// Collects the secrets that one tool, server or key uses, and those that it lacks.
pub struct Scope<'a> {
    pub load: &'a mut Load,
    lookups: Lookups,
    has_per_user_sign_in: bool,
    /// `read_file` has met one that is there, and is not text.
    pub has_wrong_file: bool,
    /// The variables and headers that have a blank for a user's secret, by name.
    personal_values: Vec<(String, Secret)>,
    /// What is sent in a header and has such a blank.
    personal_headers: Vec<(HeaderNeeds, Span)>,
}

impl<'a> Scope<'a> {
    pub fn new(load: &'a mut Load) -> Self {
        Self {
            load,
            lookups: Lookups::default(),
            has_per_user_sign_in: false,
            has_wrong_file: false,
            personal_values: Vec::new(),
            personal_headers: Vec::new(),
        }
    }

    /// What the references find counts as a secret, and is masked in output.
    pub fn expand(&mut self, value: &Template) -> Expanded {
        expand(self.load, value, false, &mut self.lookups)
    }

    /// Like `expand`, in a place where `${user:…}` is allowed.
    pub fn expand_personal(&mut self, value: &Template) -> Expanded {
        expand(self.load, value, true, &mut self.lookups)
    }

    /// Like `expand`, for a value that status and logs show, such as an image's name.
    pub fn expand_public(&mut self, value: &Template) -> Expanded {
        let secret_count = self.lookups.secrets.len();
        let credential_count = self.lookups.credentials.len();
        let managed_count = self.lookups.managed_values.len();
        let expanded = self.expand(value);
        self.lookups.secrets.truncate(secret_count);
        self.lookups.credentials.truncate(credential_count);
        self.lookups.managed_values.truncate(managed_count);
        expanded
    }

    /// The text of the PEM file that `path` names. If it cannot be read, that is a missing secret, and
    /// the result is empty.
    pub fn read_file(&mut self, path: &Template) -> String {
        if self.load.require_hand_written(path.span, "a file on the host").is_none() {
            return String::new();
        }
        let expanded = self.expand_public(path);
        if expanded.is_incomplete {
            return String::new();
        }
        // As a path, it would be quoted in messages.
        if is_pem(&expanded.text) {
            let reason = "this should be the path of a file, and not what the file holds";
            self.lookups.missing.push(MissingValue { span: path.span, reason: reason.into() });
            self.load.error(path.span, reason);
            return String::new();
        }
        match self.load.read_secret(path.span, &expanded.text) {
            Ok(text) => text.to_string(),
            Err(error) => {
                let reason = if error.kind == ErrorKind::InvalidData {
                    format!("`{path}` is not PEM text; convert DER with OpenSSL's `-inform der`")
                } else {
                    format!("cannot read `{path}`: {error}")
                };
                self.has_wrong_file |= error.kind == ErrorKind::InvalidData;
                self.lookups.missing.push(MissingValue { span: path.span, reason });
                String::new()
            }
        }
    }

    /// Reports a value that is not valid. That is an error if the file holds the value, and counts
    /// as a missing secret if it came from outside.
    pub fn invalid(&mut self, value: &Expanded, span: Span, message: &str) {
        if value.is_incomplete {
            return;
        }
        // In `managed.yaml` an encrypted value was given as a literal, so it counts as written.
        if value.is_external && !self.load.is_managed(span) {
            self.lookups.missing.push(MissingValue { span, reason: message.into() });
        } else {
            self.load.error(span, message);
        }
    }

    /// Has a header's value checked with each user's secrets in it.
    pub fn check_for_each_user(&mut self, header: HeaderNeeds, span: Span) {
        self.personal_headers.push((header, span));
    }

    /// Has a credential masked in errors and hidden in results, wherever it came from.
    pub fn add_secret(&mut self, secret: &str) {
        self.mask(secret);
        self.hide(vec![secret.into()]);
    }

    /// Does so for the value of a variable, header or field, as far as its name or form suggests it.
    pub fn add_named_value(&mut self, name: &str, value: &str) {
        if is_sensitive_name(name) {
            self.mask(value);
        }
        let (blanks, _) = split_blanks(value);
        if !blanks.is_empty() {
            self.personal_values.push((name.into(), Secret::new(value)));
            return;
        }
        self.lookups
            .managed_values
            .pop_if(|last| last.expose() == value && is_plain_setting(name, value));
        self.hide(credentials_in(name, value));
    }

    /// Has a value masked in errors. It enters the server's fingerprint.
    pub fn mask(&mut self, secret: &str) {
        self.lookups.secrets.push(Secret::new(secret));
    }

    /// Has credentials hidden in all that the server sends.
    pub fn hide(&mut self, credentials: Vec<String>) {
        self.lookups.credentials.extend(credentials.into_iter().map(Secret::new));
    }

    /// The credentials that have been collected so far, as those of `server`.
    pub fn credentials(&self, server: &str) -> OwnedCredentials {
        let Lookups { credentials, managed_values, .. } = &self.lookups;
        let values = credentials.iter().chain(managed_values).cloned().collect();
        OwnedCredentials { server: server.into(), user: None, values }
    }

    /// Masks the secrets that have been collected so far.
    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.lookups.secrets.iter().cloned())
    }

    /// Makes the settings differ by user.
    pub fn sign_in_per_user(&mut self) {
        self.has_per_user_sign_in = true;
    }

    /// Whether the settings so far differ by user.
    pub fn is_per_user(&self) -> bool {
        self.has_per_user_sign_in || !self.lookups.user_secret_names.is_empty()
    }

    pub fn has_missing_values(&self) -> bool {
        !self.lookups.missing.is_empty()
    }

    /// For what a missing value does not disable, and which reports that by itself.
    pub fn into_first_missing(self) -> Option<MissingValue> {
        self.lookups.missing.into_iter().next()
    }

    /// Records that the missing values disable `subject`, and fails with the first one's reason.
    /// An offline load records the same, but does not fail.
    pub fn check_complete(&mut self, subject: impl Fn() -> String) -> Result<(), String> {
        let Some(first) = self.lookups.missing.first() else { return Ok(()) };
        let reason = first.reason.clone();
        for missing in BTreeSet::from_iter(self.lookups.missing.drain(..)) {
            self.load.disabled_by.entry(missing).or_default().add([subject()].into_iter());
        }
        if self.load.is_offline() { Ok(()) } else { Err(reason) }
    }
}

/// Runs `build`. If that shows that the settings differ by user, finds the users who have the
/// secrets that they need. `kind` and `name` are for messages.
pub fn resolve<T: Personalize>(
    load: &mut Load,
    holders: &Holders,
    kind: &str,
    name: &str,
    build: impl FnOnce(&mut Scope) -> Option<T>,
) -> Option<Resolved<T>> {
    let mut scope = Scope::new(load);
    let settings = build(&mut scope)?;
    if let Err(reason) = scope.check_complete(|| format!("{kind} `{name}`")) {
        return Some(Resolved::Disabled(reason));
    }
    if !scope.is_per_user() {
        return Some(Resolved::Shared(Arc::new(settings)));
    }

    let (headers, spans): (_, Vec<_>) = scope.personal_headers.into_iter().unzip();
    let mut uses = secret_uses(settings.http(), &scope.personal_values);
    // A place that `secret_uses` does not know takes no value that a user chose.
    for name in scope.lookups.user_secret_names {
        uses.entry(name).or_insert(SecretUse::Setting);
    }
    let server = Some(settings.http().credentials.server.clone());
    let found = holders.find(Needs { secrets: uses.clone(), headers, server });
    let credentials = holders.share(PersonalCredentials {
        holders: found.holders.clone(),
        http: settings.http().clone(),
        named_values: scope.personal_values,
        uses,
    });
    for (span, users) in spans.into_iter().zip(&found.invalid) {
        if !users.is_empty() {
            let missing = MissingValue { span, reason: INVALID_HEADER.into() };
            let subjects = users.iter().map(|user| format!("{kind} `{name}` of user `{user}`"));
            load.disabled_by.entry(missing).or_default().add(subjects);
        }
    }
    Some(Resolved::PerUser(PerUser::new(settings, credentials)))
}

/// Reports each missing secret once, with what it disables.
pub fn report_disabled(load: &mut Load) {
    for (MissingValue { span, reason }, disabled) in std::mem::take(&mut load.disabled_by) {
        let mut list = disabled.named.join(", ");
        if disabled.count > disabled.named.len() {
            list += &format!(" and {} more", disabled.count - disabled.named.len());
        }
        let (severity, outcome) = if load.is_offline() {
            (Severity::Note, "would be disabled on this machine")
        } else if disabled.count == 1 {
            (Severity::Warning(Warning::MissingSecret), "is disabled")
        } else {
            (Severity::Warning(Warning::MissingSecret), "are disabled")
        };
        load.add(Fault::new(severity, span, format!("{list} {outcome}: {reason}")));
    }
}
