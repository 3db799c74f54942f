//! Finds any of a set of strings in text, however often and in whichever way JSON has escaped them.
//!
//! Text is only decoded if it has an escape for one of the strings' characters. Those escapes are
//! found by the same automaton as the strings, so text without a match is read once.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use super::escapes::{code_unit, locate_in_escaped, unescape};

/// How many levels of JSON within a JSON string are decoded. Each costs a pass over the text.
const MAX_NESTING: usize = 8;
/// In one text. The last match then runs to the text's end, so the rest is hidden whole.
const MAX_MATCHES: usize = 250_000;

pub struct Matcher {
    /// Its patterns are the needles, then the hints, then the starts of escapes. `None` if they
    /// are too large for one, and then all text matches.
    automaton: Option<AhoCorasick>,
    needle_count: usize,
    hint_count: usize,
    /// The characters of the needles and hints, as the numbers of `\uXXXX`.
    code_units: BTreeSet<u16>,
}

enum Hit {
    Needle(Range<usize>),
    Hint,
    /// An escape that may be part of a needle or a hint.
    Escape,
}

impl Matcher {
    /// A hint makes [`Matcher::may_match`] true, but is no match itself.
    pub fn new(needles: &[String], hints: &[String]) -> Self {
        let letters: BTreeSet<char> =
            needles.iter().chain(hints).flat_map(|text| text.chars()).collect();
        let mut escapes = vec![if letters.iter().all(char::is_ascii) { "\\u00" } else { "\\u" }];
        escapes.extend(letters.iter().copied().filter_map(short_escape));
        let patterns = needles.iter().chain(hints).map(String::as_str).chain(escapes);
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            // A DFA is many times larger, and there may be a matcher for each user. The speed comes
            // from the SIMD prefilter, which both have.
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(patterns);
        // An escaped backslash may begin an escape of the next level.
        let letters: String = letters.into_iter().chain(['\\']).collect();
        Self {
            automaton: automaton.ok(),
            needle_count: needles.len(),
            hint_count: hints.len(),
            code_units: letters.encode_utf16().collect(),
        }
    }

    /// One scan. If it is false, there is no needle and no hint at any level of escapes.
    pub fn may_match(&self, text: &[u8]) -> bool {
        self.next_hit(text, 0).is_some()
    }

    /// Where the needles are in plain text, in order. Matches that overlap are one.
    pub fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        self.find_at_levels(text, 0..=MAX_NESTING)
    }

    /// [`Matcher::find`] for what stands between a JSON string's quotes. No match splits an escape.
    pub fn find_in_string(&self, escaped: &[u8]) -> Vec<Range<usize>> {
        if self.may_match(escaped) {
            self.find_at_levels(escaped, 1..=MAX_NESTING + 1)
        } else {
            Vec::new()
        }
    }

    /// A level is how often the text has been decoded. Only one is in memory at a time.
    fn find_at_levels(&self, text: &[u8], levels: RangeInclusive<usize>) -> Vec<Range<usize>> {
        let mut found_at_level = Vec::new();
        let mut decoded = decode(text, *levels.start());
        for level in levels {
            let (found, has_escape) = self.scan(&decoded);
            if !found.is_empty() {
                found_at_level.resize(level, Vec::new());
                found_at_level.push(found);
            }
            if !has_escape {
                break;
            }
            unescape(decoded.to_mut());
        }
        drop(decoded);

        // From the deepest level with a match, back to the text as it was given.
        let mut merged = found_at_level.pop().unwrap_or_default();
        while let Some(mut found) = found_at_level.pop() {
            locate_in_escaped(&decode(text, found_at_level.len()), &mut merged);
            found.append(&mut merged);
            found.sort_by_key(|range| range.start);
            for range in found {
                push_merged(&mut merged, range);
            }
        }
        merged
    }

    /// The needles that stand in `text` as it is, and whether decoding it could show more.
    fn scan(&self, text: &[u8]) -> (Vec<Range<usize>>, bool) {
        let mut found = Vec::new();
        let mut has_escape = false;
        let mut from = 0;
        while let Some((start, hit)) = self.next_hit(text, from) {
            match hit {
                Hit::Needle(range) if found.len() == MAX_MATCHES => {
                    push_merged(&mut found, range.start..text.len());
                    // An escaped needle may begin just before the rest.
                    return (found, true);
                }
                Hit::Needle(range) => push_merged(&mut found, range),
                Hit::Escape => has_escape = true,
                Hit::Hint => {}
            }
            // Another needle may begin inside this one.
            from = start + 1;
        }
        (found, has_escape)
    }

    /// The first hit at or after `from`, and where it starts.
    fn next_hit(&self, text: &[u8], mut from: usize) -> Option<(usize, Hit)> {
        let Some(automaton) = &self.automaton else {
            return (from < text.len()).then_some((text.len(), Hit::Needle(from..text.len())));
        };
        loop {
            let found = automaton.find(Input::new(text).range(from..))?;
            let start = found.start();
            let pattern = found.pattern().as_usize();
            if pattern < self.needle_count {
                return Some((start, Hit::Needle(found.range())));
            }
            if pattern < self.needle_count + self.hint_count {
                return Some((start, Hit::Hint));
            }
            if code_unit(&text[start..]).is_none_or(|unit| self.code_units.contains(&unit)) {
                return Some((start, Hit::Escape));
            }
            from = start + 1;
        }
    }
}

fn decode(text: &[u8], times: usize) -> Cow<'_, [u8]> {
    let mut decoded = Cow::Borrowed(text);
    for _ in 0..times {
        unescape(decoded.to_mut());
    }
    decoded
}

fn short_escape(letter: char) -> Option<&'static str> {
    Some(match letter {
        '"' => "\\\"",
        '\\' => "\\\\",
        '/' => "\\/",
        '\u{8}' => "\\b",
        '\u{c}' => "\\f",
        '\n' => "\\n",
        '\r' => "\\r",
        '\t' => "\\t",
        _ => return None,
    })
}

/// `range` starts no earlier than any of `ranges`.
fn push_merged(ranges: &mut Vec<Range<usize>>, range: Range<usize>) {
    match ranges.last_mut() {
        Some(last) if range.start < last.end => last.end = last.end.max(range.end),
        _ => ranges.push(range),
    }
}
