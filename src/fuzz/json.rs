//! Objects and envelopes, against serde_json's own reading.

use bytes::Bytes;
use fastrand::Rng;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::json_text::{
    container, envelope, json_string, maybe_damage, member, object, random_space, value,
};
use super::random::{for_seeds, pick};
use crate::protocol::{Json, JsonError, Message, Object, Outline, is_id, split_batch};

/// Whether `bytes` are valid JSON that a `Value` cannot hold, such as half a surrogate pair or a
/// huge number. Remora passes those through, so there is nothing to compare them with.
fn is_beyond_value(bytes: &[u8]) -> bool {
    let is_json =
        str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    is_json && reference_parse(bytes).is_none()
}

/// What serde_json reads, or `None` if it refuses the bytes.
fn reference_parse(bytes: &[u8]) -> Option<Value> {
    serde_json::from_slice(bytes).ok()
}

/// `input` is what a client or a server sent as one message.
pub fn check_envelope(input: &[u8]) {
    let bytes = Bytes::copy_from_slice(input);
    check_object(bytes.clone());
    check_message(bytes.clone());
    check_batch(bytes.clone());
    if Object::parse(&bytes).is_ok() {
        check_outline(bytes);
    }
}

fn check_object(bytes: Bytes) {
    let whole = Json::parse(bytes.clone());
    let split = Object::parse(&bytes);
    if is_beyond_value(&bytes) {
        return;
    }
    let tree = reference_parse(&bytes);
    assert_eq!(whole.as_ref().ok().and_then(Json::read), tree, "{bytes:?}");
    match split {
        Ok(object) => {
            let member = |(key, value): (_, &Json)| (String::from(key), value.read().unwrap());
            let members: Vec<(String, Value)> = object.iter().map(member).collect();
            let expected = tree.unwrap().as_object().unwrap().clone();
            assert_eq!(members, Vec::from_iter(expected), "{bytes:?}");
            assert_eq!(Object::parse(&object.to_json().into_bytes()).unwrap(), object);
        }
        Err(JsonError::DuplicateKey(key)) => {
            assert!(tree.unwrap().get(key).is_some(), "{bytes:?}");
            assert!(whole.unwrap().check_keys().is_err());
        }
        Err(_) => assert!(!tree.is_some_and(|tree| tree.is_object()), "{bytes:?}"),
    }
}

fn check_message(bytes: Bytes) {
    let parsed = Message::parse(&bytes);
    if is_beyond_value(&bytes) {
        return;
    }
    let tree = reference_parse(&bytes);
    let message = parsed.unwrap_or_else(Message::from);
    let line = Bytes::from(message.to_bytes());
    assert!(!line.contains(&b'\n') && !line.contains(&b'\r'), "{bytes:?}");
    assert_eq!(Message::parse(&line).unwrap().to_bytes(), line, "{bytes:?}");
    let received = tree.unwrap_or_default();
    let sent = reference_parse(&line).unwrap();
    let same = |key: &str| sent.get(key).is_none_or(|value| *value == received[key]);
    assert!(same("id") && same("method") && same("result"), "{bytes:?}");
    assert!(same("params") || (received["params"].is_null() && sent["params"] == json!({})));
}

fn check_batch(bytes: Bytes) {
    let split = split_batch(&bytes).and_then(Result::ok);
    if is_beyond_value(&bytes) {
        return;
    }
    let tree = reference_parse(&bytes);
    let items =
        split.map(|items| items.iter().map(|item| reference_parse(item).unwrap()).collect());
    assert_eq!(items, tree.filter(Value::is_array), "{bytes:?}");
}

fn check_outline(bytes: Bytes) {
    let object = Object::parse(&bytes).unwrap();
    // An outline keeps 255 bytes of a member, its key included.
    let id = object.get("id").cloned().filter(|id| is_id(id) && id.as_bytes().len() <= 250);
    let is_response = object.get("result").or(object.get("error")).is_some();
    assert_eq!(Outline::of(&bytes), Outline { id, is_response }, "{bytes:?}");
}

#[test]
fn an_object_has_the_members_that_serde_json_finds() {
    for_seeds(4000, |rng| {
        let text = if rng.bool() { object(rng, 3) } else { value(rng, 3) };
        let bytes = maybe_damage(rng, text);
        check_object(bytes);
    });
}

#[test]
fn a_value_that_is_taken_apart_at_every_level_is_what_serde_json_reads() {
    fn taken_apart(json: &Json) -> Option<Value> {
        let member = |(key, value): (_, &Json)| Some((String::from(key), taken_apart(value)?));
        match json.items() {
            Some(items) => items.map(|item| taken_apart(&item)).collect(),
            None if json.is_object() => json.object().ok()?.iter().map(member).collect(),
            None => json.read(),
        }
    }
    for_seeds(4000, |rng| {
        let text = [random_space(rng), &value(rng, 4), random_space(rng)].concat();
        let json = Json::parse(text.clone().into()).unwrap();
        let expected = json.check_keys().ok().map(|()| serde_json::from_str(&text).unwrap());
        assert_eq!(taken_apart(&json), expected, "{text}");
    });
}

#[test]
fn depth_is_counted_exactly_whatever_the_strings_hold() {
    for_seeds(200, |rng| {
        let depth = rng.usize(125..133);
        let mut nested = json_string(rng);
        for _ in 0..depth {
            nested = if rng.bool() {
                format!("[{},{nested}]", json_string(rng))
            } else {
                format!("{{{}:{nested}}}", json_string(rng))
            };
        }
        assert_eq!(Json::parse(nested.into()).is_ok(), depth <= 128);
    });
}

#[test]
fn a_message_leaves_on_one_line_and_means_what_it_meant() {
    for_seeds(4000, |rng| {
        let text = envelope(rng);
        let bytes = maybe_damage(rng, text);
        check_message(bytes);
    });
}

#[test]
fn an_envelope_is_unreadable_just_where_its_object_is() {
    for_seeds(4000, |rng| {
        let random_member = |rng: &mut Rng| {
            let key = pick(rng, r#""jsonrpc"|"id"|"\u0069d"|"result"|"a"|"\u0061"|""|"\ud83d""#);
            let value = value(rng, 1);
            member(rng, key, &value)
        };
        let members = (0..rng.usize(..5)).map(|_| random_member(rng)).collect();
        let bytes = Bytes::from(container(rng, '{', members, '}'));
        let is_unreadable = Message::parse(&bytes)
            .is_err_and(|malformed| malformed.error.message.starts_with("Unreadable"));
        assert_eq!(is_unreadable, Object::parse(&bytes).is_err(), "{bytes:?}");
    });
}

#[test]
fn an_outline_has_the_id_of_its_message() {
    for_seeds(2000, |rng| {
        let bytes = Bytes::from(envelope(rng));
        check_outline(bytes);
    });
}

#[test]
fn a_batch_has_the_items_that_serde_json_finds() {
    for_seeds(1000, |rng| {
        let items = (0..rng.usize(..4)).map(|_| envelope(rng)).collect();
        let text = [random_space(rng), &container(rng, '[', items, ']')].concat();
        let bytes = maybe_damage(rng, text);
        check_batch(bytes);
    });
}
