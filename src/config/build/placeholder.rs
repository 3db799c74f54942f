//! Finding a `{name}` in a literal, where nothing fills it, and the `$cel` that does what was meant.

use std::ops::Range;

use serde_json::Value;

use crate::config::diagnostics::{Fault, Span, closest};
use crate::config::format::{Argument, Dict};
use crate::secret::{MASK, is_sensitive_name, may_hold_secret};

/// What people write before an argument's name.
const ARGUMENT_PREFIXES: [&str; 4] = ["$.input.", "input.", "args.", "."];

/// Text such as `{job}`, `{{ job }}` or `$.input.job`, which seems to stand for an argument.
pub struct Placeholder<'a> {
    pub range: Range<usize>,
    pub argument: &'a str,
    /// The argument's `type`, if that is known.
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
    let expression = ExpressionWriter { text, is_secret: is_sensitive_name(field) }
        .with_quotes(&placeholders)
        .replace('\'', "''");
    let mut help = format!(
        "write `{{$cel: '{expression}'}}`; for the text itself, make it a string in `$cel`: \
         `{{$cel: '\"{written}\"'}}`"
    );
    if text.contains("${") {
        help += "; `$cel` takes no reference, so that needs a field of its own";
    }
    Err(Fault::error(span, format!("nothing fills `{written}`, so it would be sent as it is"))
        .help(help))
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
    let (name, length) = if let Some(path) = rest.strip_prefix("$.input.") {
        let name = &path[..path.find(|c| !is_name_character(c)).unwrap_or(path.len())];
        (name, "$.input.".len() + name.len())
    } else {
        // A reference, or a regular expression's `\p{Greek}`.
        if before.ends_with('$') || before.ends_with("\\p") || before.ends_with("\\P") {
            return None;
        }
        braced_name(rest)?
    };
    if !name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
        return None;
    }
    let range = start..start + length;
    // Without `input`, any name may be an argument's.
    let Some(input) = input else {
        return Some(Placeholder { range, argument: name, type_name: None });
    };
    let declared = || input.iter().map(|(name, _)| name.as_str());
    let argument = match declared().find(|argument| *argument == name) {
        Some(argument) => argument,
        // Any short word is near any other.
        None if name.len() < 3 => return None,
        None => closest(name, declared())?,
    };
    let (_, Argument(schema)) = input.iter().find(|(name, _)| name.as_str() == argument)?;
    Some(Placeholder { range, argument, type_name: schema.get_str("type") })
}

/// The name in the `{name}` or `{{ name }}` that `text` starts with, and the length of all that.
fn braced_name(text: &str) -> Option<(&str, usize)> {
    // `{ name }` is how GraphQL and programs are written, and no template is.
    if text.starts_with("{ ") {
        return None;
    }
    let closing = if text.starts_with("{{") { "}}" } else { "}" };
    let inside = text.strip_prefix('{')?[closing.len() - 1..].trim_start_matches(' ');
    let inside =
        ARGUMENT_PREFIXES.iter().find_map(|prefix| inside.strip_prefix(prefix)).unwrap_or(inside);
    let (name, after_name) = inside.split_at(inside.find(|c| !is_name_character(c))?);
    let after = after_name.trim_start_matches(' ').strip_prefix(closing)?;
    Some((name, text.len() - after.len()))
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
                Some(only) => only.read(),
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
                placeholder.read()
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
        let read = self.read();
        match self.type_name {
            Some("string") => read,
            Some("array") => format!("{read}.map(item, string(item)).join(\",\")"),
            _ => format!("string({read})"),
        }
    }

    /// How CEL reads its argument.
    fn read(&self) -> String {
        let name = self.argument;
        let is_identifier = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !["in", "null", "true", "false"].contains(&name);
        if is_identifier { format!("args.{name}") } else { format!("args[{}]", Value::from(name)) }
    }
}
