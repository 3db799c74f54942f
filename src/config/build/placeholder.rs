//! Finding a `{name}` in a literal, where nothing fills it, and the `$cel` that does what was meant.

use std::ops::Range;

use serde_json::Value;

use crate::config::diagnostics::{Fault, Span, closest};
use crate::config::format::{Argument, Dict};
use crate::config::yaml::{Node, Text};
use crate::secret::{MASK, is_credential, may_hold_secret};

/// What people write before an argument's name.
const ARGUMENT_PREFIXES: [&str; 4] = ["$.input.", "input.", "args.", "."];

/// Text such as `{job}`, `{{ owner.login }}` or `$.input.job`, which seems to stand for an argument.
pub struct Placeholder<'a> {
    pub range: Range<usize>,
    /// The argument's name, and then the keys and indices that lead into it.
    keys: Vec<&'a str>,
    /// The `type` of what they lead to, if that is known.
    type_name: Option<&'a str>,
}

/// The error for a literal `text` that has placeholders. `field` is the nearest key above it.
pub fn check_literal(
    text: &str,
    span: Span,
    field: &str,
    input: Option<&Dict<Argument>>,
) -> Result<(), Fault> {
    let placeholders = find(text, input);
    let Some(first) = placeholders.first() else { return Ok(()) };
    let written = &text[first.range.clone()];
    let expression = ExpressionWriter { text, is_secret: is_credential(field, text) }
        .with_quotes(&placeholders)
        .replace('\'', "''");
    let mut help = format!(
        "write `{{$cel: '{expression}'}}`; for the text itself, make it a string in `$cel`: \
         `{{$cel: '\"{written}\"'}}`"
    );
    if expression.contains(MASK) && !text.contains(MASK) {
        help += &format!("; put your own text in place of `{MASK}`");
    }
    if text.contains("${") {
        help += "; `$cel` takes no reference, so write its value, or give it a field of its own";
    }
    if placeholders
        .iter()
        .any(|one| one.type_name == Some("object") && one.range.len() < text.len())
    {
        help += "; an object is no text, so name one of its members";
    }
    Err(Fault::error(span, format!("nothing fills `{written}`, so it would be sent as it is"))
        .help(help))
}

/// The error for a field's name that has a placeholder.
pub fn check_key(key: &Text, input: Option<&Dict<Argument>>) -> Result<(), Fault> {
    let Some(first) = find(key, input).into_iter().next() else { return Ok(()) };
    let (written, name) = (&key[first.range.clone()], first.read_as_text());
    Err(Fault::error(key.span, format!("nothing fills `{written}` in a field's name")).help(format!(
        "compute the object, as in `{{$cel: '{{{name}: VALUE}}'}}`; in a query, write the field in `url`"
    )))
}

/// Braces around anything but an argument's name are text, as in JSON or `up{job="x"}`.
pub fn find<'a>(text: &'a str, input: Option<&'a Dict<Argument>>) -> Vec<Placeholder<'a>> {
    let mut found: Vec<Placeholder> = Vec::new();
    for (start, _) in text.match_indices(['{', '$']) {
        let is_inside_last = found.last().is_some_and(|last| start < last.range.end);
        if !is_inside_last && let Some(placeholder) = placeholder_at(text, start, input) {
            found.push(placeholder);
        }
    }
    if !found.is_empty() && is_graphql(text, &found) {
        // Outside its strings, `{name}` selects a field.
        let strings = quoted_strings(text);
        found.retain(|one| strings.iter().any(|string| string.contains(&one.range.start)));
    }
    found
}

fn placeholder_at<'a>(
    text: &'a str,
    start: usize,
    input: Option<&'a Dict<Argument>>,
) -> Option<Placeholder<'a>> {
    let (before, rest) = text.split_at(start);
    let (inside, closing) = match rest.strip_prefix("$.input.") {
        Some(path) => (path, None),
        // A reference, or a regular expression's `\p{Greek}`.
        None if ["$", "\\p", "\\P"].iter().any(|end| before.ends_with(end)) => return None,
        None => open_braces(rest).map(|(inside, closing)| (inside, Some(closing)))?,
    };
    let (name, mut after) = split_name(inside)?;
    if !name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
        return None;
    }
    let (argument, mut schema) = match input {
        Some(input) => meant_argument(name, input).map(|(name, schema)| (name, Some(schema)))?,
        // Without `input`, any name may be an argument's.
        None => (name, None),
    };
    let mut keys = vec![argument];
    // With no name to go by, `{{ states.sun }}` is taken for the backend's own template.
    let may_have_members = input.is_some() || closing.is_none();
    while may_have_members
        && matches!(type_of(schema), None | Some("object" | "array"))
        && let Some((key, rest)) = split_member(after)
    {
        schema = schema
            .and_then(|outer| outer.get("items").or_else(|| outer.get("properties")?.get(key)));
        keys.push(key);
        after = rest;
    }
    if let Some(closing) = closing {
        after = after.trim_start_matches(' ').strip_prefix(closing)?;
    }
    Some(Placeholder { range: start..text.len() - after.len(), keys, type_name: type_of(schema) })
}

/// The name and the schema of the argument that is called `name`, or nearly so.
fn meant_argument<'a>(name: &str, input: &'a Dict<Argument>) -> Option<(&'a str, &'a Node)> {
    let declared = || input.iter().map(|(name, Argument(schema))| (name.as_str(), schema));
    let named = |wanted: &str| declared().find(|(argument, _)| *argument == wanted);
    match named(name) {
        // Any short word is near any other.
        None if name.len() >= 3 => named(closest(name, declared().map(|(name, _)| name))?),
        found => found,
    }
}

