//! The references of one tool, server or key, and what a missing one means for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::Resolved;
use crate::config::fault::{Fault, Severity, Span};
use crate::config::format::{Dict, Template};
use crate::config::loader::Load;
use crate::config::reference::{self, Expanded, Findings, Wallet};
use crate::secret::is_sensitive_name;
use crate::secret::{Redactor, Secret};

/// Every user's `secrets`, by the user's name.
pub type Wallets = BTreeMap<String, Wallet>;

/// For each reference that found nothing, what is disabled for want of it.
pub type Shortfalls = BTreeMap<(Span, String), Vec<String>>;

pub struct Scope<'a> {
    pub load: &'a mut Load,
    /// Whose copy is being built, of something that differs by user.
    user: Option<(&'a str, &'a Wallet)>,
    findings: Findings,
    signs_in_per_user: bool,
}

impl<'a> Scope<'a> {
    pub fn new(load: &'a mut Load) -> Self {
        Self { load, user: None, findings: Findings::default(), signs_in_per_user: false }
    }

    pub fn expand(&mut self, value: &Template) -> Expanded {
        reference::expand(self.load, value, None, &mut self.findings)
    }

    /// The same, in a place where `${user:…}` is allowed.
    pub fn expand_personal(&mut self, value: &Template) -> Expanded {
        let nobody = Wallet::new();
        let wallet = self.user.map_or(&nobody, |(_, wallet)| wallet);
        reference::expand(self.load, value, Some(wallet), &mut self.findings)
    }

    /// Expands something that is shown in status and logs, such as an image's name.
    pub fn text(&mut self, value: &Template) -> String {
        self.shown(value).text
    }

    pub fn shown(&mut self, value: &Template) -> Expanded {
        let known = self.findings.secrets.len();
        let expanded = self.expand(value);
        self.findings.secrets.truncate(known);
        expanded
    }

    /// Environment variables or build arguments.
    pub fn variables(
        &mut self,
        values: &Option<Dict<Template>>,
        personal: bool,
    ) -> BTreeMap<String, Secret> {
        let expand = |(name, value): &(Template, Template)| {
            if name.is_empty() || name.contains(['=', '\0']) {
                self.load.error(name.span, "a variable's name cannot be empty or hold `=`");
            }
            let expanded = if personal { self.expand_personal(value) } else { self.expand(value) };
            if is_sensitive_name(name) {
                self.conceal(&expanded.text);
            }
            (name.to_string(), expanded.secret())
        };
        values.iter().flatten().map(expand).collect()
    }

    /// The contents of the file that `path` names. One that cannot be read is a missing secret.
    pub fn file(&mut self, path: &Template) -> String {
        if self.load.only_in_files(path.span, "a file on the host") {
            return String::new();
        }
        let name = self.shown(path);
        if name.incomplete {
            return String::new();
        }
        match self.load.read_secret(path.span, &name.text) {
            Ok(text) => text.to_string(),
            Err(why) => {
                self.findings.gaps.push((path.span, format!("cannot read `{path}`: {why}")));
                String::new()
            }
        }
    }

    /// A bad value is the file's fault if it is written there, and otherwise as bad as a missing one.
    pub fn require(&mut self, holds: bool, value: &Expanded, span: Span, message: &str) {
        match value.referenced {
            _ if holds || value.incomplete => {}
            // What `managed.yaml` encrypts was given as a literal.
            true if !self.load.is_managed(span) => self.findings.gaps.push((span, message.into())),
            _ => self.load.error(span, message),
        }
    }

    /// Has a secret masked although it was not reached through a reference.
    pub fn conceal(&mut self, secret: &str) {
        self.findings.secrets.push(Secret::new(secret));
    }

    /// Masks what has been expanded so far.
    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.findings.secrets.iter().cloned())
    }

    /// Makes this differ by user, and gives the user whose turn it is.
    pub fn sign_in_per_user(&mut self) -> Option<String> {
        self.signs_in_per_user = true;
        self.user.map(|(name, _)| name.into())
    }

    pub fn is_personal(&self) -> bool {
        self.signs_in_per_user || !self.findings.personal.is_empty()
    }

    /// Whether something was found to be missing.
    pub fn is_short(&self) -> bool {
        !self.findings.gaps.is_empty()
    }

    /// Why `what` cannot be used, if that is so. Offline, everything can.
    pub fn shortfall(&mut self, what: impl Fn() -> String) -> Option<String> {
        let reason = self.findings.gaps.first()?.1.clone();
        for gap in self.findings.gaps.drain(..) {
            self.load.shortfalls.entry(gap).or_default().push(what());
        }
        (!self.load.vault.is_offline()).then_some(reason)
    }
}

/// Builds once, or once for each user who has the secrets that it turns out to need.
pub fn provide<T>(
    load: &mut Load,
    wallets: &Wallets,
    (kind, name): (&str, &str),
    mut build: impl FnMut(&mut Scope) -> Option<T>,
) -> Option<Resolved<T>> {
    let mut scope = Scope::new(load);
    let shared = build(&mut scope)?;
    if let Some(reason) = scope.shortfall(|| format!("{kind} `{name}`")) {
        return Some(Resolved::Disabled(reason));
    }
    if !scope.is_personal() {
        return Some(Resolved::Shared(Arc::new(shared)));
    }
    let needed = scope.findings.personal;
    let offline = load.vault.is_offline();
    let mut copies = BTreeMap::new();
    for (user, wallet) in wallets {
        let has = |name| wallet.get(name).is_some_and(|value| offline || !value.incomplete);
        if !needed.iter().all(has) {
            continue;
        }
        let mut scope = Scope { user: Some((user, wallet)), ..Scope::new(load) };
        let copy = build(&mut scope)?;
        if scope.shortfall(|| format!("{kind} `{name}` of user `{user}`")).is_none() {
            copies.insert(user.clone(), Arc::new(copy));
        }
    }
    Some(Resolved::PerUser(copies))
}

/// One fault for each missing secret, however much shares it.
pub fn report_shortfalls(load: &mut Load) {
    const NAMED: usize = 3;
    for ((span, reason), mut affected) in std::mem::take(&mut load.shortfalls) {
        affected.dedup();
        let mut list = affected[..affected.len().min(NAMED)].join(", ");
        if affected.len() > NAMED {
            list += &format!(" and {} more", affected.len() - NAMED);
        }
        let (severity, verb) = match (load.vault.is_offline(), affected.len()) {
            (true, _) => (Severity::Note, "would be disabled on this machine"),
            (false, 1) => (Severity::Warning, "is disabled"),
            (false, _) => (Severity::Warning, "are disabled"),
        };
        load.add(Fault::new(severity, span, format!("{list} {verb}: {reason}")));
    }
}
