//! Naming an image by its contents, for the lockfile.

use super::engine::{Engine, describe_error};

/// `NAME@sha256:…`, which any machine can pull, or the id of an image that no registry has.
pub async fn image_digest(engine: &Engine, image: &str) -> Result<String, String> {
    let docker = engine.connect().await?;
    let details = docker
        .inspect_image(image)
        .await
        .map_err(|error| format!("cannot inspect the image {image}: {}", describe_error(&error)))?;
    let pullable = pinned_name(image, &details.repo_digests.unwrap_or_default());
    pullable.or(details.id).ok_or_else(|| format!("the image {image} has no id"))
}

/// An image has a `REPOSITORY@DIGEST` for each repository that it came from. Only the one in its
/// own name is sure to be reachable with the configured logins.
fn pinned_name(image: &str, repo_digests: &[String]) -> Option<String> {
    if image.contains('@') {
        return Some(image.into());
    }
    let repository = without_tag(image);
    // Of several, the least is taken, so that the result does not depend on their order.
    let (_, digest) = repo_digests
        .iter()
        .filter_map(|repo_digest| repo_digest.split_once('@'))
        .filter(|(name, _)| short_name(name) == short_name(repository))
        .min()?;
    Some(format!("{repository}@{digest}"))
}

fn without_tag(image: &str) -> &str {
    match image.rsplit_once(':') {
        // A colon with a slash after it starts a registry's port, not a tag.
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => image,
    }
}

/// Without the prefixes that a name on Docker Hub may leave out.
fn short_name(repository: &str) -> &str {
    let name = repository
        .strip_prefix("index.docker.io/")
        .or(repository.strip_prefix("docker.io/"))
        .unwrap_or(repository);
    name.strip_prefix("library/").unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::pinned_name;

    #[test]
    fn an_image_is_pinned_in_its_own_repository() {
        let digests = ["mirror.lan/box@sha256:1", "localhost:5000/box@sha256:2", "box@sha256:3"]
            .map(String::from);
        for (image, expected) in [
            ("localhost:5000/box", Some("localhost:5000/box@sha256:2")),
            ("localhost:5000/box:1.0", Some("localhost:5000/box@sha256:2")),
            ("docker.io/library/box:latest", Some("docker.io/library/box@sha256:3")),
            ("box:1@sha256:4", Some("box:1@sha256:4")),
            ("retagged/box", None),
        ] {
            assert_eq!(pinned_name(image, &digests).as_deref(), expected);
        }
    }
}
