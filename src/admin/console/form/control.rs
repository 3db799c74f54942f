//! One control of a form, with its label and its hint, ready to be rendered.

use askama::Template;

use crate::admin::console::format::RichText;

#[derive(Template)]
#[template(path = "parts/control.html")]
pub struct Control {
    pub name: String,
    pub label: String,
    pub kind: ControlKind,
    pub value: String,
    pub choices: Vec<Choice>,
    /// The conditions on which the script shows it, separated by spaces. See `Field::conditions`.
    pub conditions: String,
    pub placeholder: String,
    pub hint: Option<RichText>,
    pub is_required: bool,
    pub is_read_only: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ControlKind {
    Text,
    Password,
    Number,
    Checkbox,
    Select,
    RadioGroup,
    CheckboxGroup,
    TextArea,
    /// A text area that starts out one line high.
    CompactTextArea,
}

/// An option of a select, or a member of a group of radio buttons or checkboxes.
#[derive(Default)]
pub struct Choice {
    pub value: String,
    pub label: String,
    pub is_selected: bool,
}

impl ControlKind {
    /// The `type` of an `<input>`, or the CSS class of a group or a text area.
    fn html_name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Password => "password",
            Self::Number => "number",
            Self::Checkbox => "checkbox",
            Self::Select => "select",
            Self::RadioGroup => "radios",
            Self::CheckboxGroup => "checks",
            Self::TextArea => "textarea",
            Self::CompactTextArea => "lines",
        }
    }
}
