//! Hiding in every spelling and place, and what has to stay as it is.

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Hider, Hiders, OwnedCredentials, holds_marker};
use crate::protocol::{Json, Object};
use crate::secret::{HIDDEN, MasterKey, Secret};
use crate::store::StateFolder;

const TOKEN: &str = "ntoken/0123456789";

struct Fixture {
    hiders: Hiders,
    state: StateFolder,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let state = StateFolder::at(folder.path()).unwrap();
        Self { hiders: Hiders::new(&state), state, _folder: folder }
    }

    fn hider(&self, values: &[&str]) -> Hider {
        let values = values.iter().copied().map(Secret::new).collect();
        self.hiders.get(&OwnedCredentials { server: "s".into(), user: None, values })
    }
}

fn parse(text: &str) -> Json {
    Json::parse(text.to_owned().into()).unwrap()
}

fn hide(credentials: &[&str], json: &str) -> String {
    Fixture::new().hider(credentials).hide_json(parse(json)).to_string()
}

/// `text` as a JSON string, with each character in any of its spellings.
fn escape_at_random(text: &str, rng: &mut Rng) -> String {
    let mut out = String::from('"');
    for letter in text.chars() {
        let usual = Json::of(&letter).to_string();
        match rng.u8(..10) {
            0 => out.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04x}"))),
            1 => out.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04X}"))),
            2..6 if letter == '/' => out += "\\/",
            _ => out += &usual[1..usual.len() - 1],
        }
    }
    out + "\""
}

#[test]
fn a_credential_is_hidden_behind_any_escapes_at_any_depth_and_the_rest_stays() {
    let letters = ['a', 'n', 'u', '0', '/', '"', '\\', '\t', '<', 'é', '🔑'];
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let mut draw =
            |length| String::from_iter((0..length).map(|_| rng.choice(letters).unwrap()));
        let credential = format!("K{}Z", draw(10));
        let (before, after) = (draw(5), draw(5));
        let depth = rng.usize(1..5);
        let mut text = format!("{before} {credential} {after}");
        for _ in 0..depth {
            text = escape_at_random(&text, &mut rng);
        }
        text = hide(&[&credential], &text);
        for _ in 0..depth {
            text = serde_json::from_str(&text).unwrap_or_else(|error| panic!("{seed}: {error}"));
        }
        assert_eq!(text, format!("{before} {HIDDEN} {after}"), "seed {seed}");
    }
}

#[test]
fn only_the_credential_changes() {
    let json =
        r#"{ "n": 1.0e400, "a":"\u00e9\/\ud800 ntoken\/0123456789", "a":"\ntoken/0123456789"}"#;
    assert_eq!(hide(&[TOKEN], json), json.replacen(r"ntoken\/0123456789", HIDDEN, 1));
}

#[test]
fn a_value_with_nothing_to_hide_is_not_copied() {
    for text in [r#"{"a": "plain"}"#, r#"["\u0030 \/", "AGE-SECRET-KEY-1OTHER"]"#] {
        let value = parse(text);
        let hidden = Fixture::new().hider(&[TOKEN]).hide_json(value.clone());
        assert_eq!(hidden.as_bytes().as_ptr(), value.as_bytes().as_ptr());
    }
}

#[test]
fn twelve_characters_are_the_least_and_overlaps_leave_nothing() {
    assert_eq!(hide(&["eleven-chär"], r#""eleven-chär""#), r#""eleven-chär""#);
    assert_eq!(hide(&["twelve-chars"], r#""xtwelve-charsx""#), format!(r#""x{HIDDEN}x""#));
    let both = ["abcdefghijkl", "ghijklmnopqr"];
    assert_eq!(hide(&both, r#""<abcdefghijklmnopqr>""#), format!(r#""<{HIDDEN}>""#));
}

#[test]
fn numbers_become_strings_and_keys_stay_distinct() {
    let credentials = ["123456789012", "abcdefghijkl"];
    let hidden = hide(&credentials, r#"{"123456789012":-123456789012.5,"abcdefghijkl":12}"#);
    assert_eq!(hidden, format!(r#"{{"{HIDDEN}":"{HIDDEN}","{HIDDEN} (2)":12}}"#));
}

#[test]
fn what_is_opaque_stays_but_only_where_the_protocol_has_it() {
    let message = |other: &str| {
        let image = json!({"type": "image", "data": TOKEN, "_meta": {"data": other}});
        let blob = json!({"uri": other, "blob": TOKEN});
        json!({
            "content": [image, {"type": "resource", "resource": blob}, {"type": "text", "data": other}],
            "contents": [blob],
            "inputRequests": {"q": {"params": {"messages": [{"content": image}], "message": other}}},
            "structuredContent": {"type": "image", "data": other, "blob": other, "nextCursor": other},
            "nextCursor": TOKEN,
            "requestState": TOKEN,
            other: 1,
        })
    };
    let fixture = Fixture::new();
    let sent = Object::parse(&message(TOKEN).to_string().into()).unwrap();
    let hidden = fixture.hider(&[TOKEN]).hide_message(sent);
    assert_eq!(hidden.to_json().read::<Value>().unwrap(), message(HIDDEN));
    assert_eq!(fixture.hiders.count("s"), 10);
}

#[test]
fn the_previous_token_stays_hidden_and_so_does_a_credential_that_is_in_use() {
    let fixture = Fixture::new();
    let values = ["first-0123456789", "second-0123456789", "third-0123456789", "last-0123456789"];
    let known = |hider: &Hider| values.map(|value| hider.hide_text(value) == HIDDEN);

    let still_running = fixture.hider(&values[..1]);
    let mut hider = still_running.clone();
    for value in &values[1..] {
        hider = fixture.hider(&[value]);
    }
    assert_eq!(known(&hider), [true, false, true, true]);

    drop((hider, still_running));
    fixture.hiders.forget_unused();
    let hider = fixture.hider(&[]);
    assert_eq!(known(&hider), [false; 4]);
    for value in values {
        hider.set_tokens("sign-in".into(), vec![Secret::new(value)]);
    }
    assert_eq!(known(&hider), [false, false, true, true]);
}

#[test]
fn the_gateways_key_is_hidden_even_if_it_is_made_later() {
    let fixture = Fixture::new();
    let hider = fixture.hider(&[]);
    let other = MasterKey::generate().to_file_contents();
    assert_eq!(hider.hide_text(other.expose()), other.expose());
    let own = MasterKey::open(&fixture.state).unwrap();
    let expected = format!("# public key: {}\n{HIDDEN}\n", own.public_key());
    assert_eq!(hider.hide_text(own.to_file_contents().expose()), expected);
}

#[test]
fn the_marker_is_found_in_any_spelling_but_not_in_its_words() {
    for json in [
        r#"{"a":["x [hidden by Remora] y"]}"#,
        r#"{"\u005bhidden by Remora]":1}"#,
        r#""{\"a\":\"[hidden\\u0020by Remora]\"}""#,
        r#""?key=%5Bhidden+by+Remora%5D""#,
        r#""?key=[hidden%20by%20Remora]""#,
    ] {
        assert!(holds_marker(&parse(json)), "{json}");
    }
    assert!(!holds_marker(&parse(r#"["hidden by Remora", "\u005b"]"#)));
}
