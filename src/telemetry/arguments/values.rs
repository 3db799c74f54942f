//! Walks the strings and numbers in JSON text, in one pass and without building a tree.

use std::borrow::Cow;

use super::unescape::{backslash_escape, decode};

/// One string or number.
pub struct Scalar<'a> {
    /// A string without its quotes, or a number.
    written: &'a [u8],
    /// Whether it is an object's key rather than a value.
    pub is_key: bool,
    /// How many arrays and objects it is inside.
    pub depth: usize,
}

impl<'a> Scalar<'a> {
    pub fn text(&self) -> Cow<'a, [u8]> {
        if !self.written.contains(&b'\\') {
            return self.written.into();
        }
        let mut text = Vec::with_capacity(self.written.len());
        decode(self.written, backslash_escape, |byte, _| text.push(byte));
        text.into()
    }
}

/// It takes any bytes, and makes what it can of those that are not JSON.
pub fn scalars(json: &[u8]) -> impl Iterator<Item = Scalar<'_>> {
    let mut rest = json;
    let mut depth = 0_usize;
    std::iter::from_fn(move || {
        loop {
            let (first, after_first) = rest.split_first()?;
            match first {
                b'"' => {
                    let (written, closing) = after_first.split_at(string_length(after_first));
                    rest = closing.get(1..).unwrap_or_default();
                    let is_key = rest.trim_ascii_start().starts_with(b":");
                    return Some(Scalar { written, is_key, depth });
                }
                b'0'..=b'9' => {
                    let in_number = |byte: &&u8| byte.is_ascii_digit() || b".eE+-".contains(byte);
                    let written;
                    (written, rest) = rest.split_at(rest.iter().take_while(in_number).count());
                    return Some(Scalar { written, is_key: false, depth });
                }
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            rest = after_first;
        }
    })
}

/// How far it is to the quote that closes a string.
fn string_length(bytes: &[u8]) -> usize {
    let mut escaped_until = 0;
    for position in memchr::memchr2_iter(b'"', b'\\', bytes) {
        if position < escaped_until {
            continue;
        }
        if bytes[position] == b'"' {
            return position;
        }
        escaped_until = position + 2;
    }
    bytes.len()
}
