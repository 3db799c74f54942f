//! Masks the values of arguments in a text that may quote them whole, in part, or escaped.
//!
//! The text is short and the arguments may be huge. So it is the text that is decoded and indexed,
//! and each value is then read once.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::unescape::{Escape, backslash_escape, decode, html_escape, percent_escape};
use super::values::scalars;
use crate::secret::MASK;
use crate::telemetry::text::truncate;

/// A shorter value, such as `1` or `asc`, would mask more of a message's own words than quotes.
const MIN_VALUE_BYTES: usize = 4;
/// A shorter value is masked only as a whole word.
const MIN_DISTINCTIVE_BYTES: usize = 8;
/// Any part of a value that is this long counts as a quote of it.
const PART_BYTES: usize = 12;
/// The least that is masked of a value's start or end, next to where a server has cut it.
const MIN_CUT_BYTES: usize = 3;
/// How far to look beyond what is kept, so that a value which straddles the limit is found.
const LOOKAHEAD_BYTES: usize = 128;
const ESCAPES: [Escape; 3] = [backslash_escape, percent_escape, html_escape];
const ELLIPSES: [&[u8]; 2] = [b"...", "…".as_bytes()];
const PLAIN_WORDS: [&[u8]; 4] = [b"true", b"false", b"null", b"none"];

/// The first `max_bytes` of `text`, without the values in `arguments`, each of which is JSON.
pub fn mask_arguments<'a>(
    text: &str,
    max_bytes: usize,
    arguments: impl IntoIterator<Item = &'a [u8]>,
) -> String {
    let readings = readings(truncate(text, max_bytes + LOOKAHEAD_BYTES));
    let mut finder = QuoteFinder::new(&readings);
    for json in arguments {
        for value in scalars(json).filter(|scalar| !scalar.is_key) {
            let value = value.text();
            finder.find(&value);
            // Models often send an object as its JSON text.
            if matches!(value.first(), Some(b'{' | b'[')) {
                for inner in scalars(&value).filter(|scalar| !scalar.is_key) {
                    finder.find(&inner.text());
                }
            }
        }
    }

    let mut masked = String::new();
    let mut was_quoted = false;
    for (index, character) in truncate(text, max_bytes).char_indices() {
        let is_quoted = finder.quoted.contains_any_in_range(index..index + character.len_utf8());
        if !is_quoted {
            masked.push(character);
        } else if !was_quoted {
            masked.push_str(MASK);
        }
        was_quoted = is_quoted;
    }
    masked.truncate(masked.floor_char_boundary(max_bytes));
    masked
}

/// The text with some of its escapes undone.
#[derive(Default)]
struct Reading {
    bytes: Vec<u8>,
    /// For each byte, the part of the text that it came from.
    sources: Vec<Range<usize>>,
}

/// The text as it is, and with one or two layers of escapes undone, as in JSON inside JSON.
fn readings(text: &str) -> Vec<Reading> {
    let sources = (0..text.len()).map(|index| index..index + 1).collect();
    let mut readings = vec![Reading { bytes: text.into(), sources }];
    let mut layer = 0..1;
    for _ in 0..2 {
        for index in layer.clone() {
            for escape in ESCAPES {
                let decoded = readings[index].decode(escape);
                if readings.iter().all(|known| known.bytes != decoded.bytes) {
                    readings.push(decoded);
                }
            }
        }
        layer = layer.end..readings.len();
    }
    for reading in &mut readings {
        fold(&mut reading.bytes);
    }
    readings
}

impl Reading {
    fn decode(&self, escape: Escape) -> Self {
        let mut decoded = Self::default();
        decode(&self.bytes, escape, |byte, source| {
            decoded.bytes.push(byte);
            decoded.sources.push(self.source_of(source));
        });
        decoded
    }

    fn source_of(&self, range: Range<usize>) -> Range<usize> {
        self.sources[range.start].start..self.sources[range.end - 1].end
    }
}

