//! Matches gjson's patterns: `*` is any bytes, `?` is one, and `\` escapes.
//!
//! The crate's own matcher tries every place for every `*`. With two of them, as in `*a*b*`, its
//! time is the square of the text's length.

/// Only the latest `*` is ever tried at another place, which is enough.
pub fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.as_bytes(), text.as_bytes());
    // The pattern after the latest `*`, and the text that it was last tried on.
    let mut retry = None;
    loop {
        (pattern, text) = match (pattern, text) {
            ([], []) | ([b'*'], _) => return true,
            ([b'*', rest @ ..], _) => *retry.insert((rest, text)),
            ([b'?', rest @ ..], [_, unread @ ..]) => (rest, unread),
            ([b'\\', wanted, rest @ ..], [byte, unread @ ..]) if wanted == byte => (rest, unread),
            ([wanted, rest @ ..], [byte, unread @ ..]) if wanted == byte && *byte != b'\\' => {
                (rest, unread)
            }
            _ => match retry {
                Some((rest, [_, unread @ ..])) => *retry.insert((rest, unread)),
                _ => return false,
            },
        };
    }
}
