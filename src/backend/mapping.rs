//! Builds a value for a request from a call's arguments.

use std::sync::Arc;

use super::arguments::{CallerIdentity, PreparedArguments, invalid_arguments};
use super::computed::compute;
use crate::config::{self, Computed};
use crate::protocol::{CallError, GjsonPath, Json, Object};

/// A [`config::Mapping`], ready to be applied. The two commonest paths have variants of their own,
/// which are plain look-ups: gjson would have to copy and scan the arguments on every call.
pub enum CompiledMapping {
    /// `$.input`.
    AllArguments,
    /// `$.input.NAME`.
    Argument(String),
    /// Any other gjson path.
    Path(GjsonPath),
    Computed(Arc<Computed>),
    Literal(Json),
    List(Vec<CompiledMapping>),
    Object(Vec<(String, CompiledMapping)>),
}

impl CompiledMapping {
    fn from_path(path: &GjsonPath) -> Self {
        match path.as_keys().as_deref() {
            Some(["input"]) => Self::AllArguments,
            Some(["input", name]) => Self::Argument((*name).into()),
            _ => Self::Path(path.clone()),
        }
    }

    /// The file's mapping, or all the arguments where it gives none.
    pub fn or_all_arguments(mapping: Option<&config::Mapping>) -> Self {
        mapping.map_or(Self::AllArguments, Self::from)
    }

    /// `None` where a path finds nothing. A list or an object leaves such an item or member out.
    pub fn apply(&self, arguments: &PreparedArguments) -> Result<Option<Json>, CallError> {
        Ok(match self {
            Self::AllArguments => Some(arguments.json.clone()),
            Self::Argument(name) => arguments.members.get(name).cloned(),
            Self::Path(path) => {
                let json = String::from_utf8_lossy(arguments.json.as_bytes());
                path.find(&[r#"{"input":"#, &json, "}"].concat()).map_err(invalid_arguments)?
            }
            Self::Computed(computed) => compute(computed, arguments)?,
            Self::Literal(value) => Some(value.clone()),
            Self::List(items) => {
                let items = items.iter().filter_map(|item| item.apply(arguments).transpose());
                Some(Json::array(items.collect::<Result<Vec<_>, _>>()?))
            }
            Self::Object(fields) => {
                let mut members = Object::new();
                for (name, field) in fields {
                    if let Some(value) = field.apply(arguments)? {
                        members.push(name, value);
                    }
                }
                Some(members.into())
            }
        })
    }

    /// Like `apply`, for GraphQL's variables or an RPC's message. Nothing is an empty object.
    pub fn apply_as_message(&self, arguments: &PreparedArguments) -> Result<Json, CallError> {
        let message = self.apply(arguments)?.unwrap_or(Json::EMPTY_OBJECT);
        if let Self::Computed(computed) = self
            && !message.is_object()
        {
            let field = &computed.field;
            return Err(CallError::gateway(format!("the `$cel` of `{field}` must give an object")));
        }
        Ok(message)
    }

    /// Adds to `names` each argument that the mapping takes whole, as `$.input.NAME`, or that a
    /// `$cel` reads.
    pub fn collect_argument_names(&self, names: &mut Vec<String>) {
        match self {
            Self::Argument(name) => names.push(name.clone()),
            Self::Computed(computed) => names.extend_from_slice(computed.expression.arguments()),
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

/// Applies a mapping once, outside any caller's call. `arguments` is an object.
pub fn apply_mapping(mapping: &config::Mapping, arguments: Object) -> Result<Json, CallError> {
    let json = arguments.to_json();
    let nobody = CallerIdentity { user: None, roles: &[] };
    let arguments = PreparedArguments::new(&json, arguments, Object::new(), nobody);
    CompiledMapping::from(mapping).apply_as_message(&arguments)
}

impl From<&config::Mapping> for CompiledMapping {
    fn from(mapping: &config::Mapping) -> Self {
        match mapping {
            config::Mapping::Path(path) => Self::from_path(path),
            config::Mapping::Computed(computed) => Self::Computed(computed.clone()),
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
