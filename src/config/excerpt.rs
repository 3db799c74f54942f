//! Source lines that are safe to show.
//!
//! A fault is often the very reason why a secret is not where it belongs, so a value is shown
//! only under a key that is known to hold none.

use std::ops::Range;

use saphyr_parser::{Event, Marker, Parser};

use super::yaml::MAX_DEPTH;
use crate::secret::MASK;

/// Keys whose own value is never a secret.
const HARMLESS: &str = "address admin allowed_hosts allowed_origins anonymous array_format audience \
    base_image body_format bool_format ca_file call cap_add cert_file cpus description display_name \
    dockerfile enabled expect expires expose extra_hosts forward_roots grant header hide \
    http_method http_path idle_timeout image include insecure isolation key_file listen memory \
    method name network output package param per_user port prefix proto protocol protocol_version \
    pull query rate_limit read_only roles sample_ratio scopes select server service sse_port timeout transport \
    trusted_proxies type user volumes working_dir";
/// Keys under which nothing is a secret, however deep.
const HARMLESS_BELOW: &str = "allow annotations deny input limits log";
/// Keys under which people choose the names, so that a name says nothing about its value.
const FREE_BELOW: &str =
    "args body env fixed_args headers params request_mapping secrets variables";

/// How much of a long line is shown on each side of the fault.
const CONTEXT: usize = 200;

/// A line and a column.
type Position = (usize, usize);

pub struct Excerpts<'a> {
    lines: Vec<&'a str>,
    /// Every scalar in order, and whether it may be shown.
    scalars: Vec<(Range<Position>, bool)>,
    /// Where the parser gave up, if it did.
    unread: Option<Position>,
}

impl<'a> Excerpts<'a> {
    pub fn of(text: &'a str) -> Self {
        let position = |mark: Marker| (mark.line(), mark.col());
        let mut excerpts =
            Self { lines: text.lines().collect(), scalars: Vec::new(), unread: None };
        let (mut path, has_private_urls) = (Path::default(), text.contains("priv"));
        for step in Parser::new_from_str(text) {
            let Some((event, marks)) = step.ok().filter(|_| path.0.len() <= MAX_DEPTH) else {
                excerpts.unread =
                    Some(excerpts.scalars.last().map_or((0, 0), |(last, _)| last.end));
                break;
            };
            match &event {
                Event::Scalar(text, ..) => {
                    let shown = path.may_show(text) || !has_private_urls && path.is_plain_url(text);
                    if !text.is_empty() {
                        excerpts.scalars.push((position(marks.start)..position(marks.end), shown));
                    }
                    path.advance(text);
                }
                Event::MappingStart(..) => path.0.push(Step::Key),
                Event::SequenceStart(..) => path.0.push(Step::Item),
                Event::MappingEnd | Event::SequenceEnd => {
                    path.0.pop();
                    path.advance("");
                }
                Event::Alias(_) => path.advance(""),
                _ => {}
            }
        }
        excerpts
    }

    /// The line with its secrets masked and its comment left off, and the bytes to underline.
    pub fn line(&self, line: usize, column: usize, width: usize) -> Option<(String, Range<usize>)> {
        let source = *self.lines.get(line.checked_sub(1)?)?;
        let readable = readable_start(source).chars().count();
        let (mut text, mut marked) = (String::new(), None::<Range<usize>>);
        let mut masking = false;
        let window = source.chars().enumerate().skip(column.saturating_sub(CONTEXT));
        for (index, c) in window.take(2 * CONTEXT) {
            let scalar = self.scalar_at((line, index));
            let shown = match scalar {
                _ if self.unread.is_some_and(|start| (line, index) >= start) => index < readable,
                Some(shown) => shown,
                None if c == '#' => break,
                None => true,
            };
            let start = text.len() - if masking && !shown { MASK.len() } else { 0 };
            match shown {
                true => text.push(c),
                false if masking => {}
                false => text.push_str(MASK),
            }
            masking = !shown;
            if index >= column && index - column < width.max(1) {
                marked.get_or_insert(start..start).end = text.len();
            }
        }
        text.truncate(text.trim_end().len());
        let marked = marked.unwrap_or(text.len()..text.len());
        let marked = marked.start.min(text.len())..marked.end.min(text.len());
        Some((text, marked))
    }

