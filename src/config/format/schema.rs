//! The JSON Schemas that editors use.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

use super::files::{IncludedFile, TopFile};
use super::key_rules::only_keys;

/// The top file of Remora's configuration.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "the loader reads the two halves one after the other")]
struct WholeTopFile {
    #[schemars(flatten)]
    settings: TopFile,
    #[schemars(flatten)]
    contents: IncludedFile,
}

pub fn top_schema() -> Value {
    generate::<WholeTopFile>("Remora configuration")
}

pub fn included_schema() -> Value {
    generate::<IncludedFile>("Remora included file")
}

fn generate<T: JsonSchema>(title: &str) -> Value {
    let mut settings = SchemaSettings::draft07();
    settings.transforms.insert(0, Box::new(RecursiveTransform(match_the_loader)));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.insert("title".into(), title.into());
    let mut schema = schema.to_value();
    if let Some(definitions) = schema["definitions"].as_object_mut() {
        let mut moved = Map::new();
        for (name, section) in definitions.iter_mut() {
            moved.extend(offer_keys_by_type(name, section).unwrap_or_default());
        }
        definitions.extend(moved);
    }
    schema
}

/// An editor offers every key in `properties`. So those that only some values of `type` take move
/// to the cases of those values. Returns their definitions, or `None` if `type` decides nothing.
fn offer_keys_by_type(name: &str, section: &mut Value) -> Option<Map<String, Value>> {
    const KEYS_OF_CASE: &str = "/then/propertyNames/anyOf/0/enum";
    let mut cases = section.get("allOf")?.as_array()?.clone();
    let keys_by_case: Vec<_> =
        cases.iter().filter_map(|case| case.pointer(KEYS_OF_CASE)?.as_array().cloned()).collect();
    keys_by_case.first()?;
    let properties = section.get("properties")?.as_object()?.clone();
    let all_keys: Vec<_> = properties.keys().cloned().collect();
    let (common, special): (Map<_, _>, Map<_, _>) = properties
        .into_iter()
        .partition(|(key, _)| keys_by_case.iter().all(|keys| keys.contains(&json!(key))));

    let references = |keys: &Value| -> Map<String, Value> {
        let keys = keys.as_array().into_iter().flatten().filter_map(Value::as_str);
        keys.filter(|key| special.contains_key(*key))
            .map(|key| (key.into(), json!({"$ref": format!("#/definitions/{name}.{key}")})))
            .collect()
    };
    for case in &mut cases {
        if let Some(own) = case.pointer(KEYS_OF_CASE).map(references) {
            case["then"]["properties"] = own.into();
        }
    }
    // The type may come from the file's defaults, or through a merge key.
    cases.push(
        json!({"if": {"required": ["type"]}, "else": {"properties": references(&json!(all_keys))}}),
    );
    section["allOf"] = cases.into();
    section["properties"] = common.into();
    section["propertyNames"] = only_keys(&all_keys);
    section.as_object_mut()?.shift_remove("additionalProperties");
    Some(special.into_iter().map(|(key, schema)| (format!("{name}.{key}"), schema)).collect())
}

/// Makes one derived subschema accept what the loader accepts.
fn match_the_loader(schema: &mut Schema) {
    let merge_key = json!({"description": "Merges in the keys of other mappings."});
    match schema.get("additionalProperties") {
        Some(Value::Bool(false)) => {
            let anchors = json!({"description": "Ignored: a place for YAML anchors."});
            schema.insert("patternProperties".into(), json!({"^x-": anchors, "^<<$": merge_key}));
            // Not every editor resolves a merge key, which may bring what is required.
            if let Some(required) = schema.remove("required") {
                schema.insert("if".into(), json!({"required": ["<<"]}));
                schema.insert("else".into(), json!({"required": required}));
            }
        }
        Some(Value::Object(_)) => {
            schema.insert("patternProperties".into(), json!({"^<<$": merge_key}));
        }
        _ => {}
    }
    // An `Option` may be left out, but only a list or a mapping may be left empty.
    if let Some(Value::Array(alternatives)) = schema.get_mut("anyOf") {
        alternatives.retain(|alternative| alternative.get("type") != Some(&json!("null")));
    }
    inline_single_alternative(schema);
    // Doc comments are wrapped for the source, not for an editor's tooltip.
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// Replaces `anyOf: [only]` with the keywords of `only`.
fn inline_single_alternative(schema: &mut Schema) {
    while let Some([Value::Object(only)]) =
        schema.get("anyOf").and_then(Value::as_array).map(Vec::as_slice)
    {
        let only = only.clone();
        schema.remove("anyOf");
        // The outer keywords win, since a field's description is more specific than its type's.
        for (key, value) in only {
            schema.ensure_object().entry(key).or_insert(value);
        }
    }
}
