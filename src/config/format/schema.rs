//! The JSON Schemas that editors use.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::files::{IncludedFile, TopFile};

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
    schema.to_value()
}

/// Makes one derived subschema accept what the loader accepts.
fn match_the_loader(schema: &mut Schema) {
    if schema.get("additionalProperties") == Some(&Value::Bool(false)) {
        let anchors = json!({"^x-": {"description": "Ignored: a place for YAML anchors."}});
        schema.insert("patternProperties".into(), anchors);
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
