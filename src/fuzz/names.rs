//! Names survive being written and read back: in headers, in normalized URIs and in rules.

use http::{HeaderMap, HeaderValue};

use super::random::{for_seeds, pick, random_string};
use crate::policy::{RuleTarget, normalize_uri};
use crate::protocol::headers::{self, NAME};

const HEADER_PIECES: &str = "a|=?base64?|?=|=|?|YQ==|/w==| |\t|\r\n|\0|\x7f|é|\u{a0}|😀";
const SCHEMES: &str = "file:|FILE://|file:///|http://|HTTPS:|notes://|urn:|";
const URI_PIECES: &str = "a|B|é|/|/|\\|.|..|:|:80|@|?|#|*| |\t|localhost|\
                       %|%25|%2e|%2F|%5c|%3A|%3f|%40|%20|%09|%0A|%00|%c3|41|0|9";

/// Normalizing stops at a `..` that servers disagree on, so such a URI need not be stable.
fn is_ambiguous(uri: &str) -> bool {
    uri.contains("..")
}

#[test]
fn a_header_carries_any_text_and_agrees_with_no_other() {
    for_seeds(5000, |rng| {
        let text = random_string(rng, HEADER_PIECES, 5);
        let other = random_string(rng, HEADER_PIECES, 2);
        let value = headers::encode(&text);
        assert!(value.to_str().is_ok_and(|sent| sent.trim() == sent), "{text:?}");
        let map = HeaderMap::from_iter([(NAME, value)]);
        assert!(headers::check(&map, &NAME, |given| given == text).is_ok(), "{text:?}");
        assert_eq!(headers::check(&map, &NAME, |given| given == other).is_ok(), other == text);
        if let Ok(raw) = HeaderValue::from_str(&text) {
            let needs_no_encoding = text.is_ascii() && !text.starts_with("=?base64?");
            let checked =
                headers::check(&HeaderMap::from_iter([(NAME, raw)]), &NAME, |given| given == text);
            assert!(checked.is_ok() || !needs_no_encoding, "{text:?}");
        }
    });
}

/// The normal form may be what a server is sent, so it must hide nothing from the rules either.
#[test]
fn a_normal_uri_stays_as_it_is() {
    for_seeds(20_000, |rng| {
        let uri = [pick(rng, SCHEMES), &random_string(rng, URI_PIECES, 8)].concat();
        let normal = normalize_uri(&uri);
        assert!(is_ambiguous(&normal) || normalize_uri(&normal) == normal, "{uri:?}: {normal:?}");
    });
}

#[test]
fn a_rule_reads_back_as_it_is_shown() {
    for_seeds(5000, |rng| {
        let start = pick(rng, "|*|a/|*/|a/prompt:|a/resource:|a/resource:file:///");
        let written = [start, &random_string(rng, URI_PIECES, 4)].concat();
        let Ok(target) = RuleTarget::parse(&written) else { return };
        let shown = target.to_string();
        assert!(
            is_ambiguous(&shown) || RuleTarget::parse(&shown).ok() == Some(target),
            "{written:?}"
        );
    });
}
