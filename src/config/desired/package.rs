//! A server that is published as a package, from which Remora builds an image.

use std::collections::BTreeMap;

use super::fingerprint::UnlessUnset;

/// The version of each package that is installed. For npm, a key is a path below `node_modules`,
/// such as `a/node_modules/b`.
pub type PackageVersions = BTreeMap<String, String>;

#[derive(Clone, Hash)]
pub struct Package {
    pub registry: Registry,
    pub name: String,
    pub version: Option<String>,
    /// The `base_image` setting.
    pub base: Option<String>,
    /// Further requirements, as the registry's installer takes them.
    pub with: UnlessUnset<Vec<String>>,
    /// From the lockfile.
    pub locked_versions: UnlessUnset<PackageVersions>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Registry {
    Npm,
    PyPi,
}

impl Package {
    /// All that the installer is asked for, starting with the package itself.
    pub fn requirements(&self) -> Vec<String> {
        let own = match (&self.version, self.registry) {
            (None, _) => self.name.clone(),
            (Some(version), Registry::Npm) => format!("{}@{version}", self.name),
            (Some(version), Registry::PyPi) => format!("{}=={version}", self.name),
        };
        [own].into_iter().chain(self.with.0.iter().cloned()).collect()
    }

    /// As the lockfile records what its versions were resolved for.
    pub fn locked_as(&self) -> String {
        format!("{}{}", self.registry.prefix(), self.requirements().join(", "))
    }
}

impl Registry {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Npm => "npm:",
            Self::PyPi => "pypi:",
        }
    }
}

/// Splits an npm requirement into a name and a range. A leading `@` starts a scope.
pub fn split_npm_requirement(requirement: &str) -> (&str, Option<&str>) {
    match requirement.rsplit_once('@') {
        Some((name, range)) if !name.is_empty() => (name, Some(range)),
        _ => (requirement, None),
    }
}
