//! Splits a JSON object or array one level deep, without parsing its values.
//!
//! The JSON must be valid already, so that finding the separators is all there is to do.

/// Yields an array's items, or an object's keys and values in turn, without the white space around
/// them. A key comes with its quotes.
pub struct Parts<'a> {
    /// The text after the opening bracket, or after the last separator that was passed.
    unread: &'a [u8],
}

impl<'a> Parts<'a> {
    /// `container` begins with its opening bracket.
    pub fn new(container: &'a [u8]) -> Self {
        Self { unread: container.get(1..).unwrap_or_default() }
    }

    /// How many bytes follow the last separator that was passed.
    pub fn unread_length(&self) -> usize {
        self.unread.len()
    }

    /// Whether an object has no more members.
    pub fn is_at_end(&self) -> bool {
        matches!(self.unread.trim_ascii_start(), [] | [b'}'])
    }

    /// The fast path for an object's next key, which it returns without the quotes.
    ///
    /// If the key has an escape, nothing is consumed, and `next` yields it.
    pub fn next_plain_key(&mut self) -> Option<&'a [u8]> {
        let text = self.unread.trim_ascii_start().strip_prefix(b"\"")?;
        let (key, rest) = text.split_at(plain_length(text));
        self.unread = rest.strip_prefix(b"\"")?.trim_ascii_start().strip_prefix(b":")?;
        Some(key)
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let text = self.unread;
        let mut at = 0;
        let mut depth = 0_usize;
        loop {
            match text.get(at)? {
                b'"' => at = closing_quote(text, at)?,
                b',' | b':' | b'}' | b']' if depth == 0 => break,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            at += 1;
        }
        self.unread = &text[at + 1..];
        let part = text[..at].trim_ascii();
        // Only an empty container has nothing before its separator.
        if part.is_empty() { None } else { Some(part) }
    }
}

/// Whether `text` can be put in JSON's quotes as it is, with no escapes.
pub fn is_plain(text: &[u8]) -> bool {
    plain_length(text) == text.len()
}

/// The index of the quote that ends the string which begins at `opening`.
pub fn closing_quote(text: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += plain_length(text.get(at..)?);
        if *text.get(at)? == b'"' {
            return Some(at);
        }
        // Skip a backslash and the byte that it escapes.
        at += 2;
    }
}

/// How many bytes come before the first quote, backslash or control character.
///
/// It tests eight bytes at once in a `u64` (SWAR). `memchr` is slower here, because most strings
/// end before its setup has paid off.
#[inline(always)]
fn plain_length(text: &[u8]) -> usize {
    let repeated = |byte: u8| u64::from_le_bytes([byte; 8]);
    // Sets the high bit of the first byte that is less than `limit`. The subtraction's borrow may
    // set it in later bytes too, so only the lowest set bit has a meaning.
    let bytes_below =
        |word: u64, limit| word.wrapping_sub(repeated(limit)) & !word & repeated(0x80);
    // The XOR turns equal bytes into zero.
    let bytes_equal = |word: u64, byte| bytes_below(word ^ repeated(byte), 1);

    let mut rest = text;
    while let Some((word, after_word)) = rest.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        let found = bytes_equal(word, b'"') | bytes_equal(word, b'\\') | bytes_below(word, b' ');
        if found != 0 {
            return text.len() - rest.len() + found.trailing_zeros() as usize / 8;
        }
        rest = after_word;
    }
    let tail = rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' '));
    text.len() - rest.len() + tail.count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Json;

    #[test]
    fn plain_text_ends_at_just_the_bytes_that_json_escapes_wherever_they_stand() {
        for &filler in b" !#[]\x7f\x80\xa2\xff" {
            for at in 0..20 {
                for byte in 0..=u8::MAX {
                    let mut text = [filler; 20];
                    text[at] = byte;
                    let is_escaped = Json::of(&char::from(byte)).as_bytes().starts_with(b"\"\\");
                    assert_eq!(plain_length(&text), if is_escaped { at } else { 20 }, "{text:?}");
                }
            }
        }
    }
}
