//! `multipart/form-data` bodies, with file uploads.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderValue;

use super::size::SizeLimit;
use crate::backend::arguments::{invalid_arguments, unknown_argument};
use crate::backend::request::RequestBody;
use crate::backend::style::{ValueStyle, non_null_items};
use crate::protocol::{CallError, Json, Object};
use crate::util::random_bytes;

const FILE_MEMBERS: [&str; 4] = ["filename", "content", "base64", "content_type"];

struct FormPart {
    /// What follows the field's name in `Content-Disposition`: a file name, and further headers.
    header_suffix: String,
    content: Vec<u8>,
}

pub fn encode_multipart(fields: &Object, style: ValueStyle) -> Result<RequestBody, CallError> {
    // Random, so that no argument can hold it.
    let boundary = format!("remora-{}", BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<18>()));
    let limit = SizeLimit::Form { json_bytes: fields.size_hint() };
    let mut out = Vec::with_capacity(fields.size_hint());
    for (name, field) in fields.iter() {
        for value in part_values(field, style) {
            let FormPart { header_suffix, content } = encode_part(&value, style)?;
            let disposition =
                format!("Content-Disposition: form-data; name=\"{}\"", escape_name(name));
            out.extend(format!("--{boundary}\r\n{disposition}{header_suffix}\r\n\r\n").bytes());
            out.extend(content);
            out.extend(b"\r\n");
            limit.check(out.len())?;
        }
    }
    out.extend(format!("--{boundary}--\r\n").bytes());
    let content_type = format!("multipart/form-data; boundary={boundary}");
    let content_type = HeaderValue::try_from(content_type).map_err(invalid_arguments)?;
    Ok(RequestBody { content_type, bytes: out.into() })
}

/// Decodes the base64 in which a caller gives a file. It may be broken into lines.
pub fn decode_file_content(base64: &str) -> Result<Vec<u8>, CallError> {
    let compact: String = base64.split_ascii_whitespace().collect();
    BASE64_STANDARD
        .decode(compact)
        .map_err(|_| invalid_arguments("the file's content is not valid base64"))
}

/// The value of each part that a field becomes.
fn part_values(field: &Json, style: ValueStyle) -> Vec<Json> {
    if field.is_null() {
        Vec::new()
    } else if !field.is_array() {
        vec![field.clone()]
    } else if matches!(style, ValueStyle::Plain { comma_arrays: true, .. }) {
        vec![style.unescaped_text(field).as_str().into()]
    } else {
        non_null_items(field).collect()
    }
}

/// An object with a `filename` is a file, any other object is JSON, and the rest is text.
fn encode_part(value: &Json, style: ValueStyle) -> Result<FormPart, CallError> {
    let Ok(object) = value.object() else {
        let content = style.scalar(value).into_owned().into();
        return Ok(FormPart { header_suffix: String::new(), content });
    };
    match object.text("filename") {
        Some(filename) => encode_file(&filename, &object),
        None => Ok(FormPart {
            header_suffix: "\r\nContent-Type: application/json".into(),
            content: value.as_bytes().into(),
        }),
    }
}

fn encode_file(filename: &str, file: &Object) -> Result<FormPart, CallError> {
    if let Some((other, _)) = file.iter().find(|(key, _)| !FILE_MEMBERS.contains(key)) {
        return Err(unknown_argument(other, other, &FILE_MEMBERS));
    }
    let (content, default_type) = match (file.text("content"), file.text("base64")) {
        (Some(text), None) => (text.into_owned().into(), "text/plain; charset=utf-8"),
        (None, Some(base64)) => (decode_file_content(&base64)?, "application/octet-stream"),
        _ => return Err(invalid_arguments("a file needs either `content` or `base64`")),
    };
    let content_type = file.text("content_type").unwrap_or(default_type.into());
    if content_type.contains(char::is_control) {
        return Err(invalid_arguments("a file's `content_type` cannot hold a control character"));
    }
    let header_suffix =
        format!("; filename=\"{}\"\r\nContent-Type: {content_type}", escape_name(filename));
    Ok(FormPart { header_suffix, content })
}

/// Escapes what browsers do, and also the backslash, which some servers take for an escape.
fn escape_name(name: &str) -> String {
    name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A").replace('\\', "%5C")
}
