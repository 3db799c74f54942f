//! Adding an entry to a top-level list of a hand-written file, and leaving the rest as it is.

use std::ops::Range;

use saphyr_parser::{Event, Marker};
use serde_json::Value;

use super::json::to_json_lossless;
use super::parse::{AliasBudget, parse};
use crate::config::diagnostics::Report;
use crate::util::{escape_json, line_ending, yaml_events};

/// What YAML 1.1 or 1.2 would not read as text.
const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];

/// `text` with `entry` at the end of the list `key`, which is made if there is none.
///
/// `None` if that would change anything else, as it does when the list has an alias.
pub fn append_entry(text: &str, key: &str, entry: &Value) -> Option<String> {
    let body = text.trim_start_matches('\u{feff}');
    let edited = edit(body, key, entry)?;

    let mut expected = read(body)?;
    if expected.is_null() {
        expected = Value::Object(Default::default());
    }
    let list = expected.as_object_mut()?.entry(key).or_insert(Value::Null);
    if list.is_null() {
        *list = Value::Array(Vec::new());
    }
    list.as_array_mut()?.push(read(&flow(entry))?);
    let byte_order_mark = &text[..text.len() - body.len()];
    (read(&edited)? == expected).then(|| format!("{byte_order_mark}{edited}"))
}

/// A list of that one entry, under `key`.
pub fn entry_as_yaml(key: &str, entry: &Value) -> String {
    format!("{key}:\n{}", block_item(entry, 2))
}

fn read(text: &str) -> Option<Value> {
    let node = parse(text, 0, &mut AliasBudget::default(), &mut Report::default())?;
    Some(to_json_lossless(&node))
}

/// A node as it is written. Positions are in bytes.
struct Written {
    kind: Kind,
    /// For a block, from where the parser noticed it to the end of its last value.
    range: Range<usize>,
    /// In a mapping, keys and values alternate.
    children: Vec<Written>,
}

#[derive(PartialEq)]
enum Kind {
    Scalar(String),
    Block,
    /// `[…]` or `{…}`.
    Flow,
}

/// The first document's root, which is `None` if it is empty, and where that document ends.
fn outline(text: &str) -> Option<(Option<Written>, usize)> {
    let starts: Vec<usize> =
        [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let offset = |marker: Marker| {
        let start = starts.get(marker.line().saturating_sub(1)).copied().unwrap_or(text.len());
        text[start..].char_indices().nth(marker.col()).map_or(text.len(), |(at, _)| start + at)
    };
    let mut open: Vec<Written> = Vec::new();
    let mut root = None;
    for step in yaml_events(text) {
        let (event, span) = step.ok()?;
        let range = offset(span.start)..offset(span.end);
        let node = match event {
            Event::MappingStart(..) | Event::SequenceStart(..) => {
                // A block list may be noticed only at its first item, which can be a `{…}`.
                let bracket = if matches!(event, Event::MappingStart(..)) { '{' } else { '[' };
                let is_flow = text[range.start..].starts_with(bracket);
                let kind = if is_flow { Kind::Flow } else { Kind::Block };
                open.push(Written { kind, range, children: Vec::new() });
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                let mut node = open.pop()?;
                node.range.end = match node.kind {
                    Kind::Flow => range.start + 1,
                    _ => node.children.last()?.range.end,
                };
                node
            }
            Event::Scalar(value, ..) => {
                Written { kind: Kind::Scalar(value.into()), range, children: Vec::new() }
            }
            Event::Alias(_) => {
                Written { kind: Kind::Scalar("*".into()), range, children: Vec::new() }
            }
            Event::DocumentEnd => {
                let root = root.filter(|root: &Written| !matches!(root.kind, Kind::Scalar(_)));
                return Some((root, range.start));
            }
            _ => continue,
        };
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => root = Some(node),
        }
    }
    Some((None, text.len()))
}

fn edit(text: &str, key: &str, entry: &Value) -> Option<String> {
    let (root, document_end) = outline(text)?;
    let Some(root) = root else {
        return Some(insert_lines(text, document_end, &entry_as_yaml(key, entry)));
    };
    let is_key = |pair: &&[Written]| pair[0].kind == Kind::Scalar(key.into());
    let indent = column(text, root.children.first().map_or(0, |first| first.range.start));
    let Some([name, list]) = root.children.chunks_exact(2).find(is_key) else {
        if root.kind == Kind::Flow {
            return insert_in_flow(text, &root, &format!("\"{key}\": [{}]", flow(entry)));
        }
        let lines = format!("\n{:indent$}{key}:\n{}", "", block_item(entry, indent + 2));
        return Some(insert_lines(text, document_end, &lines));
    };

    if list.kind == Kind::Flow && (!list.children.is_empty() || root.kind == Kind::Flow) {
        return insert_in_flow(text, list, &flow(entry));
    }
    if let Some(last) = list.children.last() {
        let dash = dash_column(text, name.range.end)?;
        let next_key = root.children.iter().step_by(2).find(|it| it.range.start > name.range.start);
        let limit = next_key.map_or(document_end, |next| next.range.start);
        let end = end_of_item(text, last.range.end, limit, dash);
        return Some(insert_lines(text, end, &block_item(entry, dash)));
    }
    // What is left is `[]`, `null` or nothing at all, which gives way to a block.
    let value = text.get(list.range.clone())?;
    let mut text = text.to_owned();
    if value.starts_with('[') && !value.contains('#')
        || ["~", "null", "Null", "NULL"].contains(&value)
    {
        let start = text[..list.range.start].trim_end_matches(' ').len();
        text.replace_range(start..list.range.end, "");
    } else if list.kind == Kind::Flow {
        return insert_in_flow(&text, list, &flow(entry));
    }
    Some(insert_lines(&text, next_line(&text, name.range.end), &block_item(entry, indent + 2)))
}

