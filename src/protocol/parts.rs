//! Where the parts of an object or array end, in JSON that is known to be valid.

/// An array's items, or an object's keys and values in turn, without the space around them.
pub struct Parts<'a>(&'a [u8]);

pub fn parts(container: &[u8]) -> Parts<'_> {
    Parts(container.get(1..).unwrap_or_default())
}

impl<'a> Parts<'a> {
    /// Whether an object has no more members.
    pub fn is_over(&self) -> bool {
        matches!(self.0.trim_ascii_start(), [] | [b'}'])
    }

    /// An object's next key, less its quotes. If it has an escape, it is left for `next`.
    pub fn plain_key(&mut self) -> Option<&'a [u8]> {
        let text = self.0.trim_ascii_start().strip_prefix(b"\"")?;
        let (key, rest) = text.split_at(plain_length(text));
        self.0 = rest.strip_prefix(b"\"")?.trim_ascii_start().strip_prefix(b":")?;
        Some(key)
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let (text, mut at, mut depth) = (self.0, 0, 0_usize);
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
        self.0 = &text[at + 1..];
        Some(text[..at].trim_ascii()).filter(|part| !part.is_empty())
    }
}

/// Whether text is the same in JSON's quotes as it is without them.
pub fn is_plain(text: &[u8]) -> bool {
    plain_length(text) == text.len()
}

fn closing_quote(text: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += plain_length(text.get(at..)?);
        if *text.get(at)? == b'"' {
            return Some(at);
        }
        at += 2;
    }
}

/// How many bytes come before the first quote, backslash or control character.
///
/// Eight are tested at once. Most strings end sooner than `memchr` has set itself up.
#[inline(always)]
fn plain_length(text: &[u8]) -> usize {
    let all = |byte: u8| u64::from_le_bytes([byte; 8]);
    // The lowest bit that is set lies in the first byte that is less than `limit`.
    let below = |word: u64, limit| word.wrapping_sub(all(limit)) & !word & all(0x80);
    let mut rest = text;
    while let Some((word, later)) = rest.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        match below(word ^ all(b'"'), 1) | below(word ^ all(b'\\'), 1) | below(word, b' ') {
            0 => rest = later,
            found => return text.len() - rest.len() + found.trailing_zeros() as usize / 8,
        }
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
        for (filler, at) in
            b" !#[]\x7f\x80\xa2\xff".iter().flat_map(|&it| [it; 20].into_iter().zip(0..))
        {
            for byte in 0..=u8::MAX {
                let mut text = [filler; 20];
                text[at] = byte;
                let is_escaped = Json::of(&char::from(byte)).as_bytes().starts_with(b"\"\\");
                assert_eq!(plain_length(&text), if is_escaped { at } else { 20 }, "{text:?}");
            }
        }
    }
}
