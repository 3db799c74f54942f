//! The escaper of every template, which `askama.toml` names: text stays text, and all of it shows.

use std::fmt::{self, Write};

use askama::filters::{Escaper, Html};
use serde_json::Value;

use crate::util::is_invisible;

/// Escapes HTML, and spells out the characters that [`is_invisible`] finds, as in `\u{202e}`.
#[derive(Clone, Copy)]
pub struct VisibleHtml;

impl Escaper for VisibleHtml {
    fn write_escaped_str<W: Write>(&self, mut out: W, text: &str) -> fmt::Result {
        let mut written = 0;
        for (at, character) in text.match_indices(is_invisible) {
            // The two together are an ordinary line break.
            if text[at..].starts_with("\r\n") {
                continue;
            }
            Html.write_escaped_str(&mut out, &text[written..at])?;
            write!(out, "{}", character.escape_default())?;
            written = at + character.len();
        }
        Html.write_escaped_str(out, &text[written..])
    }
}

/// JSON with each invisible character as an escape, so that a page carries it unchanged.
pub fn visible_json(value: &Value) -> String {
    let mut json = String::new();
    for character in value.to_string().chars() {
        if is_invisible(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                json += &format!("\\u{unit:04x}");
            }
        } else {
            json.push(character);
        }
    }
    json
}
