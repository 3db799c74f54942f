//! Building a `package`, and what `with` adds to it.
//!
//! All of it goes to an installer, so only each registry's own names and versions pass: no option,
//! no URL and no path.

use super::scope::Scope;
use crate::config::desired::{
    Package, PackageVersions, Registry, UnlessUnset, split_npm_requirement,
};
use crate::config::diagnostics::{Fault, Warning};
use crate::config::format::{ServerEntry, Template};

const REGISTRIES: [Registry; 2] = [Registry::Npm, Registry::PyPi];
/// Extras, as in `name[a,b]`.
const PYPI_NAME: &str = "[],";
const VERSION: &str = "+!";
const RANGE: &str = "+!<>=~^*|, ";

pub fn build(scope: &mut Scope, entry: &ServerEntry, base: Option<String>) -> Option<Package> {
    let written = entry.package.as_ref()?;
    let expanded = scope.expand_public(written);
    let parsed = parse_package(&expanded.text);
    match parsed {
        Some((_, _, Some(_))) => {}
        Some((_, _, None)) => {
            let fault = Fault::warning(
                Warning::UnpinnedPackage,
                written.span,
                "this package has no version",
            );
            scope.load.add(fault.help("pin one, or two machines may run different code"));
        }
        None => {
            let message = "`package` should be `npm:NAME@VERSION` or `pypi:NAME==VERSION`";
            scope.invalid(&expanded, written.span, message);
        }
    }
    let mut with = Vec::new();
    if let Some((registry, ..)) = parsed {
        with.extend(entry.with.iter().flatten().map(|it| requirement(scope, registry, it)));
    }
    // A placeholder, for an offline load in which a reference found nothing.
    let (registry, name, version) = parsed.unwrap_or((Registry::Npm, &expanded.text, None));
    Some(Package {
        registry,
        name: name.into(),
        version: version.map(String::from),
        base,
        with: UnlessUnset(with),
        locked_versions: UnlessUnset::default(),
    })
}

/// The registry, the name and the version.
pub fn parse_package(text: &str) -> Option<(Registry, &str, Option<&str>)> {
    let (registry, rest) =
        REGISTRIES.into_iter().find_map(|it| Some((it, text.strip_prefix(it.prefix())?)))?;
    let (name, version) = match (registry, rest.split_once("==")) {
        (Registry::Npm, _) => split_npm_requirement(rest),
        (Registry::PyPi, Some((name, version))) => (name, Some(version)),
        (Registry::PyPi, None) => (rest, None),
    };
    let is_valid =
        is_name(registry, name) && version.is_none_or(|version| is_word(version, VERSION));
    is_valid.then_some((registry, name, version))
}

fn requirement(scope: &mut Scope, registry: Registry, written: &Template) -> String {
    let expanded = scope.expand_public(written);
    let text = expanded.text.strip_prefix(registry.prefix()).unwrap_or(&expanded.text).trim();
    let ((name, range), message) = match registry {
        Registry::Npm => {
            let (name, range) = split_npm_requirement(text);
            ((name, range.unwrap_or_default()), "for npm, write `NAME` or `NAME@RANGE`")
        }
        Registry::PyPi => (
            text.split_at(text.find(['<', '>', '=', '!', '~', ' ']).unwrap_or(text.len())),
            "for PyPI, write a name with any constraint on its version, such as `mcp<2`",
        ),
    };
    if !is_name(registry, name) || !has_only(range, RANGE) || [name, range].into_iter().any(is_file)
    {
        scope.invalid(&expanded, written.span, message);
    }
    text.into()
}

/// Whether an installer would take it for a folder or an archive.
fn is_file(word: &str) -> bool {
    word.starts_with('.')
        || [".tgz", ".tar", ".gz", ".whl", ".zip"].iter().any(|it| word.ends_with(it))
}

/// Whether `remora lock` could have written them for this package.
pub fn are_valid_versions(package: &Package, versions: &PackageVersions) -> bool {
    let has_version = |wanted: &String| versions.contains_key(split_npm_requirement(wanted).0);
    versions.iter().all(|(name, version)| is_locked_version(package.registry, name, version))
        && (package.registry == Registry::PyPi || package.requirements().iter().all(has_version))
}

fn is_locked_version(registry: Registry, name: &str, version: &str) -> bool {
    match registry {
        // They go into JSON, as text. A version may also be an alias or a URL.
        Registry::Npm => name.split("/node_modules/").all(|name| !name.is_empty()),
        Registry::PyPi => is_word(name, "") && is_word(version, VERSION),
    }
}

fn is_name(registry: Registry, name: &str) -> bool {
    match registry {
        // Without the `@`, npm would take `owner/name` for a Git repository.
        Registry::Npm => match name.strip_prefix('@').and_then(|name| name.split_once('/')) {
            Some((scope, name)) => is_word(scope, "") && !name.is_empty() && has_only(name, ""),
            None => is_word(name, ""),
        },
        Registry::PyPi => is_word(name, PYPI_NAME),
    }
}

fn is_word(word: &str, punctuation: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphanumeric()) && has_only(word, punctuation)
}

fn has_only(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c) || punctuation.contains(c))
}
