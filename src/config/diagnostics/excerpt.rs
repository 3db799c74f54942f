//! The line of a file that a fault points at, with everything that could be a secret masked.
//!
//! This reads the parser's events rather than the tree, because the file may not be valid YAML.

use std::cell::OnceCell;
use std::ops::Range;

use saphyr_parser::{Event, Marker};

use super::fault::Span;
use super::visibility::{KeyPath, is_key_like};
use crate::secret::MASK;
use crate::util::yaml_events;

/// How deep YAML may nest. A deeper file is refused, and its excerpts are masked from there on.
pub const MAX_DEPTH: usize = 128;
/// How many characters of a long line are shown on each side of the fault.
const CONTEXT_WIDTH: usize = 200;

/// Makes the excerpts of one file.
pub struct Excerpts<'a> {
    /// Each with its characters, once it has a fault. One line may be the whole file.
    lines: Vec<(&'a str, OnceCell<Box<[char]>>)>,
    /// Every scalar that is not empty, in the order of the file.
    scalars: Vec<ScalarRange>,
    /// Where the parser gave up, if it did.
    unparsed_from: Option<Position>,
}

pub struct Excerpt {
    /// The line, with its secrets masked and without its comment.
    pub text: String,
    /// A range of bytes in `text`.
    pub underlined: Range<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Position {
    line: usize,
    column: usize,
}

impl From<Marker> for Position {
    fn from(marker: Marker) -> Self {
        Self { line: marker.line(), column: marker.col() }
    }
}

struct ScalarRange {
    range: Range<Position>,
    is_visible: bool,
}

impl<'a> Excerpts<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut scalars: Vec<ScalarRange> = Vec::new();
        let mut unparsed_from = None;
        let mut path = KeyPath::default();
        // Any URL may be a secret in a file with `private_url`, even if that is misspelt.
        let may_show_urls = !text.contains("priv");
        for step in yaml_events(text) {
            let (event, markers) = match step {
                Ok(step) if path.depth() <= MAX_DEPTH => step,
                _ => {
                    let last_end = scalars.last().map(|last| last.range.end);
                    unparsed_from = Some(last_end.unwrap_or_default());
                    break;
                }
            };
            if let Event::Scalar(value, ..) = &event
                && !value.is_empty()
            {
                scalars.push(ScalarRange {
                    range: markers.start.into()..markers.end.into(),
                    is_visible: path.may_show(value) || may_show_urls && path.is_plain_url(value),
                });
            }
            path.follow(&event);
        }
        Self {
            lines: text.lines().map(|line| (line, OnceCell::new())).collect(),
            scalars,
            unparsed_from,
        }
    }

    /// `None` if the file has no such line.
    pub fn at(&self, span: Span) -> Option<Excerpt> {
        let (source, chars) = self.lines.get(span.line().checked_sub(1)?)?;
        let chars = chars.get_or_init(|| source.chars().collect());
        let safe_columns = indentation_and_key(source).chars().count();
        let fault_columns = span.column()..span.column().saturating_add(span.width().max(1));
        let first_column = span.column().saturating_sub(CONTEXT_WIDTH);

        let mut text = String::new();
        let mut underlined: Option<Range<usize>> = None;
        let mut is_masking = false;
        for (column, &c) in chars.iter().enumerate().skip(first_column).take(2 * CONTEXT_WIDTH) {
            let position = Position { line: span.line(), column };
            let is_visible = if self.unparsed_from.is_some_and(|start| position >= start) {
                column < safe_columns
            } else if let Some(scalar) = self.scalar_at(position) {
                scalar.is_visible
            } else if c == '#' {
                break;
            } else {
                true
            };
            // A run of hidden characters shares one mask.
            let mut start = text.len();
            if is_visible {
                text.push(c);
            } else if is_masking {
                start -= MASK.len();
            } else {
                text.push_str(MASK);
            }
            is_masking = !is_visible;
            if fault_columns.contains(&column) {
                underlined.get_or_insert(start..start).end = text.len();
            }
        }

        let end = text.trim_end().len();
        text.truncate(end);
        let underlined = underlined.unwrap_or(end..end);
        Some(Excerpt { text, underlined: underlined.start.min(end)..underlined.end.min(end) })
    }

    fn scalar_at(&self, position: Position) -> Option<&ScalarRange> {
        let index = self.scalars.partition_point(|scalar| scalar.range.end <= position);
        self.scalars.get(index).filter(|scalar| scalar.range.contains(&position))
    }
}

/// The start of a line that is safe to show even though the parser did not get through it.
fn indentation_and_key(line: &str) -> &str {
    let rest = line.trim_start_matches(|c: char| c.is_whitespace() || c == '-');
    let indentation = line.len() - rest.len();
    let first_word = rest.split_inclusive(' ').next().unwrap_or_default();
    let is_key = first_word.trim_end().strip_suffix(':').is_some_and(is_key_like);
    if is_key { &line[..indentation + first_word.len()] } else { &line[..indentation] }
}
