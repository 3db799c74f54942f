//! The newest version of a package, from PyPI, npm or a mirror of one.

use anyhow::Context;
use serde_json::Value;
use url::Url;

use super::fetcher::{Fetcher, below, url_in};
use crate::config::Registry;

/// An index that the environment names in place of the public one.
pub struct Mirror {
    pub variable: &'static str,
    pub url: Url,
}

impl Mirror {
    pub fn of(registry: Registry) -> anyhow::Result<Option<Self>> {
        let variables = match registry {
            Registry::PyPi => &["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"][..],
            Registry::Npm => &["NPM_CONFIG_REGISTRY", "npm_config_registry"],
        };
        for variable in variables {
            if let Some(url) = url_in(variable)? {
                let is_public = url.as_str().trim_end_matches('/') == public_index(registry);
                return Ok((!is_public).then_some(Self { variable, url }));
            }
        }
        Ok(None)
    }
}

fn public_index(registry: Registry) -> &'static str {
    match registry {
        Registry::PyPi => "https://pypi.org/simple",
        Registry::Npm => "https://registry.npmjs.org",
    }
}

/// `wanted` itself if it is a version. Otherwise it is one of npm's tags, or stands for the newest.
pub async fn exact_version(
    fetcher: &Fetcher,
    registry: Registry,
    name: &str,
    wanted: Option<&str>,
) -> anyhow::Result<String> {
    if let Some(version) = wanted.filter(|wanted| is_exact(registry, wanted)) {
        return Ok(version.into());
    }
    let index = match Mirror::of(registry)? {
        Some(mirror) => mirror.url,
        None => Url::parse(public_index(registry))?,
    };
    let (url, accept, example) = match registry {
        Registry::PyPi => (
            below(&index, &[&normalize(name), ""]),
            "application/vnd.pypi.simple.v1+json, text/html;q=0.1",
            format!("pypi:{name}==VERSION"),
        ),
        Registry::Npm => (
            below(&index, &[name]),
            "application/vnd.npm.install-v1+json, application/json;q=0.8",
            format!("npm:{name}@VERSION"),
        ),
    };
    let page = fetcher.get(&url, accept).await;
    let page = page.with_context(|| format!("cannot look up its version, so write `{example}`"))?;
    let host = index.host_str().unwrap_or_default();
    let page = page.with_context(|| format!("{host} has no package `{name}`"))?;
    let json: Value = serde_json::from_slice(&page).unwrap_or_default();
    let version = match registry {
        Registry::PyPi if json.is_null() => newest(html_files(&String::from_utf8_lossy(&page))),
        Registry::PyPi => newest(json_files(&json)),
        Registry::Npm => json["dist-tags"][wanted.unwrap_or("latest")].as_str().map(String::from),
    };
    version.with_context(|| format!("{host} has no such release of `{name}`; write `{example}`"))
}

/// npm reads `1.2` and `1.2.x` as ranges.
fn is_exact(registry: Registry, version: &str) -> bool {
    let is_number = |part: &str| part.starts_with(|c: char| c.is_ascii_digit());
    match registry {
        Registry::PyPi => version != "latest",
        Registry::Npm => version.splitn(3, '.').filter(|part| is_number(part)).count() == 3,
    }
}

/// As PEP 503 has it, and without extras.
fn normalize(name: &str) -> String {
    let name = name.split('[').next().unwrap_or(name).to_lowercase();
    Vec::from_iter(name.split(['-', '_', '.']).filter(|word| !word.is_empty())).join("-")
}

/// The names of the files that have not been yanked.
fn json_files(page: &Value) -> impl Iterator<Item = &str> {
    let files = page["files"].as_array().into_iter().flatten();
    let kept = files.filter(|file| file["yanked"].is_null() || file["yanked"] == false);
    kept.filter_map(|file| file["filename"].as_str())
}

/// The same, for a mirror that has only the older form of the page.
fn html_files(page: &str) -> impl Iterator<Item = &str> {
    let links = page.split("<a ").skip(1).filter(|link| !link.contains("data-yanked"));
    links.filter_map(|link| Some(link.split_once("</a>")?.0.rsplit_once('>')?.1.trim()))
}

/// A pre-release counts only if there is nothing else.
fn newest<'a>(files: impl Iterator<Item = &'a str>) -> Option<String> {
    let versions = files.filter_map(|file| match file.strip_suffix(".whl") {
        Some(wheel) => wheel.split('-').nth(1),
        None => file.strip_suffix(".tar.gz")?.rsplit('-').next(),
    });
    let order = |version: &&str| {
        let numbers = |text: &str| -> Vec<u64> {
            text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
        };
        let (epoch, rest) = version.split_once('!').unwrap_or(("0", version));
        let (release, suffix) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let is_final = suffix.is_empty() || suffix.starts_with("post") && !suffix.contains("dev");
        let stage = suffix.chars().next().filter(|&letter| letter != 'd');
        (is_final, numbers(epoch), numbers(release), stage, numbers(suffix))
    };
    versions.max_by_key(order).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_version_goes_by_numbers_and_is_final_if_any_is() {
        let newest_of = |versions: &str| {
            let files: Vec<_> = versions.split(' ').map(|it| format!("a-b-{it}.tar.gz")).collect();
            newest(files.iter().map(String::as_str)).unwrap()
        };
        assert_eq!(newest_of("1.10.0 1.9.0 2.0rc1 2.0.dev3"), "1.10.0");
        assert_eq!(newest_of("1.0.post1 1.0 0.9"), "1.0.post1");
        assert_eq!(newest_of("1.0rc1 1.0b2 1.0.dev9"), "1.0rc1");
    }

    #[test]
    fn a_page_of_links_gives_the_files_that_are_not_yanked() {
        let page = r#"<a href="x" data-requires-python="&gt;=3">a-1-py3-none-any.whl</a>
            <a href="y" data-yanked="">a-2.tar.gz</a>"#;
        assert_eq!(newest(html_files(page)).as_deref(), Some("1"));
    }
}
