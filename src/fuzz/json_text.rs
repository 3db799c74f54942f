//! Makes random JSON text, with awkward strings and white space.

use bytes::Bytes;
use fastrand::Rng;

use super::random::{pick, random_string};

pub fn random_space(rng: &mut Rng) -> &'static str {
    pick(rng, "||||| |\n|\r\n|\t")
}

pub fn json_string(rng: &mut Rng) -> String {
    format!("\"{}\"", random_string(rng, r#"a|\u0061|id|é|\"|\\|\n|\ud83d\ude00|{|}|[|]|,|:| "#, 3))
}

/// An object or an array of `parts`.
pub fn container(rng: &mut Rng, open: char, parts: Vec<String>, close: char) -> String {
    let parts: Vec<_> =
        parts.iter().map(|part| [random_space(rng), part, random_space(rng)].concat()).collect();
    format!("{open}{}{close}", parts.join(","))
}

pub fn member(rng: &mut Rng, key: &str, value: &str) -> String {
    [key, random_space(rng), ":", random_space(rng), value].concat()
}

pub fn object(rng: &mut Rng, depth: usize) -> String {
    let random_member = |rng: &mut Rng| {
        let key = json_string(rng);
        let value = value(rng, depth);
        member(rng, &key, &value)
    };
    let members = (0..rng.usize(..4)).map(|_| random_member(rng)).collect();
    container(rng, '{', members, '}')
}

/// Any value, nested at most `depth` levels deep.
pub fn value(rng: &mut Rng, depth: usize) -> String {
    match rng.u8(..if depth == 0 { 2 } else { 4 }) {
        0 => pick(rng, "null|true|false|0|7|-12|1.50|2e3").into(),
        1 => json_string(rng),
        2 => object(rng, depth - 1),
        _ => {
            let items = (0..rng.usize(..3)).map(|_| value(rng, depth - 1)).collect();
            container(rng, '[', items, ']')
        }
    }
}

/// A JSON-RPC envelope with random members. It is always valid JSON, and often a valid message.
pub fn envelope(rng: &mut Rng) -> String {
    let mut members = vec![r#""jsonrpc":"2.0""#.to_owned()];
    for key in ["id", "method", "params", "result", "error"] {
        let value = match (key, rng.u8(..10)) {
            (_, 0..4) => continue,
            (_, 4) => value(rng, 2),
            ("id", 5..8) => rng.i32(..).to_string(),
            ("id" | "method", _) => json_string(rng),
            _ => object(rng, 2),
        };
        members.push(member(rng, &format!("\"{key}\""), &value));
    }
    rng.shuffle(&mut members);
    container(rng, '{', members, '}')
}

/// In half of the cases, overwrites one or two places with a byte that matters to a parser.
pub fn maybe_damage(rng: &mut Rng, text: String) -> Bytes {
    let mut bytes = text.into_bytes();
    for _ in 0..rng.usize(..4).saturating_sub(1) {
        let at = rng.usize(..=bytes.len());
        let end = (at + rng.usize(..3)).min(bytes.len());
        bytes.splice(at..end, rng.choice(*b"\"\\{}[],:-0e \n\0\xff\xc3"));
    }
    bytes.into()
}
