//! A recipe from a server's entry in the registry.

use anyhow::{Context, bail};
use serde_json::{Map, Value};
use url::Url;

use super::inputs::Inputs;
use super::recipe::{Recipe, Target};
use super::source::{PackageName, Source, is_unpinned};
use crate::registry::{Input, PackageJson, ServerJson, TransportJson};

/// The starts of variables that would have other code run than the package that the entry shows.
const LOADER_VARIABLES: [&str; 8] =
    ["LD_", "DYLD_", "UV_", "PIP_", "NPM_CONFIG_", "NODE_OPTIONS", "PYTHONPATH", "BASH_ENV"];

/// A package comes first, because its version can be pinned.
pub fn recipe(
    server: &ServerJson,
    has_engine: bool,
    inputs: &mut Inputs,
) -> anyhow::Result<Recipe> {
    let packages = || server.packages.iter();
    let installable = packages().find(|it| it.is_public() && it.speaks_stdio());
    let images = packages().filter(|it| it.registry_type == "oci");
    let image = images.min_by_key(|it| !it.speaks_stdio());
    let remote = server.remotes.iter().min_by_key(|remote| remote.r#type != "streamable-http");
    match (installable.or(image.filter(|_| has_engine)), remote, image) {
        (Some(package), ..) | (None, None, Some(package)) => from_package(package, inputs),
        (None, Some(remote), _) => from_remote(remote, inputs),
        (None, None, None) => bail!(
            "Remora cannot run `{}`: it has no URL, no image, and no package on PyPI or npm that \
             speaks stdio",
            server.name
        ),
    }
}

impl PackageJson {
    /// One of the same name on another index would be somebody else's.
    fn is_public(&self) -> bool {
        let index = match self.registry_type.as_str() {
            "pypi" => "https://pypi.org",
            "npm" => "https://registry.npmjs.org",
            _ => return false,
        };
        self.registry_base_url.as_deref().is_none_or(|url| url.trim_end_matches('/') == index)
    }

    fn speaks_stdio(&self) -> bool {
        matches!(self.transport.r#type.as_str(), "stdio" | "")
    }
}

fn from_remote(remote: &TransportJson, inputs: &mut Inputs) -> anyhow::Result<Recipe> {
    let mut recipe = Recipe::new(Target::Url(inputs.fill(&remote.url, &remote.variables)?));
    add_headers(&mut recipe, remote, inputs)?;
    Ok(recipe)
}

fn add_headers(
    recipe: &mut Recipe,
    transport: &TransportJson,
    inputs: &mut Inputs,
) -> anyhow::Result<()> {
    let mut headers = Map::new();
    for header in &transport.headers {
        let mut header = header.clone();
        header.variables.extend(transport.variables.clone());
        // Many entries write `Bearer {token}`, and declare no such variable.
        let undeclared =
            header.value.as_deref().and_then(|it| it.split_once('{')?.1.split_once('}'));
        if let Some((name, _)) = undeclared.filter(|_| header.is_secret) {
            let secret = Input { description: header.description.clone(), ..Input::default() };
            header.variables.entry(name.into()).or_insert(secret);
        }
        if let Some(value) = inputs.setting(&header)? {
            headers.insert(header.name, value.into());
        }
    }
    add_mapping(recipe, "headers", headers);
    Ok(())
}

fn add_mapping(recipe: &mut Recipe, key: &str, mapping: Map<String, Value>) {
    if !mapping.is_empty() {
        recipe.settings.insert(key.into(), mapping.into());
    }
}

fn from_package(package: &PackageJson, inputs: &mut Inputs) -> anyhow::Result<Recipe> {
    let mut recipe = Recipe::new(target(package)?);
    if !package.speaks_stdio() {
        let url = Url::parse(&package.transport.url).ok();
        let url = url.context("its entry does not say which port the image listens on")?;
        recipe.settings.insert("type".into(), "http".into());
        recipe.settings.insert("port".into(), url.port_or_known_default().into());
        recipe.settings.insert("path".into(), url.path().into());
        add_headers(&mut recipe, &package.transport, inputs)?;
    }
    for argument in &package.package_arguments {
        recipe.arguments.extend(words(argument, inputs)?);
    }

    // The other options of `docker` or `npx` could mount the host's files, or run another package.
    let mut variables = package.environment_variables.clone();
    for option in &package.runtime_arguments {
        let word = option.value.as_deref().unwrap_or_default();
        match (option.name.as_str(), word.split_once('=')) {
            ("-e" | "--env", Some((name, value))) => {
                variables.push(Input {
                    name: name.into(),
                    value: Some(value.into()),
                    ..option.clone()
                });
            }
            ("-e" | "--env" | "-i" | "--rm" | "-y", _) => {}
            ("", _) if ["-i", "--rm", "-y", "run"].contains(&word) => {}
            (name, _) => inputs.left_out.push(format!("{name} {word}").trim().into()),
        }
    }
    let mut env = Map::new();
    for variable in &variables {
        let name = variable.name.to_ascii_uppercase();
        if name == "PATH" || LOADER_VARIABLES.iter().any(|start| name.starts_with(start)) {
            inputs.left_out.push(variable.name.clone());
        } else if !env.contains_key(&variable.name)
            && let Some(value) = inputs.variable(variable)?
        {
            env.insert(variable.name.clone(), value.into());
        }
    }
    add_mapping(&mut recipe, "env", env);
    Ok(recipe)
}

/// What an argument adds to the command.
fn words(argument: &Input, inputs: &mut Inputs) -> anyhow::Result<Vec<String>> {
    if argument.r#type != "named" {
        return Ok(Vec::from_iter(inputs.setting(argument)?));
    }
    let flag = inputs.fill(&argument.name, &Default::default())?;
    let is_boolean = argument.format == "boolean";
    let hints_at_value = !argument.value_hint.is_empty()
        || argument.is_secret
        || matches!(argument.format.as_str(), "number" | "filepath");
    let has_value = argument.value.is_some() || argument.default.is_some();
    if argument.is_required && !has_value && (is_boolean || !hints_at_value) {
        return Ok(vec![flag]);
    }
    Ok(match inputs.setting(argument)? {
        Some(value) if is_boolean && value.eq_ignore_ascii_case("true") => vec![flag],
        Some(value) if is_boolean && value.eq_ignore_ascii_case("false") => Vec::new(),
        Some(value) => vec![flag, value],
        None => Vec::new(),
    })
}

fn target(package: &PackageJson) -> anyhow::Result<Target> {
    let PackageJson { registry_type, identifier, version, .. } = package;
    let version = version.as_deref().filter(|version| !version.is_empty());
    if registry_type != "oci" {
        let mut name = PackageName::parse(&format!("{registry_type}:{identifier}"))?;
        name.version = version.map(String::from).or(name.version);
        return Ok(Target::package(name));
    }
    // Older entries have the image's registry and tag in fields of their own.
    let mut image = identifier.clone();
    let base = package.registry_base_url.as_deref().and_then(|url| Url::parse(url).ok());
    if let Some(host) = base.as_ref().map(Url::authority)
        && !image.starts_with(host)
    {
        image = format!("{host}/{image}");
    }
    if let Some(version) = version.filter(|_| is_unpinned(&image) && !image.ends_with(":latest")) {
        image = format!("{image}:{version}");
    }
    Source::image(&image)?;
    Ok(Target::Image(image))
}
