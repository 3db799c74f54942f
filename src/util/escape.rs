//! Keeps text that others wrote from hiding from its reader, or acting on a terminal or in a shell.
//!
//! What a person reads has every [invisible](is_invisible) character spelled out. What a program may
//! read, such as a tool's result, has only those that would steer a terminal.

use std::borrow::Cow;
use std::fmt::{self, Write};

/// Displays untrusted text on one line, with its invisible characters spelled out.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for character in self.0.chars() {
            if character.is_control() || is_invisible(character) {
                write!(f, "{}", character.escape_default())?;
            } else {
                f.write_char(character)?;
            }
        }
        Ok(())
    }
}

/// For text that a person approves. Spells out what [`is_invisible`] lets pass, but in which data
/// could hide: spaces of other widths, blanks at the end of a line, and emoji selectors with no emoji.
pub fn spell_out_blanks(text: &str) -> String {
    let mut spelled = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let content = line.trim_end_matches(['\r', '\n']);
        let (shown, trailing) = content.split_at(content.trim_end().len());
        let mut is_after_symbol = false;
        for character in shown.chars() {
            let is_blank = match character {
                '\u{fe0f}' => !is_after_symbol,
                // The empty Braille pattern.
                '\u{2800}' => true,
                _ => character.is_whitespace() && !character.is_ascii(),
            };
            if is_blank {
                spelled.extend(character.escape_unicode());
            } else {
                spelled.push(character);
            }
            is_after_symbol = !(is_blank || character.is_ascii() || character.is_alphanumeric())
                && character != '\u{fe0f}';
        }
        spelled.extend(trailing.escape_unicode());
        spelled += &line[content.len()..];
    }
    spelled
}

/// Spells out what would steer a terminal. Tabs and the ends of lines stay as they are.
pub fn escape_lines(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (index, character) in text.char_indices() {
        let is_layout = matches!(character, '\t' | '\n') || text[index..].starts_with("\r\n");
        if steers(character) && !is_layout {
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
            _ if steers(character) => escaped += &format!("\\u{:04x}", character as u32),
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
    if !word.contains(steers) {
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

/// Whether a reader would miss `character`, or it would change how the text around it looks.
/// Line feeds, tabs and spaces of any width show as what they are.
pub fn is_invisible(character: char) -> bool {
    match character {
        '\n' | '\t' | ' '..='~' => false,
        _ if steers(character) => true,
        _ if character.is_whitespace() => false,
        // Variation selectors can carry hidden data.
        '\u{fe00}'..='\u{fe0e}' | '\u{e0100}'..='\u{e01ef}' => true,
        // Fillers and joiners count as letters or marks, but have no shape.
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' => true,
        '\u{180b}'..='\u{180f}' | '\u{3164}' | '\u{ffa0}' => true,
        // Other combining marks are ordinary letters in many scripts. `escape_debug` leaves them
        // alone unless they come first, hence the dot.
        _ => format!(".{character}").escape_debug().nth(1) == Some('\\'),
    }
}

/// Whether `character` can end a line, control a terminal or reorder the text around it.
fn steers(character: char) -> bool {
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
    fn blanks_that_could_hide_data_are_spelled_out() {
        assert_eq!(
            spell_out_blanks("a\u{fe0f} ❤\u{fe0f}\u{fe0f}\u{2009}\u{2800}b \t\r\n\tc\n"),
            "a\\u{fe0f} ❤\u{fe0f}\\u{fe0f}\\u{2009}\\u{2800}b\\u{20}\\u{9}\r\n\tc\n"
        );
    }

    #[test]
    fn escaped_json_is_the_same_value() {
        let json = "[\r\"\\\\\u{7f}\u{9b}\u{202e}é\"]";
        assert_eq!(escape_json(json), r#"[ "\\\u007f\u009b\u202eé"]"#);
    }
}
