//! Where a container's image comes from: `image`, `build` or `package`.

use super::command::variables;
use super::package;
use super::scope::Scope;
use super::url::add_url_secrets;
use crate::config::desired::{BuildContext, Image};
use crate::config::format::{BuildEntry, IMAGE_KEYS, ServerEntry, Template};
use crate::secret::Secret;

const GIT_URL_PREFIXES: [&str; 4] = ["https://", "http://", "git://", "git@"];

pub fn build(scope: &mut Scope, entry: &ServerEntry) -> Option<Image> {
    let node = &entry.node;
    if let Some(second) = IMAGE_KEYS.into_iter().filter(|key| node.has(key)).nth(1) {
        let message = "give only one of `image`, `build` and `package`";
        return scope.load.fail(node.span_of(second), message);
    }
    for key in ["base_image", "with"] {
        if node.has(key) && !node.has("package") {
            scope.load.error(node.span_of(key), format!("`{key}` only applies to `package`"));
        }
    }
    if let Some(name) = &entry.image {
        Some(Image::Named(image_name(scope, name)))
    } else if let Some(build) = &entry.build {
        Some(from_dockerfile(scope, build))
    } else {
        let base = entry.base_image.as_ref().map(|name| image_name(scope, name));
        package::build(scope, entry, base).map(Image::Package)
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