    fn scalar_at(&self, position: Position) -> Option<bool> {
        let index = self.scalars.partition_point(|(range, _)| range.end <= position);
        self.scalars
            .get(index)
            .filter(|(range, _)| range.contains(&position))
            .map(|&(_, shown)| shown)
    }
}

/// The way from the top of the file to the scalar at hand.
#[derive(Default)]
struct Path(Vec<Step>);

enum Step {
    Item,
    Key,
    ValueOf(String),
}

impl Path {
    fn may_show(&self, text: &str) -> bool {
        let keys = || {
            self.0.iter().filter_map(|step| match step {
                Step::ValueOf(key) => Some(key.as_str()),
                _ => None,
            })
        };
        if matches!(self.0.last(), Some(Step::Key)) {
            return is_key_like(text);
        }
        let outermost = keys().find(|key| among(HARMLESS_BELOW, key) || among(FREE_BELOW, key));
        let key = keys().next_back().unwrap_or_default();
        is_reference(text)
            || key == "token_env" && text.chars().all(|c| c.is_ascii_uppercase() || c == '_')
            || matches!(key, "spec" | "context") && text.starts_with('.')
            || match outermost {
                Some(key) => among(HARMLESS_BELOW, key),
                None => among(HARMLESS, key),
            }
    }

    /// A URL of ordinary words. A token in a path is long or has digits.
    fn is_plain_url(&self, text: &str) -> bool {
        let keys = ["url", "base_url", "public_url", "issuer"];
        let is_word = |word: &str| {
            word.len() <= 2 || word.len() <= 12 && word.chars().all(|c| c.is_ascii_lowercase())
        };
        let rest = text.split_once("://").map(|(_, rest)| rest);
        let (host, path) =
            rest.map_or(("", text), |rest| rest.split_once('/').unwrap_or((rest, "")));
        matches!(self.0.last(), Some(Step::ValueOf(key)) if keys.contains(&&**key))
            && !text.contains(['@', '?', '$', ' '])
            && host.split(':').skip(1).all(|port| port.parse::<u16>().is_ok())
            && host
                .split(['.', ':', '-', '{', '}'])
                .all(|label| is_word(label) || label.parse::<u16>().is_ok())
            && path.split(['/', '.', '{', '}']).all(is_word)
    }

    fn advance(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(step @ Step::Key) => *step = Step::ValueOf(text.into()),
            Some(step @ Step::ValueOf(_)) => *step = Step::Key,
            _ => {}
        }
    }
}

fn among(words: &str, word: &str) -> bool {
    words.split(' ').any(|each| each == word)
}

/// A forgotten space, as in `{token:abc}`, makes a key of a secret.
fn is_key_like(text: &str) -> bool {
    text.len() <= 64 && text.chars().all(|c| c.is_alphanumeric() || "_-.$<".contains(c))
}

/// A key for use in a message.
pub fn quote_key(key: &str) -> String {
    format!("`{}`", if is_key_like(key) { key } else { MASK })
}

/// A `$.` path, or a whole `${…}` with no default.
fn is_reference(text: &str) -> bool {
    let inner = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    text.starts_with("$.")
        || inner.is_some_and(|inner| !inner.contains('}') && !inner.contains(":-"))
}

/// What can be shown of a line that the parser never got through: its indentation and its key.
fn readable_start(line: &str) -> &str {
    let rest = line.trim_start_matches(|c: char| c.is_whitespace() || c == '-');
    let key = rest.split_inclusive(' ').next().unwrap_or_default();
    let is_key = key.trim_end().strip_suffix(':').is_some_and(is_key_like);
    &line[..line.len() - rest.len() + if is_key { key.len() } else { 0 }]
}
