//! Objects and envelopes, against serde_json's own reading.

use bytes::Bytes;
use fastrand::Rng;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{for_seeds, pick, string};
use crate::protocol::{Json, JsonError, Message, Object, Outline, is_id, split_batch};

fn space(rng: &mut Rng) -> &'static str {
    pick(rng, "||||| |\n|\r\n|\t")
}

fn text(rng: &mut Rng) -> String {
    format!("\"{}\"", string(rng, r#"a|\u0061|id|é|\"|\\|\n|\ud83d\ude00|{|}|[|]|,|:| "#, 3))
}

fn joined(rng: &mut Rng, open: char, parts: Vec<String>, close: char) -> String {
    let parts: Vec<_> = parts.iter().map(|it| [space(rng), it, space(rng)].concat()).collect();
    format!("{open}{}{close}", parts.join(","))
}

fn member(rng: &mut Rng, key: &str, value: &str) -> String {
    [key, space(rng), ":", space(rng), value].concat()
}

fn object(rng: &mut Rng, depth: usize) -> String {
    let one = |rng: &mut Rng| {
        let (key, value) = (text(rng), value(rng, depth));
        member(rng, &key, &value)
    };
    let members = (0..rng.usize(..4)).map(|_| one(rng)).collect();
    joined(rng, '{', members, '}')
}

fn value(rng: &mut Rng, depth: usize) -> String {
    match rng.u8(..if depth == 0 { 2 } else { 4 }) {
        0 => pick(rng, "null|true|false|0|7|-12|1.50|2e3").into(),
        1 => text(rng),
        2 => object(rng, depth - 1),
        _ => {
            let items = (0..rng.usize(..3)).map(|_| value(rng, depth - 1)).collect();
            joined(rng, '[', items, ']')
        }
    }
}

/// Often a well-formed message.
pub fn envelope(rng: &mut Rng) -> String {
    let mut members = vec![r#""jsonrpc":"2.0""#.to_owned()];
    for key in ["id", "method", "params", "result", "error"] {
        let value = match (key, rng.u8(..10)) {
            (_, 0..4) => continue,
            (_, 4) => value(rng, 2),
            ("id", 5..8) => rng.i32(..).to_string(),
            ("id" | "method", _) => text(rng),
            _ => object(rng, 2),
        };
        members.push(member(rng, &format!("\"{key}\""), &value));
    }
    rng.shuffle(&mut members);
    joined(rng, '{', members, '}')
}

fn damaged(rng: &mut Rng, text: String) -> Bytes {
    let mut bytes = text.into_bytes();
    for _ in 0..rng.usize(..4).saturating_sub(1) {
        let at = rng.usize(..=bytes.len());
        let end = (at + rng.usize(..3)).min(bytes.len());
        bytes.splice(at..end, rng.choice(*b"\"\\{}[],:-0e \n\0\xff\xc3"));
    }
    bytes.into()
}

/// Half a surrogate pair and a huge number are JSON that a `Value` cannot hold. They pass through.
fn read(bytes: &[u8]) -> Option<Option<Value>> {
    let is_json =
        str::from_utf8(bytes).is_ok_and(|it| serde_json::from_str::<IgnoredAny>(it).is_ok());
    let tree = serde_json::from_slice(bytes).ok();
    (is_json == tree.is_some()).then_some(tree)
}

#[test]
fn an_object_has_the_members_that_serde_json_finds() {
    for_seeds(4000, |rng| {
        let text = if rng.bool() { object(rng, 3) } else { value(rng, 3) };
        let bytes = damaged(rng, text);
        let (whole, split) = (Json::parse(bytes.clone()), Object::parse(&bytes));
        let Some(tree) = read(&bytes) else { return };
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
    });
}

#[test]
fn a_value_that_is_taken_apart_at_every_level_is_what_serde_json_reads() {
    fn taken_apart(json: &Json) -> Option<Value> {
        let member = |(key, value): (_, &Json)| Some((String::from(key), taken_apart(value)?));
        match json.items() {
            Some(items) => items.iter().map(taken_apart).collect(),
            None if json.is_object() => json.object().ok()?.iter().map(member).collect(),
            None => json.read(),
        }
    }
    for_seeds(4000, |rng| {
        let text = [space(rng), &value(rng, 4), space(rng)].concat();
        let json = Json::parse(text.clone().into()).unwrap();
        let expected = json.check_keys().ok().map(|()| serde_json::from_str(&text).unwrap());
        assert_eq!(taken_apart(&json), expected, "{text}");
    });
}

#[test]
fn depth_is_counted_exactly_whatever_the_strings_hold() {
    for_seeds(200, |rng| {
        let (depth, mut nested) = (rng.usize(125..133), text(rng));
        for _ in 0..depth {
            nested = match rng.bool() {
                true => format!("[{},{nested}]", text(rng)),
                false => format!("{{{}:{nested}}}", text(rng)),
            };
        }
        assert_eq!(Json::parse(nested.into()).is_ok(), depth <= 128);
    });
}

#[test]
fn a_message_leaves_on_one_line_and_means_what_it_meant() {
    for_seeds(4000, |rng| {
        let text = envelope(rng);
        let bytes = damaged(rng, text);
        let parsed = Message::parse(&bytes);
        let Some(tree) = read(&bytes) else { return };
        let message = parsed.unwrap_or_else(Message::from);
        let line = Bytes::from(message.to_bytes());
        assert!(!line.contains(&b'\n') && !line.contains(&b'\r'), "{bytes:?}");
        assert_eq!(Message::parse(&line).unwrap().to_bytes(), line, "{bytes:?}");
        let (came, left) = (tree.unwrap_or_default(), read(&line).unwrap().unwrap());
        let same = |key: &str| left.get(key).is_none_or(|it| *it == came[key]);
        assert!(same("id") && same("method") && same("result"), "{bytes:?}");
        assert!(same("params") || came["params"].is_null() && left["params"] == json!({}));
    });
}

#[test]
fn an_envelope_is_unreadable_just_where_its_object_is() {
    for_seeds(4000, |rng| {
        let one = |rng: &mut Rng| {
            let key = pick(rng, r#""jsonrpc"|"id"|"\u0069d"|"result"|"a"|"\u0061"|""|"\ud83d""#);
            let value = value(rng, 1);
            member(rng, key, &value)
        };
        let members = (0..rng.usize(..5)).map(|_| one(rng)).collect();
        let bytes = Bytes::from(joined(rng, '{', members, '}'));
        let is_unreadable =
            Message::parse(&bytes).is_err_and(|it| it.error.message.starts_with("Unreadable"));
        assert_eq!(is_unreadable, Object::parse(&bytes).is_err(), "{bytes:?}");
    });
}

#[test]
fn an_outline_has_the_id_of_its_message() {
    for_seeds(2000, |rng| {
        let bytes = Bytes::from(envelope(rng));
        let object = Object::parse(&bytes).unwrap();
        let id = object.get("id").cloned().filter(is_id);
        let is_answer = object.get("result").or(object.get("error")).is_some();
        assert_eq!(Outline::of(&bytes), Outline { id, is_answer }, "{bytes:?}");
    });
}

#[test]
fn a_batch_has_the_items_that_serde_json_finds() {
    for_seeds(1000, |rng| {
        let items = (0..rng.usize(..4)).map(|_| envelope(rng)).collect();
        let text = [space(rng), &joined(rng, '[', items, ']')].concat();
        let bytes = damaged(rng, text);
        let split = split_batch(&bytes).and_then(Result::ok);
        let Some(tree) = read(&bytes) else { return };
        let items = split.map(|all| all.iter().map(|it| read(it).unwrap().unwrap()).collect());
        assert_eq!(items, tree.filter(Value::is_array), "{bytes:?}");
    });
}
