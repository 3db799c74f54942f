//! Text for a terminal or a reviewer.

use crate::policy::Rule;
use crate::util::is_invisible;

/// Such as "1 tool" or "2 tools".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A rule's condition together with its label's. `None` if there is neither.
pub fn condition_text(rule: &Rule) -> Option<String> {
    let sources: Vec<_> = rule.conditions().map(|condition| condition.source()).collect();
    match sources[..] {
        [] => None,
        [only] => Some(only.into()),
        _ => Some(format!("({})", sources.join(") && ("))),
    }
}

/// Spells out what is invisible, and all white space but the space, so that a change to it shows.
pub fn escape_invisible(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_invisible(character) || character.is_whitespace() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
