//! Undoes the escapes with which servers quote a value: those of JSON, Python, Rust, URLs and HTML.

use std::ops::Range;

/// What an escape stands for.
pub enum Unescaped {
    Byte(u8),
    Character(char),
}

/// Reads the escape that some bytes start with, if any, and gives its length too.
pub type Escape = fn(&[u8]) -> Option<(Unescaped, usize)>;

/// Calls `emit` with each byte of the decoded text, and the part of `text` that it came from.
pub fn decode(text: &[u8], escape: Escape, mut emit: impl FnMut(u8, Range<usize>)) {
    let mut start = 0;
    while start < text.len() {
        let (unescaped, length) =
            escape(&text[start..]).unwrap_or((Unescaped::Byte(text[start]), 1));
        let source = start..start + length;
        match unescaped {
            Unescaped::Byte(byte) => emit(byte, source),
            Unescaped::Character(character) => {
                for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                    emit(byte, source.clone());
                }
            }
        }
        start += length;
    }
}

pub fn backslash_escape(text: &[u8]) -> Option<(Unescaped, usize)> {
    let (code, length) = match text.strip_prefix(b"\\")? {
        [b'n', ..] => (0x0a, 2),
        [b'r', ..] => (0x0d, 2),
        [b't', ..] => (0x09, 2),
        [b'b', ..] => (0x08, 2),
        [b'f', ..] => (0x0c, 2),
        [b'x', digits @ ..] => (number(digits.get(..2)?, 16)?, 4),
        [b'u', b'{', digits @ ..] => {
            let count = digits.iter().take(7).position(|&byte| byte == b'}')?;
            (number(&digits[..count], 16)?, count + 4)
        }
        [b'u', digits @ ..] => match number(digits.get(..4)?, 16)? {
            high @ 0xd800..0xdc00 => {
                let low = number(digits[4..].strip_prefix(b"\\u")?.get(..4)?, 16)?;
                (0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff), 12)
            }
            code => (code, 6),
        },
        [byte, ..] if byte.is_ascii_punctuation() => (u32::from(*byte), 2),
        _ => return None,
    };
    Some((Unescaped::Character(char::from_u32(code)?), length))
}

pub fn percent_escape(text: &[u8]) -> Option<(Unescaped, usize)> {
    let code = number(text.strip_prefix(b"%")?.get(..2)?, 16)?;
    Some((Unescaped::Byte(u8::try_from(code).ok()?), 3))
}

pub fn html_escape(text: &[u8]) -> Option<(Unescaped, usize)> {
    let rest = text.strip_prefix(b"&")?;
    let name = &rest[..rest.iter().take(10).position(|&byte| byte == b';')?];
    let character = match name {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        _ => return None,
    };
    Some((Unescaped::Character(character), name.len() + 2))
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
