//! A query field, a header or a cookie whose value comes from a call's arguments.

use http::{HeaderName, HeaderValue};

use super::arguments::{PreparedArguments, invalid_arguments};
use super::mapping::CompiledMapping;
use super::style::ValueStyle;
use crate::protocol::{CallError, Json};

pub struct RequestField {
    /// Its name in the request, which need not be that of an argument.
    pub name: String,
    pub mapping: CompiledMapping,
    pub style: ValueStyle,
}

impl RequestField {
    /// `None` if the field is to be left out, because its value is absent or null.
    pub fn value(&self, arguments: &PreparedArguments) -> Result<Option<Json>, CallError> {
        Ok(self.mapping.apply(arguments)?.filter(|value| !value.is_null()))
    }

    pub fn to_header(
        &self,
        arguments: &PreparedArguments,
    ) -> Result<Option<(HeaderName, HeaderValue)>, CallError> {
        let Some(value) = self.value(arguments)? else { return Ok(None) };
        let name = HeaderName::try_from(&self.name).map_err(invalid_arguments)?;
        let text = self.style.unescaped_text(&value);
        let Ok(value) = HeaderValue::from_bytes(text.as_bytes()) else {
            return Err(invalid_arguments(format!(
                "the {name} header cannot hold a line break or a control character"
            )));
        };
        Ok(Some((name, value)))
    }
}
