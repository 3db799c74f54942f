//! How a server is to run, and the entry that says so.

use serde_json::{Map, Value, json};

use super::source::PackageName;
use crate::config::{Registry, url_has_credential};
use crate::registry::Mirror;

/// Its values are as the file will have them, so they may hold references.
pub struct Recipe {
    pub target: Target,
    pub arguments: Vec<String>,
    /// Further keys of the entry, such as `env` or `headers`.
    pub settings: Map<String, Value>,
}

pub enum Target {
    Package {
        package: PackageName,
        runs: Runs,
        /// Further requirements.
        with: Vec<&'static str>,
    },
    Image(String),
    Url(String),
}

pub enum Runs {
    InContainer,
    /// By `uvx` or `npx`, which gets the mirror.
    AsProcess(Option<Mirror>),
}

impl Target {
    pub fn package(package: PackageName) -> Self {
        Self::Package { package, runs: Runs::InContainer, with: Vec::new() }
    }
}

impl Recipe {
    pub fn new(target: Target) -> Self {
        Self { target, arguments: Vec::new(), settings: Map::new() }
    }

    pub fn entry(&self, name: &str) -> Value {
        let mut entry = json!({"name": name, "type": "stdio"});
        let mut command = Vec::new();
        let mut index = None;
        match &self.target {
            Target::Package { package, runs: Runs::InContainer, with } => {
                entry["package"] =
                    format!("{}{}", package.registry.prefix(), package.requirement()).into();
                if !with.is_empty() {
                    entry["with"] = json!(with);
                }
            }
            Target::Package { package, runs: Runs::AsProcess(mirror), with } => {
                command.push(runner(package.registry).to_owned());
                if package.registry == Registry::Npm {
                    command.push("-y".into());
                }
                command.extend(with.iter().flat_map(|it| ["--with".into(), (*it).into()]));
                command.push(package.requirement());
                index = mirror.as_ref().map(|mirror| index_variable(package.registry, mirror));
            }
            Target::Image(image) => entry["image"] = image.as_str().into(),
            Target::Url(url) => {
                entry["type"] = "remote".into();
                entry["url"] = url.as_str().into();
            }
        }
        command.extend(self.arguments.iter().cloned());
        if !command.is_empty() {
            entry["command"] = command.into();
        }
        for (key, value) in &self.settings {
            entry[key] = value.clone();
        }
        if let Some((variable, value)) = index {
            entry["env"][variable] = value.into();
        }
        entry
    }
}

/// The program that runs a package without a container.
pub fn runner(registry: Registry) -> &'static str {
    match registry {
        Registry::PyPi => "uvx",
        Registry::Npm => "npx",
    }
}

/// A local server does not inherit the variable that names the mirror.
fn index_variable(registry: Registry, mirror: &Mirror) -> (&'static str, String) {
    let url = mirror.url.as_str();
    let value =
        if url_has_credential(url) { format!("${{{}}}", mirror.variable) } else { url.into() };
    match registry {
        Registry::PyPi => ("UV_DEFAULT_INDEX", value),
        Registry::Npm => ("NPM_CONFIG_REGISTRY", value),
    }
}
