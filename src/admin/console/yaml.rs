//! Writing settings as YAML that can be read, edited and pasted without changing any value.

use serde_json::Value;

use crate::config::entry_from_yaml;
use crate::util::is_invisible;

/// Block style, unless that would hide a character or read back as something else. Then JSON, which
/// is YAML too, with each invisible character as an escape.
pub fn to_yaml(settings: &Value) -> String {
    let block = serde_yaml::to_string(settings).unwrap_or_default();
    if !block.contains(is_invisible) && entry_from_yaml(&block).as_ref() == Ok(settings) {
        return block;
    }
    // One line for each key, so that the text still fits among a file's other keys.
    let fields = settings.as_object().into_iter().flatten();
    fields
        .map(|(key, value)| format!("{}: {}\n", flow(&key.as_str().into()), flow(value)))
        .collect()
}

/// Unlike JSON, YAML has no surrogate pairs.
fn flow(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        let code = u32::from(character);
        if !is_invisible(character) {
            text.push(character);
        } else if code <= 0xffff {
            text += &format!("\\u{code:04x}");
        } else {
            text += &format!("\\U{code:08x}");
        }
    }
    text
}
