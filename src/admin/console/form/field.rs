//! One field of the editor's form, and converting between its text and its value in an entry.

use serde_json::{Map, Value, json};

use super::control::{Choice, Control, ControlKind};
use crate::admin::console::format::{RichText, plain_text};
use crate::admin::error::{HttpResult, bad_request};
use crate::config::entry_from_yaml;
use crate::http::{HttpError, Params};
use crate::util::is_invisible;

pub struct Field {
    /// Its path in the entry, with dots between the steps. It is also the control's name.
    pub key: &'static str,
    pub label: &'static str,
    pub kind: FieldKind,
    /// The field applies only if all of these hold. `kind=a|b` means that the field `kind` has the
    /// value `a` or `b`. They are text because the script reads them too.
    pub conditions: &'static [&'static str],
    pub placeholder: &'static str,
    pub hint: &'static str,
    pub is_required: bool,
}

/// The value and the label of each choice.
pub type Choices = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy, PartialEq)]
pub enum FieldKind {
    Text,
    /// Read as JSON if it is that, and otherwise as text, which may be a reference to a variable.
    Number,
    /// Text that is not displayed.
    Secret,
    /// Like a secret, but spaces around it are kept.
    Password,
    Checkbox,
    Select(Choices),
    /// A choice that decides which other fields apply, and is not part of the entry.
    Mode(Choices),
    /// One line, or one word on each line.
    Command,
    /// One item on each line. A line that starts with a brace is a YAML mapping.
    List,
    /// A name and a value on each line.
    Pairs {
        separator: &'static str,
    },
    /// A checkbox for each role.
    Roles,
}

impl FieldKind {
    fn control_kind(self) -> ControlKind {
        match self {
            Self::Text | Self::Number => ControlKind::Text,
            Self::Secret | Self::Password => ControlKind::Password,
            Self::Checkbox => ControlKind::Checkbox,
            Self::Select(_) => ControlKind::Select,
            Self::Mode(_) => ControlKind::RadioGroup,
            Self::Command | Self::List | Self::Pairs { .. } => ControlKind::TextArea,
            Self::Roles => ControlKind::CheckboxGroup,
        }
    }

    fn is_single_line(self) -> bool {
        matches!(self.control_kind(), ControlKind::Text | ControlKind::Password)
    }
}

impl Field {
    pub(super) fn applies(&self, form: &Params) -> bool {
        self.conditions
            .iter()
            .filter_map(|condition| condition.split_once('='))
            .all(|(name, allowed)| allowed.split('|').any(|value| value == form.get(name)))
    }

    /// `roles` are the names of all roles that exist.
    pub fn control(&self, form: &Params, roles: &[&str]) -> Control {
        Control {
            name: self.key.into(),
            label: self.label.into(),
            kind: self.kind.control_kind(),
            value: form.get(self.key).into(),
            choices: self.choices(form, roles),
            conditions: self.conditions.join(" "),
            placeholder: self.placeholder.into(),
            hint: if self.hint.is_empty() { None } else { Some(RichText(self.hint.into())) },
            is_required: self.is_required,
            is_read_only: false,
        }
    }

    fn choices(&self, form: &Params, roles: &[&str]) -> Vec<Choice> {
        let selected = form.get_all(self.key);
        let choice = |value: &str, label: &str| Choice {
            value: value.into(),
            label: label.into(),
            is_selected: selected.iter().any(|selected| selected == value),
        };
        match self.kind {
            FieldKind::Select(choices) | FieldKind::Mode(choices) => {
                choices.iter().map(|(value, label)| choice(value, label)).collect()
            }
            FieldKind::Roles => {
                // A user may still have a role that was removed.
                let removed =
                    selected.iter().map(String::as_str).filter(|role| !roles.contains(role));
                roles.iter().copied().chain(removed).map(|role| choice(role, role)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The field's value for the entry. `Null` if it was left empty, or is not part of the entry.
    pub(super) fn read(&self, form: &Params) -> HttpResult<Value> {
        let text = form.get(self.key);
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        if lines.is_empty() {
            return Ok(Value::Null);
        }
        let value = match self.kind {
            FieldKind::Mode(_) => Value::Null,
            FieldKind::Checkbox => true.into(),
            FieldKind::Roles => form.get_all(self.key).into(),
            FieldKind::Password => text.into(),
            FieldKind::Number => text.trim().parse().unwrap_or_else(|_| text.into()),
            FieldKind::List => self.read_list(&lines)?,
            FieldKind::Pairs { separator } => self.read_pairs(&lines, separator)?,
            FieldKind::Command if lines.len() > 1 => lines.into(),
            FieldKind::Command | FieldKind::Text | FieldKind::Secret | FieldKind::Select(_) => {
                text.trim().into()
            }
        };
        Ok(value)
    }

    fn read_list(&self, lines: &[&str]) -> HttpResult<Value> {
        let mut items = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            if line.starts_with('{') {
                let mapping = entry_from_yaml(line);
                items.push(mapping.map_err(|_| self.line_error(index, "a YAML mapping"))?);
            } else {
                items.push(json!(line));
            }
        }
        Ok(items.into())
    }

    fn read_pairs(&self, lines: &[&str], separator: &str) -> HttpResult<Value> {
        let mut pairs = Map::new();
        for (index, line) in lines.iter().enumerate() {
            let Some((name, value)) = line.split_once(separator.trim()) else {
                return Err(self.line_error(index, &format!("`NAME{separator}value`")));
            };
            pairs.insert(name.trim().into(), value.trim().into());
        }
        Ok(pairs.into())
    }

    fn line_error(&self, index: usize, expected: &str) -> HttpError {
        bad_request(format!("{}: line {} should be {expected}", self.label, index + 1))
    }

    /// The parameters that show `value` in the control. `None` if submitting them would change it.
    pub(super) fn write_losslessly(&self, value: &Value) -> Option<Params> {
        let written = self.write(value);
        if self.kind.is_single_line() && written.get(self.key).contains('\n') {
            return None;
        }
        // A text control cannot spell these out, and a browser drops or replaces some of them.
        if self.kind != FieldKind::Roles && written.get(self.key).contains(is_invisible) {
            return None;
        }
        let read_back = self.read(&written).ok()?;
        // A file may give a single item in place of a list.
        if read_back == *value || read_back == json!([value]) { Some(written) } else { None }
    }

    fn write(&self, value: &Value) -> Params {
        let lines = match (self.kind, value) {
            (FieldKind::Pairs { separator }, Value::Object(pairs)) => pairs
                .iter()
                .map(|(name, value)| format!("{name}{separator}{}", plain_text(value)))
                .collect(),
            (_, Value::Array(items)) => items.iter().map(plain_text).collect(),
            (FieldKind::Select(choices), _) if !choices.iter().any(|(known, _)| value == known) => {
                Vec::new()
            }
            _ => vec![plain_text(value)],
        };
        let mut written = Params::default();
        if self.kind == FieldKind::Roles {
            for role in lines {
                written.add(self.key, role);
            }
        } else {
            written.add(self.key, lines.join("\n"));
        }
        written
    }
}
