//! Builds a value for a request from a call's arguments.

use super::arguments::PreparedArguments;
use super::value::select_path;
use crate::config;
use crate::protocol::{Json, Object};

/// A [`config::Mapping`], ready to be applied. The two commonest paths have variants of their own,
/// which are plain look-ups: gjson would have to copy and scan the arguments on every call.
pub enum CompiledMapping {
    /// `$.input`.
    AllArguments,
    /// `$.input.NAME`.
    Argument(String),
    /// Any other gjson path.
    Path(String),
    Literal(Json),
    List(Vec<CompiledMapping>),
    Object(Vec<(String, CompiledMapping)>),
}

impl CompiledMapping {
    /// From a gjson path, without its `$.`.
    pub fn from_path(path: &str) -> Self {
        if path == "input" {
            return Self::AllArguments;
        }
        match path.strip_prefix("input.") {
            Some(name) if is_plain_name(name) => Self::Argument(name.into()),
            _ => Self::Path(path.into()),
        }
    }

    /// The file's mapping, or all the arguments where it gives none.
    pub fn or_all_arguments(mapping: Option<&config::Mapping>) -> Self {
        mapping.map_or(Self::AllArguments, Self::from)
    }

    /// `None` where a path finds nothing. A list or an object leaves such an item or member out.
    pub fn apply(&self, arguments: &PreparedArguments) -> Option<Json> {
        match self {
            Self::AllArguments => Some(arguments.json.clone()),
            Self::Argument(name) => arguments.members.get(name).cloned(),
            Self::Path(path) => select_path(&format!(r#"{{"input":{}}}"#, arguments.json), path),
            Self::Literal(value) => Some(value.clone()),
            Self::List(items) => {
                Some(Json::array(items.iter().filter_map(|item| item.apply(arguments))))
            }
            Self::Object(fields) => {
                let members = fields
                    .iter()
                    .filter_map(|(name, field)| Some((name.as_str(), field.apply(arguments)?)));
                Some(members.collect::<Object>().into())
            }
        }
    }

    /// Adds to `names` each argument that the mapping takes whole, as `$.input.NAME`.
    pub fn collect_argument_names(&self, names: &mut Vec<String>) {
        match self {
            Self::Argument(name) => names.push(name.clone()),
            Self::List(items) => {
                for item in items {
                    item.collect_argument_names(names);
                }
            }
            Self::Object(fields) => {
                for (_, field) in fields {
                    field.collect_argument_names(names);
                }
            }
            Self::AllArguments | Self::Path(_) | Self::Literal(_) => {}
        }
    }
}

impl From<&config::Mapping> for CompiledMapping {
    fn from(mapping: &config::Mapping) -> Self {
        match mapping {
            config::Mapping::Path(path) => Self::from_path(path),
            config::Mapping::Literal(value) => Self::Literal(Json::of(value)),
            config::Mapping::Secret(text) => Self::Literal(text.expose().into()),
            config::Mapping::List(items) => Self::List(items.iter().map(Self::from).collect()),
            config::Mapping::Object(fields) => {
                let fields = fields.iter().map(|(name, field)| (name.clone(), Self::from(field)));
                Self::Object(fields.collect())
            }
        }
    }
}

/// Whether `name` is free of characters that mean something to gjson.
fn is_plain_name(name: &str) -> bool {
    name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}
