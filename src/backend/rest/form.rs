//! Writes `name=value` fields: a query, a URL-encoded body or a `Cookie` header.

use super::size::SizeLimit;
use crate::backend::arguments::{PreparedArguments, invalid_arguments};
use crate::backend::field::RequestField;
use crate::backend::style::{ValueStyle, non_null_items, push_escaped};
use crate::policy::may_be_read_as;
use crate::protocol::{CallError, Json, clip};

/// How the members of an exploded object are written.
const MEMBER_STYLE: ValueStyle = ValueStyle::Plain { comma_arrays: false, int_bools: false };
/// For a name such as `a[b][0]`. It is built again for each member, and each level is another scan.
const MAX_DEEP_NAME_BYTES: usize = 4096;
const MAX_DEEP_LEVELS: usize = 32;

pub struct FormWriter<'a> {
    text: String,
    limit: SizeLimit,
    /// What goes before the next field. It is `separator` from the second field on.
    next_prefix: &'static str,
    separator: &'static str,
    /// The members of an exploded object become fields, and so must not take these names.
    reserved_names: &'a [String],
}

impl<'a> FormWriter<'a> {
    /// Appends a query to `path`.
    pub fn query(path: String, reserved_names: &'a [String]) -> Self {
        Self { text: path, next_prefix: "?", ..Self::new(SizeLimit::Url, reserved_names) }
    }

    pub fn cookies(reserved_names: &'a [String]) -> Self {
        Self { separator: "; ", ..Self::new(SizeLimit::Cookies, reserved_names) }
    }

    pub fn new(limit: SizeLimit, reserved_names: &'a [String]) -> Self {
        Self { text: String::new(), limit, next_prefix: "", separator: "&", reserved_names }
    }

    pub fn finish(self) -> Result<String, CallError> {
        self.limit.check(self.text.len())?;
        Ok(self.text)
    }

    /// Adds a whole field that is already escaped.
    pub fn push_encoded(&mut self, field: &str) {
        self.start_field();
        self.text.push_str(field);
    }

    /// Adds those of `fields` that have a value.
    pub fn push_fields(
        &mut self,
        fields: &[RequestField],
        arguments: &PreparedArguments,
    ) -> Result<(), CallError> {
        for field in fields {
            if let Some(value) = field.value(arguments)? {
                self.push(&field.name, &value, field.style)?;
            }
        }
        Ok(())
    }

    /// Adds `value` as one field or as several, as `style` says. Null adds nothing, and so does an
    /// empty list, unless it is written as JSON.
    pub fn push(&mut self, name: &str, value: &Json, style: ValueStyle) -> Result<(), CallError> {
        if value.is_array() {
            self.push_list(name, value, style)?;
        } else if value.is_object() {
            self.push_object(name, value, style)?;
        } else if !value.is_null() {
            self.push_single(name, value, style);
        }
        self.limit.check(self.text.len())
    }

    fn push_list(&mut self, name: &str, list: &Json, style: ValueStyle) -> Result<(), CallError> {
        match style {
            ValueStyle::Plain { comma_arrays: false, .. } | ValueStyle::Exploded => {
                for item in non_null_items(list) {
                    self.push_name(name);
                    push_escaped(&style.scalar(&item), &mut self.text, self.limit.bytes());
                    self.limit.check(self.text.len())?;
                }
            }
            ValueStyle::Deep => {
                for (index, item) in non_null_items(list).enumerate() {
                    self.push(&deep_name(name, &index.to_string())?, &item, style)?;
                }
            }
            ValueStyle::Plain { comma_arrays: true, .. } | ValueStyle::Joined(_) => {
                if non_null_items(list).next().is_some() {
                    self.push_single(name, list, style);
                }
            }
            ValueStyle::Json => self.push_single(name, list, style),
        }
        Ok(())
    }

    fn push_object(
        &mut self,
        name: &str,
        object: &Json,
        style: ValueStyle,
    ) -> Result<(), CallError> {
        match style {
            ValueStyle::Exploded => {
                for (key, member) in object.object().map_err(invalid_arguments)?.iter() {
                    let mut others = self.reserved_names.iter().filter(|other| *other != name);
                    if others.any(|other| may_be_read_as(key, other)) {
                        return Err(invalid_arguments(format!(
                            "`{}` would be sent under the name of another field; leave it out",
                            clip(&format!("{name}.{key}"))
                        )));
                    }
                    self.push(key, member, MEMBER_STYLE)?;
                }
            }
            ValueStyle::Deep => {
                for (key, member) in object.object().map_err(invalid_arguments)?.iter() {
                    self.push(&deep_name(name, key)?, member, style)?;
                }
            }
            ValueStyle::Plain { .. } | ValueStyle::Joined(_) | ValueStyle::Json => {
                self.push_single(name, object, style);
            }
        }
        Ok(())
    }

    /// Adds all of `value` as one field.
    fn push_single(&mut self, name: &str, value: &Json, style: ValueStyle) {
        self.push_name(name);
        let limit = self.limit.bytes();
        let push_data = |data: &str, out: &mut String| push_escaped(data, out, limit);
        style.push_joined(value, style.separator(), &mut self.text, push_data);
    }

    /// Starts a field, up to and including its `=`.
    fn push_name(&mut self, name: &str) {
        self.start_field();
        push_escaped(name, &mut self.text, self.limit.bytes());
        self.text.push('=');
    }

    fn start_field(&mut self) {
        self.text.push_str(self.next_prefix);
        self.next_prefix = self.separator;
    }
}

fn deep_name(container: &str, key: &str) -> Result<String, CallError> {
    let name = format!("{container}[{key}]");
    if name.len() > MAX_DEEP_NAME_BYTES || name.matches('[').count() > MAX_DEEP_LEVELS {
        return Err(invalid_arguments(format!(
            "the field `{}` nests more than {MAX_DEEP_LEVELS} levels deep, or its name is longer \
             than {MAX_DEEP_NAME_BYTES} bytes",
            clip(&name)
        )));
    }
    Ok(name)
}
