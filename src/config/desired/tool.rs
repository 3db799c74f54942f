//! Declared tools and their backends.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::http::HttpOptions;
use super::per_user::Personalize;
use super::personal::UserValues;
use super::places::{ArgumentPlaces, UnknownArguments};
use super::resolved::Resolved;
use super::result_size::ResultSize;
use crate::policy::{Alias, Expression, Place};
use crate::protocol::GjsonPath;
use crate::secret::Secret;

pub struct Tool {
    /// Its name in rules, and at `/mcp/{server}`.
    pub name: String,
    /// What that starts with at `/mcp`. Usually empty.
    pub prefix: String,
    pub description: Option<String>,
    /// The group that it is served under. Rules treat a group as a server.
    pub server: String,
    pub place: Place,
    /// `None` where the file declares no `input`.
    pub input: Option<Input>,
    pub unknown_arguments: UnknownArguments,
    pub places: ArgumentPlaces,
    pub output: Output,
    pub select: Option<GjsonPath>,
    /// Replaces `limits.result_size`.
    pub result_size: Option<ResultSize>,
    pub annotations: Annotations,
    pub timeout: Duration,
    pub backend: Resolved<Backend>,
}

impl Tool {
    /// The name at `/mcp`, which no other declared tool has.
    pub fn merged_name(&self) -> String {
        format!("{}{}", self.prefix, self.name)
    }

    /// The other names under which a deny holds.
    pub fn aliases(&self) -> Arc<[Alias]> {
        if self.prefix.is_empty() {
            return Arc::default();
        }
        [Alias { name: self.merged_name().into(), prefix_length: self.prefix.len() }].into()
    }
}

pub struct Input {
    /// A plain object schema.
    pub schema: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    #[default]
    Text,
    Json,
    Image,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Annotations {
    pub read_only: Option<bool>,
    pub destructive: Option<bool>,
    pub idempotent: Option<bool>,
    pub open_world: Option<bool>,
}

#[derive(Clone)]
pub struct Backend {
    /// Absolute. For REST its path may hold `{name}`; for RPC it is the address alone.
    pub url: Secret,
    pub http: Arc<HttpOptions>,
    /// Headers that are filled from the arguments, by a path or a `$cel`.
    pub mapped_headers: Vec<(String, Mapping)>,
    pub call: BackendCall,
}

impl Personalize for Backend {
    fn http(&self) -> &Arc<HttpOptions> {
        &self.http
    }

    fn filled(&self, _: &UserValues, http: Arc<HttpOptions>) -> Self {
        Self { http, ..self.clone() }
    }
}

#[derive(Clone)]
pub enum BackendCall {
    Rest(Rest),
    GraphQl { query: String, variables: Option<Mapping> },
    Rpc(Rpc),
}

#[derive(Clone)]
pub struct Rest {
    pub method: http::Method,
    pub params: Vec<(String, Mapping)>,
    pub body: Option<Mapping>,
    pub body_format: BodyFormat,
    /// Whether a list is sent as `tag=a,b` rather than `tag=a&tag=b`.
    pub comma_arrays: bool,
    /// Whether booleans are sent as `1` and `0`.
    pub int_bools: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BodyFormat {
    #[default]
    Json,
    Form,
    Text,
    Multipart,
}

#[derive(Clone)]
pub struct Rpc {
    pub service: String,
    pub method: String,
    pub request: Option<Mapping>,
    pub protocol: RpcProtocol,
}

#[derive(Clone)]
pub enum RpcProtocol {
    Connect,
    /// With the descriptors compiled from `proto:`, or `None` to ask the server by reflection.
    Grpc(Option<prost_reflect::DescriptorPool>),
}

/// How to build a value from a call's arguments.
#[derive(Clone)]
pub enum Mapping {
    /// Over `{"input": arguments}`.
    Path(GjsonPath),
    Computed(Arc<Computed>),
    Literal(Value),
    /// Text that came, in whole or in part, from a reference.
    Secret(Secret),
    List(Vec<Mapping>),
    Object(Vec<(String, Mapping)>),
}

impl Mapping {
    /// Whether it is the path that has just these keys.
    pub fn is_path(&self, keys: &[&str]) -> bool {
        matches!(self, Self::Path(path) if path.as_keys().as_deref() == Some(keys))
    }

    /// The arguments that it reads, whole or in part. `None` if it may read any.
    pub fn arguments_read(&self) -> Option<Vec<String>> {
        let parts: Vec<_> = match self {
            Self::Path(path) => return arguments_in_path(path),
            Self::Computed(computed) if computed.expression.may_read_any_argument() => return None,
            Self::Computed(computed) => return Some(computed.expression.arguments().to_vec()),
            Self::Literal(_) | Self::Secret(_) => Vec::new(),
            Self::List(items) => items.iter().collect(),
            Self::Object(fields) => fields.iter().map(|(_, field)| field).collect(),
        };
        let names: Option<Vec<_>> = parts.into_iter().map(Self::arguments_read).collect();
        Some(names?.concat())
    }
}

fn arguments_in_path(path: &GjsonPath) -> Option<Vec<String>> {
    let argument = |keys: Vec<&str>| match keys[..] {
        ["input", name, ..] => Some(name.to_owned()),
        _ => None,
    };
    path.leading_keys().into_iter().map(argument).collect()
}

/// `{$cel: EXPRESSION}`.
pub struct Computed {
    /// The nearest key above it, for messages.
    pub field: String,
    pub expression: Expression,
}
