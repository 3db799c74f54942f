//! The YAML parser's events, with a bound on what the parser holds to produce one.
//!
//! A `[…]` or `{…}` may turn out to be a key, so the parser keeps all of its tokens until it ends,
//! at a hundred bytes each. It has no limit for that, so its input is cut off instead.

use std::cell::Cell;
use std::rc::Rc;

use saphyr_parser::{Event, Marker, Parser, ScanError, Span};

/// In the units of [`weight`]. A member of a JSON object weighs 14, and a list's item 4.
const MAX_READ_AHEAD: usize = 4_000_000;

pub enum YamlError {
    Syntax(ScanError),
    /// What follows this place is over the limit.
    TooLong(Marker),
}

impl YamlError {
    pub const TOO_LONG: &str = "one `[…]` or `{…}` holds more than about half a million values";
}

/// Do not read on after an error.
pub fn yaml_events(text: &str) -> impl Iterator<Item = Result<(Event<'_>, Span), YamlError>> {
    let read_ahead = Rc::new(Cell::new(0));
    let counter = read_ahead.clone();
    let characters = text.chars().take_while(move |&c| {
        counter.set(counter.get() + weight(c));
        counter.get() <= MAX_READ_AHEAD
    });
    let mut last_end = Marker::new(0, 1, 0);
    Parser::new_from_iter(characters).map(move |step| {
        if read_ahead.replace(0) > MAX_READ_AHEAD {
            return Err(YamlError::TooLong(last_end));
        }
        let (event, span) = step.map_err(YamlError::Syntax)?;
        last_end = span.end;
        Ok((event, span))
    })
}

/// Every token starts with one of these characters, or is a plain scalar that follows one.
fn weight(c: char) -> usize {
    match c {
        '"' | '\'' => 1,
        ':' | '?' => 6,
        ',' | '-' | '.' | '[' | ']' | '{' | '}' | '&' | '*' | '!' | '#' | '%' => 4,
        _ => 0,
    }
}