fn column(text: &str, offset: usize) -> usize {
    offset - text[..offset].rfind('\n').map_or(0, |at| at + 1)
}

fn next_line(text: &str, offset: usize) -> usize {
    text[offset..].find('\n').map_or(text.len(), |at| offset + at + 1)
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// That of the first item after the key which ends at `key_end`.
fn dash_column(text: &str, key_end: usize) -> Option<usize> {
    let mut lines = text[next_line(text, key_end)..].lines();
    lines.find(|line| line.trim_start().starts_with('-')).map(indentation)
}

/// The start of the line after an item. Comments that are indented past its dash belong to it,
/// and the others to what follows.
fn end_of_item(text: &str, last_value_end: usize, limit: usize, dash: usize) -> usize {
    let last_value_end = text[..last_value_end.min(limit)].trim_end().len();
    let mut end = next_line(text, last_value_end).min(limit);
    let mut position = end;
    for line in text[end..limit].split_inclusive('\n') {
        position += line.len();
        if line.trim().is_empty() {
            continue;
        }
        if line.trim_start().starts_with('#') && indentation(line) <= dash {
            break;
        }
        end = position;
    }
    end
}

/// `at` is the start of a line, or the end of the text.
fn insert_lines(text: &str, at: usize, lines: &str) -> String {
    let (before, after) = text.split_at(at);
    let missing_break = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
    let added = format!("{missing_break}{lines}").replace('\n', line_ending(text));
    format!("{before}{added}{after}")
}

fn insert_in_flow(text: &str, collection: &Written, item: &str) -> Option<String> {
    let Some(last) = collection.children.last() else {
        let (before, after) = text.split_at_checked(collection.range.start + 1)?;
        return Some(format!("{before}{item}{after}"));
    };
    let (before, after) = text.split_at_checked(last.range.end)?;
    Some(format!("{before}, {item}{after}"))
}

/// JSON, so that a file which is JSON stays so.
fn flow(value: &Value) -> String {
    escape_json(&value.to_string())
}

fn block_item(entry: &Value, dash: usize) -> String {
    let mut lines = block_fields(entry, dash + 2);
    if lines.len() > dash {
        lines.replace_range(dash..=dash, "-");
    }
    lines
}

fn block_fields(object: &Value, indent: usize) -> String {
    let mut lines = String::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        lines += &format!("{:indent$}{}:", "", inline(&key.as_str().into()));
        lines += &match value {
            Value::Object(fields) if !fields.is_empty() => {
                format!("\n{}", block_fields(value, indent + 2))
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                let items: String = items.iter().map(|it| block_item(it, indent + 2)).collect();
                format!("\n{items}")
            }
            _ => format!(" {}\n", inline(value)),
        };
    }
    lines
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        _ => flow(value),
    }
}

fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(text))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn appended(text: &str) -> Option<String> {
        append_entry(text, "s", &json!({"name": "new"}))
    }

    #[test]
    fn the_entry_is_all_that_is_new() {
        for (before, after) in [
            ("", "s:\n  - name: new\n"),
            ("# é", "# é\ns:\n  - name: new\n"),
            ("---\n", "---\ns:\n  - name: new\n"),
            ("a: é\n...\n", "a: é\n\ns:\n  - name: new\n...\n"),
            ("a: 1\n---\n", "a: 1\n\ns:\n  - name: new\n---\n"),
            ("  a: 1\n", "  a: 1\n\n  s:\n    - name: new\n"),
            ("s: # none\na: 1\n", "s: # none\n  - name: new\na: 1\n"),
            ("s: [] # none\n", "s: # none\n  - name: new\n"),
            ("s: ~", "s:\n  - name: new\n"),
            ("s:\n- a: é\n\n# b\nb: 1", "s:\n- a: é\n- name: new\n\n# b\nb: 1"),
            ("s:\n- a:\n# b\nb: 1", "s:\n- a:\n- name: new\n# b\nb: 1"),
            ("s:\n- a: 1\n  # b: 2\n# c\n", "s:\n- a: 1\n  # b: 2\n- name: new\n# c\n"),
            ("s:\n- a: |\n    # é\n\nb: 1\n", "s:\n- a: |\n    # é\n- name: new\n\nb: 1\n"),
            ("s:\n- {a: 1,\n  }\n", "s:\n- {a: 1,\n  }\n- name: new\n"),
            ("\u{feff}s:\r\n    - a: 1", "\u{feff}s:\r\n    - a: 1\r\n    - name: new\r\n"),
            ("s: [{a: é}, ] # c\n", "s: [{a: é}, {\"name\":\"new\"}, ] # c\n"),
            (r#"{"a": "é"}"#, r#"{"a": "é", "s": [{"name":"new"}]}"#),
            (r#"{"s": []}"#, r#"{"s": [{"name":"new"}]}"#),
            ("{}\n", "{\"s\": [{\"name\":\"new\"}]}\n"),
        ] {
            assert_eq!(appended(before).as_deref(), Some(after), "{before:?}");
        }
    }

    #[test]
    fn an_edit_that_would_change_another_value_is_refused() {
        for text in
            ["s: &l\n- a\nb: *l\n", "a: &l [b]\ns: *l\n", "s: {a: 1}", "- a", "s: [", "s: a"]
        {
            assert_eq!(appended(text), None, "{text:?}");
        }
    }
}
