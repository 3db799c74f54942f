//! Bounds what is kept of text that callers and servers wrote.

/// The start of `text`, cut between characters.
pub fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
