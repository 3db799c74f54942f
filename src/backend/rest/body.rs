//! Request bodies: JSON, forms, text and multipart.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::HeaderValue;

use super::style::{Form, Style, items};
use crate::backend::arguments::invalid;
use crate::backend::mapping::{Arguments, Mapping, text};
use crate::config::BodyFormat;
use crate::protocol::{CallError, Json, Object};
use crate::util::random_bytes;

pub struct Body {
    /// `None` takes the arguments that have no other place.
    pub source: Option<Mapping>,
    /// Whether an object with no members is sent as no body at all.
    pub optional: bool,
    pub encoding: Encoding,
    pub content_type: HeaderValue,
}

pub enum Encoding {
    Json,
    /// The style of all fields, and the exceptions.
    Form(Style, Vec<(String, Style)>),
    Multipart(Style),
    Text,
    /// Bytes, which the caller gives in base64.
    Binary,
}

impl Body {
    pub fn declared(source: Option<Mapping>, format: BodyFormat, style: Style) -> Self {
        let (encoding, content_type) = match format {
            BodyFormat::Json => (Encoding::Json, "application/json"),
            BodyFormat::Form => {
                (Encoding::Form(style, Vec::new()), "application/x-www-form-urlencoded")
            }
            BodyFormat::Text => (Encoding::Text, "text/plain; charset=utf-8"),
            BodyFormat::Multipart => (Encoding::Multipart(style), "multipart/form-data"),
        };
        let content_type = HeaderValue::from_static(content_type);
        Self { source, optional: false, encoding, content_type }
    }

    /// The body's type and bytes, if there is to be one.
    pub fn encode(
        &self,
        arguments: &Arguments,
        rest: impl FnOnce() -> Object,
    ) -> Result<Option<(HeaderValue, Bytes)>, CallError> {
        let value = match (&self.source, &self.encoding) {
            (Some(mapping), _) => mapping.apply(arguments),
            (None, Encoding::Text) => lone_member(rest()),
            (None, _) => Some(rest().into()),
        };
        let Some(value) = value.filter(|value| !(self.optional && *value == Json::EMPTY_OBJECT))
        else {
            return Ok(None);
        };
        let fields = || value.object().map_err(|_| invalid("the body of a form must be an object"));
        let bytes = match &self.encoding {
            Encoding::Json => value.into_bytes(),
            Encoding::Text => text(&value).into_owned().into(),
            Encoding::Binary => decode(&text(&value))?.into(),
            Encoding::Form(usual, exceptions) => {
                let mut form = Form::new(String::new(), "", "&", &[]);
                for (name, value) in fields()?.iter() {
                    let exception = exceptions.iter().find(|(other, _)| *other == name);
                    form.push(name, value, exception.map_or(*usual, |(_, style)| *style));
                }
                form.text.into()
            }
            Encoding::Multipart(style) => return multipart(&fields()?, *style).map(Some),
        };
        Ok(Some((self.content_type.clone(), bytes)))
    }
}

/// A single argument is the text itself; several can only be told apart as JSON.
fn lone_member(rest: Object) -> Option<Json> {
    match rest.iter().count() {
        0 | 1 => rest.iter().next().map(|(_, value)| value.clone()),
        _ => Some(rest.to_json()),
    }
}

fn decode(base64: &str) -> Result<Vec<u8>, CallError> {
    let compact: String = base64.split_ascii_whitespace().collect();
    BASE64_STANDARD.decode(compact).map_err(|_| invalid("the file's content is not valid base64"))
}

fn multipart(fields: &Object, style: Style) -> Result<(HeaderValue, Bytes), CallError> {
    // Random, so that no argument can hold it.
    let boundary = format!("remora-{}", BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<18>()));
    let mut out = Vec::new();
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
        let values = match style {
            _ if !value.is_array() => vec![value.clone()],
            Style::Plain { comma: true, .. } => vec![style.header(value).as_str().into()],
            _ => items(value).collect(),
        };
        for value in values {
            let (head, content) = part(&value, style)?;
            let disposition = format!("Content-Disposition: form-data; name=\"{}\"", quoted(name));
            out.extend(format!("--{boundary}\r\n{disposition}{head}\r\n\r\n").bytes());
            out.extend(content);
            out.extend(b"\r\n");
        }
    }
    out.extend(format!("--{boundary}--\r\n").bytes());
    let content_type = format!("multipart/form-data; boundary={boundary}");
    Ok((content_type.try_into().map_err(invalid)?, out.into()))
}

/// The rest of a part's headers, and its content. An object with a `filename` is a file.
fn part(value: &Json, style: Style) -> Result<(String, Vec<u8>), CallError> {
    let Ok(object) = value.object() else {
        return Ok((String::new(), style.scalar(value).into_owned().into()));
    };
    let Some(filename) = object.text("filename") else {
        return Ok(("\r\nContent-Type: application/json".into(), value.as_bytes().into()));
    };
    let (content, usual_type) = match (object.text("content"), object.text("base64")) {
        (Some(text), None) => (text.into_owned().into(), "text/plain; charset=utf-8"),
        (None, Some(base64)) => (decode(&base64)?, "application/octet-stream"),
        _ => return Err(invalid("a file needs either `content` or `base64`")),
    };
    let content_type = object.text("content_type").unwrap_or(usual_type.into());
    if content_type.contains(char::is_control) {
        return Err(invalid("a file's `content_type` cannot hold a control character"));
    }
    Ok((format!("; filename=\"{}\"\r\nContent-Type: {content_type}", quoted(&filename)), content))
}

/// As browsers do it, and with the backslash, which some servers take for an escape.
fn quoted(name: &str) -> String {
    name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A").replace('\\', "%5C")
}