/// Makes letter case alike, and the `+` of a form like the space that it may stand for.
fn fold(bytes: &mut [u8]) {
    for byte in bytes {
        *byte = if *byte == b'+' { b' ' } else { byte.to_ascii_lowercase() };
    }
}

/// What a piece of the text would have to be of a value, to count as a quote.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Piece {
    /// The whole of a short value, or any part of a long one.
    Anywhere,
    /// Its start, because the text is cut right after.
    Start,
    /// Its end, because the text is cut right before.
    End,
}

struct QuoteFinder<'a> {
    /// For each kind of `Piece`, where in the text those are that have not been found yet.
    pieces: [HashMap<&'a [u8], Vec<Range<usize>>>; 3],
    /// The pairs of adjacent bytes in the text. They rule out most of a value without a lookup.
    pairs: FixedBitSet,
    /// The bytes of the text that are to be masked.
    quoted: FixedBitSet,
}

impl<'a> QuoteFinder<'a> {
    fn new(readings: &'a [Reading]) -> Self {
        let mut finder = Self {
            pieces: Default::default(),
            pairs: FixedBitSet::with_capacity(1 << 16),
            quoted: FixedBitSet::with_capacity(readings[0].bytes.len()),
        };
        for reading in readings {
            for pair in reading.bytes.windows(2) {
                finder.pairs.insert(pair_index(pair));
            }
            for length in MIN_CUT_BYTES..=PART_BYTES {
                for end in length..=reading.bytes.len() {
                    finder.add_piece(reading, end - length..end);
                }
            }
        }
        finder
    }

    fn add_piece(&mut self, reading: &'a Reading, range: Range<usize>) {
        let before = &reading.bytes[..range.start];
        let after = &reading.bytes[range.end..];
        let starts_word = !before.last().is_some_and(u8::is_ascii_alphanumeric);
        let ends_word = !after.first().is_some_and(u8::is_ascii_alphanumeric);
        let is_cut_before = ELLIPSES.iter().any(|ellipsis| before.ends_with(ellipsis));
        // Remora itself keeps only the start of a long answer, and marks no cut.
        let is_cut_after =
            after.is_empty() || ELLIPSES.iter().any(|ellipsis| after.starts_with(ellipsis));
        for (kind, applies) in [
            (Piece::Anywhere, range.len() >= MIN_DISTINCTIVE_BYTES || starts_word && ends_word),
            (Piece::Start, starts_word && is_cut_after),
            (Piece::End, is_cut_before && ends_word),
        ] {
            if applies {
                let places = self.pieces[kind as usize].entry(&reading.bytes[range.clone()]);
                places.or_default().push(reading.source_of(range.clone()));
            }
        }
    }

    /// Marks every quote of `value`.
    fn find(&mut self, value: &[u8]) {
        let value = value.trim_ascii();
        if value.len() < MIN_VALUE_BYTES
            || PLAIN_WORDS.iter().any(|word| value.eq_ignore_ascii_case(word))
        {
            return;
        }
        if value.len() < PART_BYTES {
            self.mark(Piece::Anywhere, value);
        } else {
            self.find_parts(value);
        }
        // A word of letters and digits may be the password in a connection string or a command.
        for word in value.split(|byte| !byte.is_ascii_alphanumeric()) {
            if (MIN_VALUE_BYTES..PART_BYTES).contains(&word.len())
                && word.iter().any(u8::is_ascii_digit)
                && word.iter().any(u8::is_ascii_alphabetic)
            {
                self.mark(Piece::Anywhere, word);
            }
        }
        for length in MIN_CUT_BYTES..value.len().min(PART_BYTES) {
            self.mark(Piece::Start, &value[..length]);
            self.mark(Piece::End, &value[value.len() - length..]);
        }
    }

