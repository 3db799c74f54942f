//! Walks valid JSON at every depth, in one pass and in constant memory.

use super::parts::closing_quote;

#[derive(Clone, Copy, PartialEq)]
pub enum Token<'a> {
    /// The start of an object or an array.
    Open,
    Close,
    /// As it is written, with its quotes.
    Key(&'a [u8]),
    /// Any value that holds no others.
    Scalar,
}

pub fn tokens(json: &[u8]) -> impl Iterator<Item = Token<'_>> {
    let is_separator = |byte: &u8| matches!(byte, b',' | b':' | ..=b' ');
    let mut rest = json;
    std::iter::from_fn(move || {
        let text = &rest[rest.iter().position(|byte| !is_separator(byte))?..];
        let (token, length) = match text[0] {
            b'{' | b'[' => (Token::Open, 1),
            b'}' | b']' => (Token::Close, 1),
            b'"' => {
                let (string, after) = text.split_at(closing_quote(text, 0)? + 1);
                let is_key = after.trim_ascii_start().starts_with(b":");
                (if is_key { Token::Key(string) } else { Token::Scalar }, string.len())
            }
            _ => {
                let end = text.iter().position(|byte| is_separator(byte) || b"}]".contains(byte));
                (Token::Scalar, end.unwrap_or(text.len()))
            }
        };
        rest = &text[length..];
        Some(token)
    })
}

/// For each value, how many objects and arrays it is inside.
pub fn value_depths(json: &[u8]) -> impl Iterator<Item = usize> {
    let mut depth = 0_usize;
    tokens(json).filter_map(move |token| match token {
        Token::Open => {
            depth += 1;
            Some(depth - 1)
        }
        Token::Scalar => Some(depth),
        Token::Close => {
            depth = depth.saturating_sub(1);
            None
        }
        Token::Key(_) => None,
    })
}
