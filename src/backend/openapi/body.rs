//! An operation's request body: its encoding, and the arguments that fill it.

use std::collections::HashSet;

use http::HeaderValue;
use serde_json::{Map, Value, json};

use super::document::{Document, items, members};
use super::inputs::{InputSchemaBuilder, OperationInput, kept_size};
use super::parameter::{Parameter, read_style};
use super::schema::{ConvertError, SchemaConverter};
use crate::backend::mapping::CompiledMapping;
use crate::backend::rest::{BodyEncoding, BodyTemplate};
use crate::backend::style::ValueStyle;
use crate::protocol::clip;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";

/// What a document says of a body, whether it is OpenAPI 3 or Swagger.
struct BodySpec<'a> {
    media_type: &'a str,
    /// Already converted.
    schema: Value,
    is_required: bool,
    /// How the fields of a form are written, by name.
    field_styles: Vec<(String, ValueStyle)>,
}

/// Ordered from the best suited to a tool's arguments, to the least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum MediaKind {
    Json,
    Form,
    Multipart,
    Text,
    Other,
}

impl MediaKind {
    fn of(media_type: &str) -> Self {
        let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        if essence.ends_with("/json") || essence.ends_with("+json") || essence == "*/*" {
            Self::Json
        } else if essence == FORM {
            Self::Form
        } else if essence == MULTIPART {
            Self::Multipart
        } else if essence.starts_with("text/")
            || essence.ends_with("xml")
            || essence.ends_with("yaml")
        {
            Self::Text
        } else {
            Self::Other
        }
    }
}

/// Of an operation's media types, the one with the lowest rank is used. Plain `application/json`
/// comes before the other kinds of JSON.
fn rank(media_type: &str) -> impl Ord + use<> {
    (MediaKind::of(media_type), media_type != JSON)
}

/// `None` if the operation has no body. The arguments that fill it are added to `inputs`.
pub fn body_template<'a>(
    document: &'a Document,
    operation: &'a Value,
    parameters: &[Parameter<'a>],
    converter: &mut SchemaConverter<'a>,
    inputs: &mut InputSchemaBuilder,
) -> Result<Option<BodyTemplate>, ConvertError> {
    let spec = if document.is_swagger {
        let consumes = operation.get("consumes").unwrap_or(&document.root["consumes"]);
        document.work.spend_on(consumes)?;
        read_swagger_body(consumes, parameters, converter)?
    } else {
        read_request_body(document.resolve(&operation["requestBody"])?, converter)?
    };
    match spec {
        Some(spec) => spec.into_template(inputs).map(Some),
        None => Ok(None),
    }
}

impl BodySpec<'_> {
    /// An object's fields become an argument each, if they can. Any other body is one argument.
    fn into_template(
        mut self,
        inputs: &mut InputSchemaBuilder,
    ) -> Result<BodyTemplate, ConvertError> {
        let styled_fields = self.field_styles.iter().map(|(name, _)| kept_size(name));
        inputs.copied_bytes += kept_size(self.media_type) + styled_fields.sum::<usize>();
        let encoding = self.choose_encoding()?;
        let content_type = self.content_type(&encoding)?;
        let Self { schema, is_required, .. } = self;
        let is_spread = has_fixed_fields(&schema);
        let mapping = if is_spread {
            spread_fields(&schema, is_required, inputs)
        } else {
            let input = OperationInput { name: "body", location: "request", schema, is_required };
            CompiledMapping::Argument(inputs.add(input))
        };
        let omit_if_empty = is_spread && !is_required;
        Ok(BodyTemplate { mapping: Some(mapping), omit_if_empty, encoding, content_type })
    }

    /// Also rewrites the schema where it asks for bytes, which a caller cannot send as JSON.
    fn choose_encoding(&mut self) -> Result<BodyEncoding, ConvertError> {
        let is_structured = self.schema["type"] == "object" || self.schema["type"] == "array";
        match MediaKind::of(self.media_type) {
            MediaKind::Json => Ok(BodyEncoding::Json),
            MediaKind::Form => {
                let field_styles = std::mem::take(&mut self.field_styles);
                Ok(BodyEncoding::Form { style: ValueStyle::Exploded, field_styles })
            }
            MediaKind::Multipart => {
                if let Some(Value::Object(fields)) = self.schema.get_mut("properties") {
                    for field in fields.values_mut() {
                        rewrite_file_field(field);
                    }
                }
                Ok(BodyEncoding::Multipart(ValueStyle::Exploded))
            }
            _ if is_structured || self.media_type.starts_with("multipart/") => {
                Err(self.unsupported())
            }
            MediaKind::Other if is_binary(&self.schema) || self.schema["type"] != "string" => {
                self.schema = json!({"type": "string", "description": "The content, in base64."});
                Ok(BodyEncoding::Binary)
            }
            MediaKind::Text | MediaKind::Other => Ok(BodyEncoding::Text),
        }
    }

    /// The stated media type. A range such as `image/*` is replaced by the encoding's usual type.
    fn content_type(&self, encoding: &BodyEncoding) -> Result<HeaderValue, ConvertError> {
        if !self.media_type.contains('*') {
            return HeaderValue::from_str(self.media_type).map_err(|_| self.unsupported());
        }
        Ok(HeaderValue::from_static(match encoding {
            BodyEncoding::Json => JSON,
            BodyEncoding::Form { .. } => FORM,
            BodyEncoding::Multipart(_) => MULTIPART,
            BodyEncoding::Text => "text/plain",
            BodyEncoding::Binary => "application/octet-stream",
        }))
    }

    fn unsupported(&self) -> ConvertError {
        let media_type = clip(self.media_type);
        format!("its body is {media_type:?}, which cannot be built from arguments").into()
    }
}

