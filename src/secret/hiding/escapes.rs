//! Decoding JSON's escapes in any text, and finding the way back to where they stood.

use std::ops::Range;

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn read_escape(text: &[u8]) -> Option<(char, usize)> {
    let letter = match text.get(1)? {
        b'u' => return read_unicode_escape(text),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        &same @ (b'"' | b'\\' | b'/') => same.into(),
        _ => return None,
    };
    Some((letter, 2))
}

/// Half a surrogate pair is still an escape, so that no match can begin inside it.
fn read_unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let units = std::iter::once(code_unit(text)?).chain(code_unit(&text[6..]));
    let letter = char::decode_utf16(units).next()?.unwrap_or(char::REPLACEMENT_CHARACTER);
    Some((letter, 6 * letter.len_utf16()))
}

/// The number in the `\uXXXX` that `text` starts with.
pub fn code_unit(text: &[u8]) -> Option<u16> {
    let digits: &[u8; 4] = text.strip_prefix(b"\\u")?.first_chunk()?;
    digits
        .iter()
        .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

/// Each escape's place and character. A backslash that starts none is ordinary text.
fn escapes(text: &[u8]) -> impl Iterator<Item = (Range<usize>, char)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let start = at + memchr::memchr(b'\\', &text[at..])?;
            at = start + 1;
            if let Some((letter, length)) = read_escape(&text[start..]) {
                at = start + length;
                return Some((start..at, letter));
            }
        }
    })
}

/// Decodes one level of escapes, in place: a character is never longer than its escape.
pub fn unescape(text: &mut Vec<u8>) {
    let (mut read, mut written) = (0, 0);
    loop {
        let next = escapes(&text[read..]).next();
        let plain_length = next.as_ref().map_or(text.len() - read, |(place, _)| place.start);
        text.copy_within(read..read + plain_length, written);
        written += plain_length;
        let Some((place, letter)) = next else { return text.truncate(written) };
        written += letter.encode_utf8(&mut text[written..]).len();
        read += place.end;
    }
}

/// Turns ranges of the unescaped `text`, which are in order and do not overlap, into its own.
pub fn locate_in_escaped(text: &[u8], ranges: &mut [Range<usize>]) {
    let mut escapes = escapes(text).peekable();
    // How much longer the escapes that have been passed are than their characters.
    let mut extra = 0;
    for offset in ranges.iter_mut().flat_map(|range| [&mut range.start, &mut range.end]) {
        while let Some((place, letter)) =
            escapes.next_if(|(place, _)| place.start < *offset + extra)
        {
            extra += place.len() - letter.len_utf8();
        }
        *offset += extra;
    }
}
