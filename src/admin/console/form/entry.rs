//! Converting between the editor's whole form and an entry as the file has it.

use serde_json::{Value, json};

use super::field::{Field, FieldKind};
use crate::admin::console::yaml::to_yaml;
use crate::admin::error::{HttpResult, bad_request};
use crate::admin::merge_patch::merge_patch;
use crate::config::entry_from_yaml;
use crate::http::Params;

/// The name of the text area that holds, as YAML, every setting that no other control can.
pub const MORE_SETTINGS: &str = "rest";

/// Adds `entry` to `form`. What a field would not give back unchanged goes to [`MORE_SETTINGS`].
pub fn fill_form(form: &mut Params, fields: &[Field], entry: Value) {
    let mut remaining = entry;
    for field in fields {
        let pointer = format!("/{}", field.key.replace('.', "/"));
        if field.applies(form)
            && let Some(value) = remaining.pointer(&pointer)
            && let Some(written) = field.write_losslessly(value)
        {
            form.append(written);
            remaining = merge_patch(remaining, patch_at(field.key, Value::Null));
        }
    }
    if let Value::Object(mut settings) = remaining {
        settings.retain(|_, value| *value != json!({}));
        if !settings.is_empty() {
            form.add(MORE_SETTINGS, to_yaml(&settings.into()));
        }
    }
}

/// Returns `base` with the settings of `form` added.
pub fn read_form(form: &Params, fields: &[Field], base: Value) -> HttpResult<Value> {
    let more_settings = match entry_from_yaml(form.get(MORE_SETTINGS)) {
        Ok(Value::Null) => json!({}),
        Ok(settings @ Value::Object(_)) => settings,
        Ok(_) => return Err(bad_request("More settings should be lines of `key: value`")),
        Err(error) => return Err(bad_request(format!("More settings: {error}"))),
    };
    let mut from_fields = json!({});
    for field in fields.iter().filter(|field| field.applies(form)) {
        let value = field.read(form)?;
        // The field wins, which would drop the rules under "More settings" unseen.
        if field.kind == FieldKind::List
            && !value.is_null()
            && more_settings
                .get(field.key)
                .is_some_and(|more| !more.is_null() && *more != json!([]))
        {
            let Field { key, label, .. } = field;
            return Err(bad_request(format!(
                "{label}: More settings has `{key}` too; keep one list"
            )));
        }
        if !value.is_null() {
            from_fields = merge_patch(from_fields, patch_at(field.key, value));
        }
    }
    // The fields are merged twice: first so that their keys come first, and last so that they win.
    let entry = merge_patch(base, from_fields.clone());
    let entry = merge_patch(entry, more_settings);
    Ok(merge_patch(entry, from_fields))
}

/// The key `a.b` gives `{"a": {"b": value}}`.
fn patch_at(key: &str, value: Value) -> Value {
    key.rsplit('.').fold(value, |inner, step| json!({step: inner}))
}
