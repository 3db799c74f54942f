//! Where a container's image comes from: `image`, `build` or `package`.

use super::command::variables;
use super::scope::Scope;
use super::url::add_url_secrets;
use crate::config::desired::{BuildContext, Image, Registry};
use crate::config::diagnostics::Fault;
use crate::config::format::{BuildEntry, IMAGE_KEYS, ServerEntry, Template};
use crate::secret::Secret;

const GIT_URL_PREFIXES: [&str; 4] = ["https://", "http://", "git://", "git@"];

pub fn build(scope: &mut Scope, entry: &ServerEntry) -> Option<Image> {
    let node = &entry.node;
    if let Some(second) = IMAGE_KEYS.into_iter().filter(|key| node.has(key)).nth(1) {
        let message = "give only one of `image`, `build` and `package`";
        return scope.load.fail(node.span_of(second), message);
    }
    if entry.base_image.is_some() && !node.has("package") {
        scope.load.error(node.span_of("base_image"), "`base_image` only applies to `package`");
    }
    if let Some(name) = &entry.image {
        Some(Image::Named(image_name(scope, name)))
    } else if let Some(build) = &entry.build {
        Some(from_dockerfile(scope, build))
    } else {
        Some(from_package(scope, entry.package.as_ref()?, entry.base_image.as_ref()))
    }
}

fn image_name(scope: &mut Scope, written: &Template) -> String {
    let name = scope.expand_public(written);
    let is_valid = name.text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.text.contains("://")
        && name.text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    if !is_valid {
        let message = "an image is named like `registry.example.com/owner/name:tag`";
        scope.invalid(&name, written.span, message);
    }
    name.text
}

fn from_dockerfile(scope: &mut Scope, entry: &BuildEntry) -> Image {
    let span = entry.context.span;
    let location = scope.expand(&entry.context).text;
    let context = if GIT_URL_PREFIXES.iter().any(|prefix| location.starts_with(prefix)) {
        add_url_secrets(scope, &location);
        BuildContext::Git(Secret::new(location))
    } else {
        scope.load.require_hand_written(span, "a folder on the host");
        BuildContext::Folder(scope.load.resolve_path(span, &location))
    };
    let dockerfile = entry.dockerfile.as_ref().map(|path| scope.expand_public(path).text);
    Image::Build { context, dockerfile, args: variables(scope, &entry.args, Scope::expand) }
}

fn from_package(scope: &mut Scope, written: &Template, base: Option<&Template>) -> Image {
    let expanded = scope.expand_public(written);
    let package = match Package::parse(&expanded.text) {
        Some(package) => {
            if package.version.is_none() {
                let fault = Fault::warning(written.span, "this package has no version");
                scope.load.add(fault.help("pin one, or two machines may run different code"));
            }
            package
        }
        None => {
            let message = "`package` should be `npm:NAME@VERSION` or `pypi:NAME==VERSION`";
            scope.invalid(&expanded, written.span, message);
            // A placeholder, for an offline load in which a reference found nothing.
            Package { registry: Registry::Npm, name: &expanded.text, version: None }
        }
    };
    Image::Package {
        registry: package.registry,
        name: package.name.into(),
        version: package.version.map(String::from),
        base: base.map(|name| image_name(scope, name)),
    }
}

struct Package<'a> {
    registry: Registry,
    name: &'a str,
    version: Option<&'a str>,
}

impl<'a> Package<'a> {
    /// The name and version go into a Dockerfile, so only their registry's own characters pass.
    fn parse(text: &'a str) -> Option<Self> {
        let (registry, rest) = match text.split_once(':')? {
            ("npm", rest) => (Registry::Npm, rest),
            ("pypi", rest) => (Registry::PyPi, rest),
            _ => return None,
        };
        let (name_and_version, name_punctuation) = match registry {
            // A leading `@` starts a scope, as in `@owner/name`.
            Registry::Npm => (rest.rsplit_once('@').filter(|(name, _)| !name.is_empty()), "@/"),
            // A name may have extras, as in `name[a,b]`.
            Registry::PyPi => (rest.split_once("=="), "[],"),
        };
        let package = match name_and_version {
            Some((name, version)) => Self { registry, name, version: Some(version) },
            None => Self { registry, name: rest, version: None },
        };
        let is_valid = is_safe_word(package.name, name_punctuation)
            && package.version.is_none_or(|version| is_safe_word(version, "+!"));
        is_valid.then_some(package)
    }
}

fn is_safe_word(word: &str, punctuation: &str) -> bool {
    let is_allowed =
        |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || punctuation.contains(c);
    word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '@')
        && word.chars().all(is_allowed)
}