/// From OpenAPI 3's Request Body Object.
fn read_request_body<'a>(
    body: &'a Value,
    converter: &mut SchemaConverter<'a>,
) -> Result<Option<BodySpec<'a>>, ConvertError> {
    let best = members(&body["content"]).min_by_key(|(media_type, _)| rank(media_type));
    let Some((media_type, media)) = best else { return Ok(None) };
    let mut schema = converter.body_schema(&media["schema"])?;
    converter.copy_description(body, &mut schema)?;
    let mut field_styles = Vec::new();
    for (name, encoding) in members(&media["encoding"]) {
        let style = match encoding["contentType"].as_str().map(MediaKind::of) {
            Some(MediaKind::Json) => ValueStyle::Json,
            _ => read_style(encoding, "form")?,
        };
        field_styles.push((name.clone(), style));
    }
    Ok(Some(BodySpec { media_type, schema, is_required: body["required"] == true, field_styles }))
}

/// Swagger states a body as one `body` parameter, or as a `formData` parameter for each field.
fn read_swagger_body<'a>(
    consumes: &'a Value,
    parameters: &[Parameter<'a>],
    converter: &mut SchemaConverter<'a>,
) -> Result<Option<BodySpec<'a>>, ConvertError> {
    let media_types: Vec<_> = items(consumes).iter().filter_map(Value::as_str).collect();
    let Some(body) = parameters.iter().find(|parameter| parameter.location == "body") else {
        return read_swagger_form(&media_types, parameters, converter);
    };
    let best = media_types.into_iter().min_by_key(|media_type| rank(media_type));
    let mut schema = converter.body_schema(&body.stated["schema"])?;
    converter.copy_description(body.stated, &mut schema)?;
    Ok(Some(BodySpec {
        media_type: best.unwrap_or(JSON),
        schema,
        is_required: body.is_required(),
        field_styles: Vec::new(),
    }))
}

fn read_swagger_form<'a>(
    media_types: &[&str],
    parameters: &[Parameter<'a>],
    converter: &mut SchemaConverter<'a>,
) -> Result<Option<BodySpec<'a>>, ConvertError> {
    let mut properties = Map::new();
    let mut required = Vec::new();
    let mut field_styles = Vec::new();
    for field in parameters.iter().filter(|parameter| parameter.location == "formData") {
        properties.insert(field.name.into(), field.schema(converter)?);
        if field.is_required() {
            required.push(field.name);
        }
        field_styles.push((field.name.into(), field.style()?));
    }
    if properties.is_empty() {
        return Ok(None);
    }
    let takes_only_multipart = media_types.contains(&MULTIPART) && !media_types.contains(&FORM);
    let has_file = properties.values().any(is_binary);
    Ok(Some(BodySpec {
        media_type: if takes_only_multipart || has_file { MULTIPART } else { FORM },
        is_required: !required.is_empty(),
        schema: json!({"type": "object", "properties": properties, "required": required}),
        field_styles,
    }))
}

/// Whether `properties` names all of the body's fields, so that they can be arguments beside the
/// parameters with nothing lost.
fn has_fixed_fields(schema: &Value) -> bool {
    let properties = &schema["properties"];
    let is_closed = match &schema["additionalProperties"] {
        // Most documents leave the keyword out, and still mean their list to be complete.
        Value::Null => members(properties).next().is_some(),
        stated => stated == false,
    };
    let choices = items(&schema["anyOf"]);
    let mut fields_of_choices = choices.iter().flat_map(|choice| members(&choice["properties"]));
    is_closed && fields_of_choices.all(|(name, _)| properties.get(name).is_some())
}

/// Adds an argument for each of the body's fields. The mapping puts them together again.
fn spread_fields(
    body_schema: &Value,
    body_is_required: bool,
    inputs: &mut InputSchemaBuilder,
) -> CompiledMapping {
    let required: HashSet<_> =
        items(&body_schema["required"]).iter().filter_map(Value::as_str).collect();
    let mut fields = Vec::new();
    for (name, property) in members(&body_schema["properties"]) {
        let mut schema = property.clone();
        let body_needs_it = required.contains(name.as_str());
        if body_needs_it && !body_is_required {
            let description = schema["description"].as_str().unwrap_or_default();
            schema["description"] =
                format!("{description} Required, unless no body is sent.").trim().into();
        }
        let is_required = body_needs_it && body_is_required;
        let argument = inputs.add(OperationInput { name, location: "body", schema, is_required });
        fields.push((name.clone(), CompiledMapping::Argument(argument)));
    }
    CompiledMapping::Object(fields)
}

fn is_binary(schema: &Value) -> bool {
    schema["format"] == "binary" || schema.get("contentMediaType").is_some()
}

/// Gives a binary field, or each item of a list of them, the schema of a file upload. A file needs
/// a name and may hold any bytes, which a bare string cannot express.
fn rewrite_file_field(field: &mut Value) {
    if let Some(item) = field.get_mut("items") {
        rewrite_file_field(item);
    } else if is_binary(field) {
        let description = field["description"].as_str().unwrap_or("A file.");
        *field = json!({
            "type": "object",
            "description": format!("{description} Give either `content` (text) or `base64`."),
            "properties": {
                "filename": {"type": "string"},
                "content": {"type": "string"},
                "base64": {"type": "string"},
                "content_type": {"type": "string"},
            },
            "required": ["filename"],
        });
    }
}
