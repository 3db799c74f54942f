//! How large a request may grow as it is encoded. A field's name is repeated for each of its
//! items, so a small call could otherwise make a huge one.

use crate::backend::arguments::invalid_arguments;
use crate::protocol::CallError;

/// For a path with its query, and for cookies. The `http` crate takes no more.
pub const MAX_URL_BYTES: usize = u16::MAX as usize - 1;
/// What a form may take, beyond three times its JSON. Escapes make text three times as long.
const SPARE_FORM_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub enum SizeLimit {
    Url,
    Cookies,
    /// URL-encoded or multipart.
    Form {
        json_bytes: usize,
    },
}

impl SizeLimit {
    pub fn bytes(self) -> usize {
        match self {
            Self::Url | Self::Cookies => MAX_URL_BYTES,
            Self::Form { json_bytes } => 3 * json_bytes + SPARE_FORM_BYTES,
        }
    }

    pub fn check(self, size: usize) -> Result<(), CallError> {
        if size <= self.bytes() {
            return Ok(());
        }
        let excess = match self {
            Self::Url => "the URL would be too long, at over 64 KiB".into(),
            Self::Cookies => "the cookies would be too long, at over 64 KiB".into(),
            Self::Form { .. } => format!(
                "the form would be larger than three times its JSON plus {} MiB",
                SPARE_FORM_BYTES >> 20
            ),
        };
        Err(invalid_arguments(format!("{excess}; send less at a time")))
    }
}
