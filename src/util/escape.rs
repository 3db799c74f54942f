//! Keeps text that others wrote from acting on a terminal or in a shell.

use std::borrow::Cow;
use std::fmt::{self, Write};

/// Displays untrusted text so that it cannot end a line, control a terminal or reorder itself.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for character in self.0.chars() {
            if needs_escaping(character) {
                write!(f, "{}", character.escape_default())?;
            } else {
                f.write_char(character)?;
            }
        }
        Ok(())
    }
}

/// Like [`Escaped`], but tabs and the ends of lines stay as they are.
pub fn escape_lines(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (index, character) in text.char_indices() {
        let is_layout = matches!(character, '\t' | '\n') || text[index..].starts_with("\r\n");
        if needs_escaping(character) && !is_layout {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The same JSON value, spelled so that a terminal can show it.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            // These three can only be white space. The rest can only be inside a string.
            '\t' | '\n' => escaped.push(character),
            '\r' => escaped.push(' '),
            _ if needs_escaping(character) => escaped += &format!("\\u{:04x}", character as u32),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// `word` as one word of a POSIX shell's command line.
pub fn shell_quote(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    if !word.contains(needs_escaping) {
        return format!("'{}'", word.replace('\'', r"'\''")).into();
    }
    // A quote is written in hex too, so that a shell without `$'…'` still sees one word.
    let mut quoted = String::from("$'");
    for byte in word.bytes() {
        if is_plain(byte.into()) {
            quoted.push(byte.into());
        } else {
            quoted += &format!("\\x{byte:02x}");
        }
    }
    (quoted + "'").into()
}

fn needs_escaping(character: char) -> bool {
    let is_line_separator = matches!(character, '\u{2028}' | '\u{2029}');
    // Unicode's `Bidi_Control` property.
    let changes_direction = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    character.is_control() || is_line_separator || changes_direction
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_layout_and_nothing_else_that_steers() {
        assert_eq!(escape_lines("a\tb\r\nc\rd\x1b\u{200f}é\n"), "a\tb\r\nc\\rd\\u{1b}\\u{200f}é\n");
    }

    #[test]
    fn escaped_json_is_the_same_value() {
        let json = "[\r\"\\\\\u{7f}\u{9b}\u{202e}é\"]";
        assert_eq!(escape_json(json), r#"[ "\\\u007f\u009b\u202eé"]"#);
    }
}
