//! What `remora add` is given, and a name for the server that comes of it.

use anyhow::{Context, bail};
use url::{Host, Url};

use crate::config::{Registry, parse_package};

/// Words that say nothing about which server it is.
const FILLER: &str = "mcp server servers api www com io sse modelcontextprotocol";
const MAX_NAME_CHARS: usize = 32;

pub enum Source {
    Package(PackageName),
    Image(String),
    /// As it was typed, or with references in it.
    Url(String),
    /// In the MCP registry.
    Listed {
        name: String,
        version: String,
    },
}

pub struct PackageName {
    pub registry: Registry,
    pub name: String,
    pub version: Option<String>,
}

impl PackageName {
    /// It takes nothing that an installer would read as an option, a path or a URL.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (registry, name, version) = parse_package(text).with_context(|| {
            format!("{text:?} should be `pypi:NAME[==VERSION]` or `npm:NAME[@VERSION]`")
        })?;
        Ok(Self { registry, name: name.into(), version: version.map(String::from) })
    }

    /// As its installer takes it.
    pub fn requirement(&self) -> String {
        let separator = if self.registry == Registry::Npm { "@" } else { "==" };
        match &self.version {
            Some(version) => format!("{}{separator}{version}", self.name),
            None => self.name.clone(),
        }
    }
}

impl Source {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        match text.split_once(':') {
            // uvx writes a version after `@` too.
            Some(("pypi", _)) => Ok(Self::Package(PackageName::parse(&text.replace('@', "=="))?)),
            Some(("npm", _)) => Ok(Self::Package(PackageName::parse(text)?)),
            Some(("docker", image)) => Self::image(image.trim_start_matches("//")),
            Some(("http" | "https", _)) => {
                Url::parse(text).context("that is not a valid URL")?;
                Ok(Self::Url(text.into()))
            }
            None if text.contains('/') && !text.starts_with(['@', '.', '/']) => {
                let (name, version) = text.split_once('@').unwrap_or((text, "latest"));
                Ok(Self::Listed { name: name.into(), version: version.into() })
            }
            _ => bail!(
                "say where it comes from: `pypi:NAME`, `npm:NAME`, `docker:IMAGE`, a URL, or a \
                 name in the registry such as `io.github.owner/name`, which `remora search` finds"
            ),
        }
    }

    pub fn image(image: &str) -> anyhow::Result<Self> {
        let is_valid = image.starts_with(|c: char| c.is_ascii_alphanumeric())
            && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
        anyhow::ensure!(is_valid, "{image:?} is not the name of an image");
        Ok(Self::Image(image.into()))
    }

    /// `time` for `mcp-server-time`, and `sentry` for `https://mcp.sentry.dev/mcp`.
    pub fn default_name(&self) -> String {
        let host;
        let candidates: Vec<&str> = match self {
            Self::Package(package) => {
                package.name.split('[').next().unwrap_or_default().rsplit('/').collect()
            }
            Self::Image(image) => {
                let repository = image.split('@').next().unwrap_or_default();
                repository.rsplit('/').filter_map(|part| part.split(':').next()).collect()
            }
            Self::Listed { name, .. } => {
                let (owner, own) = name.split_once('/').unwrap_or(("", name));
                [own].into_iter().chain(owner.rsplit('.')).collect()
            }
            Self::Url(url) => {
                host = Url::parse(url).ok().and_then(|url| Some(url.host()?.to_owned()));
                match &host {
                    Some(Host::Domain(domain)) => domain.split('.').collect(),
                    _ => vec!["remote"],
                }
            }
        };
        let mut names = candidates.into_iter().map(telling_words);
        names.find(|name| !name.is_empty()).unwrap_or_else(|| "server".into())
    }
}

fn telling_words(text: &str) -> String {
    let text = text.to_ascii_lowercase();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let telling = words.filter(|word| !word.is_empty() && !FILLER.split(' ').any(|it| it == *word));
    let mut name = Vec::from_iter(telling).join("-");
    name.truncate(MAX_NAME_CHARS);
    name.trim_end_matches('-').into()
}

/// Whether the name stands for whatever was published last.
pub fn is_unpinned(image: &str) -> bool {
    let last = image.rsplit('/').next().unwrap_or(image);
    !last.contains([':', '@']) || last.ends_with(":latest")
}
