//! Expanding the references of one tool, server or key. A missing secret disables only that one.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::context::{Expanded, Load, Lookups, MissingValue, UserSecrets, expand};
use crate::config::desired::Resolved;
use crate::config::diagnostics::{Fault, Severity, Span};
use crate::config::format::Template;
use crate::secret::{
    OwnedCredentials, Redactor, Secret, credentials_in, is_plain_setting, is_sensitive_name,
};

/// Every user's `secrets`, by the user's name.
pub type SecretsByUser = BTreeMap<String, UserSecrets>;

/// Collects the secrets that one tool, server or key uses, and those that it lacks.
pub struct Scope<'a> {
    pub load: &'a mut Load,
    /// Whose copy is being built, if the settings differ by user.
    user: Option<CurrentUser<'a>>,
    lookups: Lookups,
    has_per_user_sign_in: bool,
}

#[derive(Clone, Copy)]
struct CurrentUser<'a> {
    name: &'a str,
    secrets: &'a UserSecrets,
}

impl<'a> Scope<'a> {
    pub fn new(load: &'a mut Load) -> Self {
        Self { load, user: None, lookups: Lookups::default(), has_per_user_sign_in: false }
    }

    /// What the references find counts as a secret, and is masked in output.
    pub fn expand(&mut self, value: &Template) -> Expanded {
        expand(self.load, value, None, &mut self.lookups)
    }

    /// Like `expand`, in a place where `${user:…}` is allowed.
    pub fn expand_personal(&mut self, value: &Template) -> Expanded {
        let no_secrets = UserSecrets::new();
        let user_secrets = self.user.map_or(&no_secrets, |user| user.secrets);
        expand(self.load, value, Some(user_secrets), &mut self.lookups)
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

    /// The text of the file that `path` names. If it cannot be read, that is a missing secret, and
    /// the result is empty.
    pub fn read_file(&mut self, path: &Template) -> String {
        if self.load.require_hand_written(path.span, "a file on the host").is_none() {
            return String::new();
        }
        let expanded = self.expand_public(path);
        if expanded.is_incomplete {
            return String::new();
        }
        match self.load.read_secret(path.span, &expanded.text) {
            Ok(text) => text.to_string(),
            Err(error) => {
                let reason = format!("cannot read `{path}`: {error}");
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
        let user = self.user.map(|user| user.name.into());
        OwnedCredentials { server: server.into(), user, values }
    }

    /// Masks the secrets that have been collected so far.
    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.lookups.secrets.iter().cloned())
    }

    /// Makes the settings differ by user, and returns the user whose copy is being built.
    pub fn sign_in_per_user(&mut self) -> Option<String> {
        self.has_per_user_sign_in = true;
        self.user.map(|user| user.name.into())
    }

    /// Whether the settings so far differ by user.
    pub fn is_per_user(&self) -> bool {
        self.has_per_user_sign_in || !self.lookups.user_secret_names.is_empty()
    }

    pub fn has_missing_values(&self) -> bool {
        !self.lookups.missing.is_empty()
    }

    /// Records that the missing values disable `subject`, and fails with the first one's reason.
    /// An offline load records the same, but does not fail.
    pub fn check_complete(&mut self, subject: impl Fn() -> String) -> Result<(), String> {
        let Some(first) = self.lookups.missing.first() else { return Ok(()) };
        let reason = first.reason.clone();
        for missing in self.lookups.missing.drain(..) {
            self.load.disabled_by.entry(missing).or_default().push(subject());
        }
        if self.load.is_offline() { Ok(()) } else { Err(reason) }
    }
}

/// Runs `build` once. If that shows that the settings differ by user, runs it again for each user
/// who has the secrets that it needs. `kind` and `name` are for messages.
pub fn resolve<T>(
    load: &mut Load,
    secrets_by_user: &SecretsByUser,
    kind: &str,
    name: &str,
    mut build: impl FnMut(&mut Scope) -> Option<T>,
) -> Option<Resolved<T>> {
    let mut scope = Scope::new(load);
    let shared = build(&mut scope)?;
    if let Err(reason) = scope.check_complete(|| format!("{kind} `{name}`")) {
        return Some(Resolved::Disabled(reason));
    }
    if !scope.is_per_user() {
        return Some(Resolved::Shared(Arc::new(shared)));
    }

    let needed = scope.lookups.user_secret_names;
    let is_offline = load.is_offline();
    let is_usable = |secret: &Expanded| is_offline || !secret.is_incomplete;
    let mut copies = BTreeMap::new();
    for (user, secrets) in secrets_by_user {
        if !needed.iter().all(|name| secrets.get(name).is_some_and(is_usable)) {
            continue;
        }
        let mut scope =
            Scope { user: Some(CurrentUser { name: user, secrets }), ..Scope::new(load) };
        let copy = build(&mut scope)?;
        if scope.check_complete(|| format!("{kind} `{name}` of user `{user}`")).is_ok() {
            copies.insert(user.clone(), Arc::new(copy));
        }
    }
    Some(Resolved::PerUser(copies))
}

/// Reports each missing secret once, with what it disables.
pub fn report_disabled(load: &mut Load) {
    const MAX_NAMED: usize = 3;
    for (MissingValue { span, reason }, mut subjects) in std::mem::take(&mut load.disabled_by) {
        subjects.dedup();
        let mut list = subjects[..subjects.len().min(MAX_NAMED)].join(", ");
        if subjects.len() > MAX_NAMED {
            list += &format!(" and {} more", subjects.len() - MAX_NAMED);
        }
        let (severity, outcome) = if load.is_offline() {
            (Severity::Note, "would be disabled on this machine")
        } else if subjects.len() == 1 {
            (Severity::Warning, "is disabled")
        } else {
            (Severity::Warning, "are disabled")
        };
        load.add(Fault::new(severity, span, format!("{list} {outcome}: {reason}")));
    }
}
