//! Reads and edits URL-encoded forms and query strings.

use url::form_urlencoded;

/// The value of the first field called `wanted`.
pub fn field(form: &str, wanted: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(form.as_bytes()).find(|(name, _)| name == wanted)?;
    Some(value.into_owned())
}

/// `form` with each named field replaced, or removed if its new value is `None`.
pub fn with_fields(form: &[u8], changes: &[(&str, Option<&str>)]) -> String {
    let mut edited = form_urlencoded::Serializer::new(String::new());
    for (name, value) in form_urlencoded::parse(form) {
        if changes.iter().all(|(changed, _)| *changed != name) {
            edited.append_pair(&name, &value);
        }
    }
    for (name, value) in changes {
        if let Some(value) = value {
            edited.append_pair(name, value);
        }
    }
    edited.finish()
}
