//! `${…}` references and `encrypted:` values.

use std::collections::{BTreeSet, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::fault::{Fault, Severity, Span};
use super::format::Text;
use super::inputs::Recorder;
use super::loader::Load;
use crate::secret::{MasterKey, Secret};
use crate::store::StateFolder;

pub const ENCRYPTED: &str = "encrypted:";

/// Age ciphertext as the files hold it.
pub fn encrypted_value(ciphertext: &[u8]) -> String {
    format!("{ENCRYPTED}{}", BASE64_STANDARD.encode(ciphertext))
}

pub fn has_reference(text: &str) -> bool {
    text.contains("${") || text.starts_with(ENCRYPTED)
}

/// A value with its references filled in.
#[derive(Clone, Default)]
pub struct Expanded {
    /// A reference that found nothing stays as it was written.
    pub text: String,
    /// Whether a reference found nothing, so that the text cannot be judged.
    pub incomplete: bool,
    /// Whether some of it came from outside the file.
    pub referenced: bool,
}

impl Expanded {
    pub fn secret(self) -> Secret {
        Secret::new(self.text)
    }
}

/// What the expansions for one tool, server or key came across.
#[derive(Default)]
pub struct Findings {
    pub secrets: Vec<Secret>,
    /// Why references found nothing.
    pub gaps: Vec<(Span, String)>,
    /// The names in `${user:…}`.
    pub personal: BTreeSet<String>,
}

/// One user's `secrets`.
pub type Wallet = HashMap<String, Expanded>;

/// `wallet` is `None` where `${user:…}` is not allowed.
pub fn expand(
    load: &mut Load,
    value: &Text,
    wallet: Option<&Wallet>,
    findings: &mut Findings,
) -> Expanded {
    let mut expansion = Expansion { load, span: value.span, findings, result: Expanded::default() };
    match value.strip_prefix(ENCRYPTED) {
        Some(encoded) => expansion.decrypt(value, encoded),
        None => expansion.interpolate(value, wallet),
    }
    expansion.result
}

/// Expands something that no one tool or server owns, so that a gap cannot just disable that.
pub fn expand_setting(load: &mut Load, value: &Text) -> Option<String> {
    let mut findings = Findings::default();
    let expanded = expand(load, value, None, &mut findings);
    let severity = if load.vault.is_offline() { Severity::Note } else { Severity::Error };
    for (span, gap) in findings.gaps {
        load.add(
            Fault::new(severity, span, gap).help("set it, or give a default: `${NAME:-default}`"),
        );
    }
    (!expanded.incomplete).then_some(expanded.text)
}

struct Expansion<'a> {
    load: &'a mut Load,
    span: Span,
    findings: &'a mut Findings,
    result: Expanded,
}

