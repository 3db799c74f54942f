//! Building `shared_state`.

use super::http::tls;
use super::scope::Scope;
use crate::config::context::Load;
use crate::config::desired::SharedStateSettings;
use crate::config::diagnostics::Fault;
use crate::config::format::SharedStateEntry;
use crate::secret::Secret;
use crate::state::parse_valkey_url;

const DEFAULT_PREFIX: &str = "remora";

/// `None` if the URL is empty, as `${VALKEY_URL:-}` may be. An error says which value is missing.
pub fn build(
    load: &mut Load,
    entry: &SharedStateEntry,
) -> Option<Result<SharedStateSettings, String>> {
    let mut scope = Scope::new(load);
    let url = scope.expand(&entry.url);
    if url.text.trim().is_empty() && !scope.has_missing_values() {
        return None;
    }
    match parse_valkey_url(url.text.trim()) {
        Some(endpoint) if !endpoint.wants_tls && entry.tls.is_some() => {
            let fault = Fault::error(entry.node.span_of("tls"), "`tls` needs a rediss:// URL");
            scope.load.add(fault.help("with redis:// nothing is encrypted"));
        }
        Some(_) => {}
        None => {
            let message = "`url` should be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or the \
                           same with rediss://; percent-encode a password's punctuation";
            scope.invalid(&url, entry.url.span, message);
        }
    }
    let mut prefix = DEFAULT_PREFIX.to_owned();
    if let Some(written) = &entry.prefix {
        let given = scope.expand_public(written);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
        prefix = given.text.trim_end_matches(':').into();
        if prefix.is_empty() || !prefix.chars().all(is_plain) {
            scope.invalid(&given, written.span, "`prefix` takes letters, digits and `-_.:`");
        }
    }
    let tls = entry.tls.as_ref().map(|entry| tls(&mut scope, entry)).unwrap_or_default();
    let is_complete = scope.check_complete(|| "`shared_state`".into());
    Some(is_complete.map(|()| SharedStateSettings {
        url: Secret::new(url.text.trim()),
        prefix,
        tls,
    }))
}
