//! What the registry says of a server: the parts of `server.json` that Remora uses.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// One version of a server, with the registry's own remarks.
#[derive(Deserialize)]
pub struct Listing {
    pub server: ServerJson,
    #[serde(default, rename = "_meta")]
    meta: Value,
}

impl Listing {
    fn status(&self) -> &Value {
        &self.meta["io.modelcontextprotocol.registry/official"]["status"]
    }

    pub fn is_deprecated(&self) -> bool {
        self.status() == "deprecated"
    }

    /// That is what becomes of spam and malware.
    pub fn is_deleted(&self) -> bool {
        self.status() == "deleted"
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerJson {
    pub name: String,
    pub version: String,
    #[serde(deserialize_with = "or_default")]
    pub description: String,
    #[serde(deserialize_with = "or_default")]
    pub packages: Vec<PackageJson>,
    #[serde(deserialize_with = "or_default")]
    pub remotes: Vec<TransportJson>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageJson {
    pub registry_type: String,
    pub registry_base_url: Option<String>,
    pub identifier: String,
    pub version: Option<String>,
    pub transport: TransportJson,
    /// For `docker` or `npx`, and not for the server.
    #[serde(deserialize_with = "or_default")]
    pub runtime_arguments: Vec<Input>,
    #[serde(deserialize_with = "or_default")]
    pub package_arguments: Vec<Input>,
    #[serde(deserialize_with = "or_default")]
    pub environment_variables: Vec<Input>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TransportJson {
    pub r#type: String,
    pub url: String,
    #[serde(deserialize_with = "or_default")]
    pub headers: Vec<Input>,
    #[serde(deserialize_with = "or_default")]
    pub variables: BTreeMap<String, Input>,
}

/// A variable, a header, an argument, or what a `{name}` in the value of one stands for.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Input {
    /// For an argument, `named` or `positional`.
    pub r#type: String,
    pub name: String,
    pub value_hint: String,
    /// `string`, `number`, `boolean` or `filepath`.
    #[serde(deserialize_with = "or_default")]
    pub format: String,
    pub description: String,
    pub value: Option<String>,
    pub default: Option<String>,
    pub is_required: bool,
    pub is_secret: bool,
    #[serde(deserialize_with = "or_default")]
    pub variables: BTreeMap<String, Input>,
}

/// Go writes an empty list as `null`.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
