//! Editing Codex's TOML.

use anyhow::{Context, anyhow};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, TableLike};

use crate::util::line_ending;

fn parse(text: &str) -> anyhow::Result<DocumentMut> {
    // The error's own text quotes the line, which may hold a secret.
    text.parse().map_err(|error: toml_edit::TomlError| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        anyhow!("it is not valid TOML: {} on line {line}", error.message())
    })
}

/// Good for comparing: a number or a date becomes its text.
pub fn read(text: &str) -> anyhow::Result<Value> {
    Ok(item_as_json(parse(text)?.as_item()))
}

fn item_as_json(item: &Item) -> Value {
    if let Some(table) = item.as_table_like() {
        return table.iter().map(|(key, item)| (key, item_as_json(item))).collect();
    }
    match item.clone().into_value() {
        Ok(toml_edit::Value::Array(items)) => {
            items.into_iter().map(|value| item_as_json(&Item::Value(value))).collect()
        }
        Ok(toml_edit::Value::String(text)) => text.value().as_str().into(),
        Ok(toml_edit::Value::Boolean(boolean)) => (*boolean.value()).into(),
        Ok(other) => other.decorated("", "").to_string().into(),
        Err(_) => Value::Null,
    }
}

/// The values must be strings, booleans or lists of those, which JSON and TOML write alike.
pub fn table_text(list: &str, name: &str, entry: &Value) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let name = if is_bare { name.into() } else { Value::from(name).to_string() };
    let mut lines = vec![format!("[{list}.{name}]")];
    if let Some(fields) = entry.as_object() {
        lines.extend(fields.iter().map(|(key, value)| format!("{key} = {value}")));
    }
    lines.join("\n")
}

/// Makes the entry `name` of `list` as it is in `after`.
pub fn edit(text: &str, list: &str, name: &str, after: &Value) -> anyhow::Result<String> {
    let entry = &after[list][name];
    let newline = line_ending(text);
    let mut document = parse(text)?;
    let servers = document.get(list);
    // A new table at the end leaves every byte as it is.
    if servers.is_none_or(|servers| servers.is_table() && servers.get(name).is_none()) {
        let gap = if text.is_empty() {
            ""
        } else if text.ends_with('\n') {
            "\n"
        } else {
            "\n\n"
        };
        let added = format!("{gap}{}\n", table_text(list, name, entry));
        return Ok(text.to_owned() + &added.replace('\n', newline));
    }
    let servers = document[list].as_table_like_mut().context("its servers are not a table")?;
    let table = servers.entry(name).or_insert(toml_edit::value(toml_edit::InlineTable::new()));
    edit_table(table.as_table_like_mut().context("the entry is not a table")?, entry)?;
    Ok(document.to_string().replace("\r\n", "\n").replace('\n', newline))
}

fn edit_table(table: &mut dyn TableLike, wanted: &Value) -> anyhow::Result<()> {
    let keys: Vec<String> = table.iter().map(|(key, _)| key.into()).collect();
    for key in keys.iter().filter(|key| wanted.get(key).is_none()) {
        table.remove(key);
    }
    for (key, value) in wanted.as_object().into_iter().flatten() {
        let item = table.entry(key).or_insert(Item::None);
        if item_as_json(item) == *value {
            continue;
        }
        if let (Some(inner), true) = (item.as_table_like_mut(), value.is_object()) {
            edit_table(inner, value)?;
            continue;
        }
        if let (Some(list), Some(items), "env_vars") =
            (item.as_array_mut(), value.as_array(), key.as_str())
        {
            list.extend(Vec::from_iter(items.iter().skip(list.len()).filter_map(Value::as_str)));
            continue;
        }
        let mut new: toml_edit::Value = value.to_string().parse()?;
        // A comment after the value stays.
        *new.decor_mut() = item.as_value().map(|old| old.decor().clone()).unwrap_or_default();
        *item = Item::Value(new);
    }
    Ok(())
}
