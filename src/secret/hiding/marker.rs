//! Finding the marker in what a caller sends. A model that has read a file with a credential in it
//! would otherwise write the file back with the marker in the credential's place.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::matcher::Matcher;
use crate::protocol::Json;
use crate::secret::patterns::encodings;
use crate::secret::value::HIDDEN;

static MARKER: LazyLock<Matcher> = LazyLock::new(|| {
    let mut spellings = encodings(HIDDEN.into()).to_vec();
    // Parsers of URLs escape the spaces, and leave the brackets.
    spellings.push(HIDDEN.replace(' ', "%20"));
    // In a file that is sent as base64, the marker may start at any byte of a group of three.
    for start in [1, 2] {
        spellings.push(BASE64_STANDARD.encode(&HIDDEN[start..HIDDEN.len() - 3 + start]));
    }
    Matcher::new(&spellings, &[])
});

pub fn holds_marker(value: &Json) -> bool {
    !MARKER.find(value.as_bytes()).is_empty()
}

/// Tells a model why `what`, which holds the marker, was not sent, and what it can do.
pub fn marker_refusal(what: &str) -> String {
    format!(
        "{what} was not sent, because it holds `{HIDDEN}`. That stands for a credential that the \
         gateway hid from you, and sending it could overwrite the real value. Leave that part out, \
         or make a smaller change that does not include it"
    )
}