impl Expansion<'_> {
    fn interpolate(&mut self, mut rest: &str, wallet: Option<&Wallet>) {
        while let Some((before, after)) = rest.split_once("${") {
            self.result.text.push_str(before);
            if before.ends_with('$') {
                self.result.text.push('{');
                rest = after;
                continue;
            }
            let Some((inner, after)) =
                after.split_once('}').filter(|(inner, _)| !inner.contains("${"))
            else {
                return self
                    .malformed("a reference must be closed with `}` before the next begins");
            };
            self.look_up(inner, wallet);
            rest = after;
        }
        self.result.text.push_str(rest);
    }

    fn look_up(&mut self, inner: &str, wallet: Option<&Wallet>) {
        let written = format!("${{{inner}}}");
        if self.load.only_in_files(self.span, "a reference") {
            return self.leave(&written);
        }
        if let Some(path) = inner.strip_prefix("file:") {
            return match self.load.read_secret(self.span, path) {
                Ok(text) => {
                    self.found(&written, without_line_end(&text), &format!("the file `{path}`"))
                }
                Err(why) => self.gap(&written, format!("cannot read `{path}`: {why}")),
            };
        }
        if let Some(name) = inner.strip_prefix("user:") {
            return self.personal(&written, name, wallet);
        }
        let (name, default) = inner.split_once(":-").map_or((inner, None), |(a, b)| (a, Some(b)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return self.malformed(
                "a reference is `${NAME}`, `${NAME:-default}`, `${file:PATH}` or `${user:NAME}`",
            );
        }
        let value = std::env::var(name).ok().filter(|_| self.load.sees_environment);
        match (value, default) {
            (value, Some(default)) if value.as_deref().unwrap_or_default().is_empty() => {
                self.result.text.push_str(default);
            }
            (Some(value), _) => self.found(&written, &value, &format!("the variable `{name}`")),
            (None, _) => self.gap(&written, format!("the variable `{name}` is not set")),
        }
    }

    fn personal(&mut self, written: &str, name: &str, wallet: Option<&Wallet>) {
        match wallet {
            Some(_) => drop(self.findings.personal.insert(name.into())),
            None => self.load.error(
                self.span,
                "`${user:…}` is only allowed in `auth`, `headers` and a stdio server's `env`",
            ),
        }
        match wallet.and_then(|wallet| wallet.get(name)) {
            Some(value) if !value.incomplete => {
                self.found(written, &value.text, "the user's secret")
            }
            _ => self.leave(written),
        }
    }

    fn decrypt(&mut self, written: &str, encoded: &str) {
        let ciphertext = BASE64_STANDARD.decode(encoded.replace(char::is_whitespace, ""));
        let Some(ciphertext) =
            ciphertext.ok().filter(|bytes| age::Decryptor::new(&bytes[..]).is_ok())
        else {
            let fault = Fault::error(self.span, "this is not age ciphertext in base64");
            self.load.add(fault.help("make the value with `remora secret encrypt`"));
            return self.leave(written);
        };
        match self.load.vault.open(ciphertext, &self.load.disk) {
            None => self.leave(written),
            Some(Ok(text)) => self.found(written, without_line_end(&text), "the encrypted value"),
            Some(Err(why)) => self.gap(written, format!("a value cannot be decrypted: {why}")),
        }
    }

    fn found(&mut self, written: &str, value: &str, origin: &str) {
        if value.is_empty() {
            return self.gap(written, format!("{origin} is empty"));
        }
        self.findings.secrets.push(Secret::new(value));
        self.result.text.push_str(value);
        self.result.referenced = true;
    }

    fn gap(&mut self, written: &str, why: String) {
        self.findings.gaps.push((self.span, why));
        self.leave(written);
    }

    fn malformed(&mut self, message: &str) {
        self.load.add(Fault::error(self.span, message).help("write `$${` for a literal `${`"));
        self.leave("");
    }

    fn leave(&mut self, written: &str) {
        self.result.text.push_str(written);
        self.result.incomplete = true;
        self.result.referenced = true;
    }
}

/// `echo` and editors end a secret with a line break that is no part of it.
fn without_line_end(text: &str) -> &str {
    text.trim_end_matches(['\r', '\n'])
}

/// Decrypts for one load, each value once. The key is only looked for if a value needs it.
pub struct Vault {
    state: Option<StateFolder>,
    key: Option<Result<MasterKey, String>>,
    opened: HashMap<Vec<u8>, Result<String, String>>,
}

impl Vault {
    pub fn new(state: Option<StateFolder>) -> Self {
        Self { state, key: None, opened: HashMap::new() }
    }

    pub fn is_offline(&self) -> bool {
        self.state.is_none()
    }

    /// `None` when offline.
    fn open(&mut self, ciphertext: Vec<u8>, disk: &Recorder) -> Option<Result<String, String>> {
        let state = self.state.as_ref()?;
        let key = self.key.get_or_insert_with(|| {
            // Read here only so that a key which arrives later counts as a change.
            let _ = std::path::absolute(MasterKey::file(state)).map(|path| disk.read_state(&path));
            let key = MasterKey::find(state).map_err(|error| format!("{error:#}"))?;
            key.ok_or_else(|| "there is no key; set REMORA_AGE_KEY or REMORA_AGE_KEY_FILE".into())
        });
        let opened = self.opened.entry(ciphertext).or_insert_with_key(|ciphertext| {
            let plaintext = key.as_ref()?.decrypt(ciphertext).map_err(|error| error.to_string())?;
            String::from_utf8(plaintext).map_err(|_| "it is not UTF-8 text".into())
        });
        Some(opened.clone())
    }
}
