//! Where the parts of an object or array end, in JSON that is known to be valid.

/// An array's items, or an object's keys and values in turn, without the space around them.
pub fn parts(container: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = container.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (mut at, mut depth) = (0, 0_usize);
        loop {
            match rest.get(at)? {
                b'"' => at = closing_quote(rest, at)?,
                b',' | b':' | b'}' | b']' if depth == 0 => break,
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            at += 1;
        }
        let part = rest[..at].trim_ascii();
        rest = &rest[at + 1..];
        (!part.is_empty()).then_some(part)
    })
}

fn closing_quote(text: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}