    fn find_parts(&mut self, value: &[u8]) {
        // How many of the bytes before `end` have only pairs that the text has too.
        let mut run = 1;
        for end in 2..=value.len() {
            run = if self.pairs.contains(pair_index(&value[end - 2..end])) { run + 1 } else { 1 };
            if run >= PART_BYTES {
                self.mark(Piece::Anywhere, &value[end - PART_BYTES..end]);
            }
        }
    }

    /// The piece is removed, so that values which repeat it do not repeat the work.
    fn mark(&mut self, kind: Piece, piece: &[u8]) {
        // Values are folded piece by piece, since a whole one may be huge.
        let folded = &mut [0; PART_BYTES][..piece.len()];
        folded.copy_from_slice(piece);
        fold(folded);
        for place in self.pieces[kind as usize].remove(&*folded).unwrap_or_default() {
            self.quoted.insert_range(place);
        }
    }
}

fn pair_index(pair: &[u8]) -> usize {
    let mut pair = [pair[0], pair[1]];
    fold(&mut pair);
    u16::from_be_bytes(pair).into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn mask(arguments: &Value, text: &str) -> String {
        mask_arguments(text, 1024, [arguments.to_string().as_bytes()])
    }

    #[test]
    fn a_nested_value_is_masked_in_every_spelling() {
        let arguments = json!({"login": [{"password": "p\"ä w/&😀"}]});
        for spelling in [
            "p\"ä w/&😀",
            "P\"ä W/&😀",
            r#"p\"\u00e4 w\/\u0026\ud83d\ude00"#,
            r#"p\\\"ä w/&😀"#,
            r#"p"\xe4 w/&\u{1f600}"#,
            "p%22%C3%A4%20w%2F%26%F0%9F%98%80",
            "p%22%c3%a4+w/%26%f0%9f%98%80",
            "p%5C%22ä%20w/&😀",
            "p&quot;&#228; w&#x2F;&amp;😀",
        ] {
            let text = format!("bad password <{spelling}> in login");
            assert_eq!(mask(&arguments, &text), "bad password <***> in login", "{spelling}");
        }
    }

    #[test]
    fn what_is_left_of_a_cut_value_is_masked() {
        let arguments = json!({"a": "correct-horse-battery-staple", "b": "tr0ub4dor&3"});
        for (text, masked) in [
            ("input_value='correct-horse-b...ry-staple'", "input_value='***...***'"),
            ("{'b': 'tr0…', 'a': '...aple'}", "{'b': '***…', 'a': '...***'}"),
            ("near \"horse-battery\"", "near \"***\""),
            ("HTTP 400: correct-h", "HTTP 400: ***"),
        ] {
            assert_eq!(mask(&arguments, text), masked);
        }
    }

    #[test]
    fn a_value_that_straddles_the_limit_is_masked() {
        let masked = mask_arguments("wrong: hunter2hunter2!", 10, [&br#"["hunter2hunter2"]"#[..]]);
        assert_eq!(masked, "wrong: ***");
    }

    #[test]
    fn numbers_and_the_secrets_inside_a_value_are_masked() {
        let arguments =
            json!({"pin": 4711, "db": "pg://a:hunter2@db", "json": r#"{"k":"swordf"}"#});
        assert_eq!(mask(&arguments, "4711, hunter2 or swordf?"), "***, *** or ***?");
    }

    #[test]
    fn names_and_trivial_values_leave_a_message_readable() {
        let arguments =
            json!({"limit": 1, "flag": "true", "sort": "asc", "mode": "pass", "no": null});
        let text = "limit must be 1 or true, not null; asc passwords";
        assert_eq!(mask(&arguments, text), text);
    }

    #[test]
    fn any_text_and_any_bytes_are_taken() {
        let pieces = ["\\", "\\u", "d83d", "{", "}", "\"", "%", "4", "&#", ";", "é", "...", "abcd"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = || -> String {
            (0..random.usize(..30)).map(|_| pieces[random.usize(..pieces.len())]).collect()
        };
        for _ in 0..2000 {
            assert!(mask_arguments(&text(), 40, [text().as_bytes()]).len() <= 40);
        }
    }
}