fn type_of(schema: Option<&Node>) -> Option<&str> {
    schema?.get_str("type")
}

/// If `text` starts with `{` or `{{`: the text from the name on, and the braces that would close it.
fn open_braces(text: &str) -> Option<(&str, &'static str)> {
    // `{ name }` is how GraphQL and programs are written, and no template is.
    if text.starts_with("{ ") {
        return None;
    }
    let closing = if text.starts_with("{{") { "}}" } else { "}" };
    let inside = text.strip_prefix('{')?[closing.len() - 1..].trim_start_matches(' ');
    let unprefixed = ARGUMENT_PREFIXES.iter().find_map(|prefix| inside.strip_prefix(prefix));
    Some((unprefixed.unwrap_or(inside), closing))
}

/// The name that `text` starts with, and what follows it.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let name = text.split(|c| !is_name_character(c)).next()?.trim_end_matches('-');
    (!name.is_empty()).then(|| text.split_at(name.len()))
}

/// The same for the key of a `.key` or a `[0]`.
fn split_member(text: &str) -> Option<(&str, &str)> {
    if let Some(rest) = text.strip_prefix('.') {
        return split_name(rest);
    }
    let (key, rest) = split_name(text.strip_prefix('[')?)?;
    Some((key, rest.strip_prefix(']')?))
}

fn is_name_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

/// `{a}` and `{a} {b}` are valid GraphQL too, but are far more often placeholders.
fn is_graphql(text: &str, placeholders: &[Placeholder]) -> bool {
    let placeholder_length: usize = placeholders.iter().map(|one| one.range.len()).sum();
    let other_length = text.split_whitespace().map(str::len).sum::<usize>();
    other_length > placeholder_length
        && apollo_parser::Parser::new(text).parse().errors().next().is_none()
}

/// Where `text` has a string in double quotes, with those quotes.
pub fn quoted_strings(text: &str) -> Vec<Range<usize>> {
    let mut strings = Vec::new();
    let mut opening = None;
    let mut bytes = text.bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        if byte == b'\\' {
            bytes.next();
        } else if byte == b'"' {
            match opening.take() {
                Some(start) => strings.push(start..index + 1),
                None => opening = Some(index),
            }
        }
    }
    strings
}

/// Writes a literal as a CEL expression in which its placeholders are filled.
struct ExpressionWriter<'a> {
    text: &'a str,
    /// Whether all of the literal text must be masked.
    is_secret: bool,
}

impl ExpressionWriter<'_> {
    /// A quoted string that holds a placeholder goes through `quote()`, so that no argument can
    /// end it.
    fn with_quotes(&self, placeholders: &[Placeholder]) -> String {
        let mut terms = Vec::new();
        let mut position = 0;
        for string in quoted_strings(self.text) {
            let inside = string.start + 1..string.end - 1;
            if !placeholders.iter().any(|one| inside.contains(&one.range.start)) {
                continue;
            }
            terms.extend(self.terms(position..string.start, placeholders, false));
            let quoted = match placeholders.iter().find(|one| one.range == inside) {
                Some(only) => only.read(""),
                None => self.terms(inside, placeholders, true).join(" + "),
            };
            terms.push(format!("quote({quoted})"));
            position = string.end;
        }
        terms.extend(self.terms(position..self.text.len(), placeholders, false));
        terms.join(" + ")
    }

    /// The strings and arguments that `range` is made of.
    fn terms(
        &self,
        range: Range<usize>,
        placeholders: &[Placeholder],
        is_quoted: bool,
    ) -> Vec<String> {
        let mut terms = Vec::new();
        let mut position = range.start;
        for placeholder in placeholders.iter().filter(|one| range.contains(&one.range.start)) {
            terms.extend(self.string(position..placeholder.range.start, is_quoted));
            let is_whole_value = placeholder.range.len() == self.text.len();
            terms.push(if is_whole_value {
                // An absent argument leaves the field out, as it does for a path.
                placeholder.read("?")
            } else {
                placeholder.read_as_text()
            });
            position = placeholder.range.end;
        }
        terms.extend(self.string(position..range.end, is_quoted));
        terms
    }

    /// A CEL string, or `None` for no text. Text that was in quotes has its escapes already.
    fn string(&self, range: Range<usize>, is_quoted: bool) -> Option<String> {
        let text = &self.text[range];
        if text.is_empty() {
            return None;
        }
        if self.is_secret || may_hold_secret(text) {
            return Some(format!("\"{MASK}\""));
        }
        let in_quotes = format!("\"{text}\"");
        if is_quoted && serde_json::from_str::<String>(&in_quotes).is_ok() {
            return Some(in_quotes);
        }
        Some(Value::from(text).to_string())
    }
}

impl Placeholder<'_> {
    fn read_as_text(&self) -> String {
        let read = self.read("");
        match self.type_name {
            Some("string") => read,
            Some("array") => format!("{read}.map(item, string(item)).join(\",\")"),
            _ => format!("string({read})"),
        }
    }

    /// How CEL reads its value. `mark` is `?` if that may be absent.
    fn read(&self, mark: &str) -> String {
        let step = |key: &&str| {
            let is_identifier = key.starts_with(|c: char| !c.is_ascii_digit())
                && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                && !["in", "null", "true", "false"].contains(key);
            match key.parse::<usize>() {
                Ok(index) => format!("[{mark}{index}]"),
                Err(_) if is_identifier => format!(".{mark}{key}"),
                Err(_) => format!("[{mark}{}]", Value::from(*key)),
            }
        };
        format!("args{}", self.keys.iter().map(step).collect::<String>())
    }
}
