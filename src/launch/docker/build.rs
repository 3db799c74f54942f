//! Builds an image, under a tag that is the digest of what went into it.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use aws_lc_rs::digest::{Context, SHA256};
use bollard::Docker;
use bollard::query_parameters::BuildImageOptions;
use http::Uri;
use serde_json::json;

use super::archive::{DEFAULT_DOCKERFILE, archive_folder};
use super::built_images::BUILD_REPOSITORY;
use super::engine::{Engine, find_image};
use super::owner::random_name;
use super::package::PackageRecipe;
use super::progress::{Progress, ReportProgress, next_update};
use super::tracker::ContainerTracker;
use crate::config::{self, BuildContext, Image, Pull};
use crate::launch::job::Job;
use crate::protocol::clip;
use crate::secret::{Secret, proxy_credentials, proxy_variables};
use crate::util::{hex, is_loopback};

/// How much of a failed build's output goes into its error.
const MAX_ERROR_LINES: usize = 6;
/// How much of the digest goes into the tag.
const TAG_DIGEST_BYTES: usize = 10;
/// The terminal codes that the engine puts around a build step's stderr.
const RED: &str = "\x1b[91m";
const RESET: &str = "\x1b[0m";

/// Everything that decides what a build produces.
struct BuildInputs {
    /// The Dockerfile's path within the context.
    dockerfile: String,
    /// A context that the engine clones for itself.
    git_url: Option<String>,
    /// The context as a tar archive. It is empty if there is a `git_url`.
    archive: Vec<u8>,
    args: BTreeMap<String, String>,
}

/// Returns the image's tag. An image that already has the tag is used again, if it cannot be stale.
pub async fn build_image(
    engine: &Engine,
    docker: &Docker,
    tracker: &ContainerTracker,
    job: &Job,
    container: &config::Container,
    report: ReportProgress<'_>,
) -> Result<String, String> {
    let mut recipe = None;
    let inputs = match &container.image {
        // There is nothing to build.
        Image::Named(name) => return Ok(name.clone()),
        Image::Package(package) => {
            BuildInputs::from_recipe(recipe.insert(PackageRecipe::new(package)))
        }
        Image::Build { context, dockerfile, args } => {
            BuildInputs::from_context(context, dockerfile.as_deref(), args).await
        }
    };
    let unreadable = |error| format!("cannot read the build context: {error}");
    let mut inputs = inputs.map_err(unreadable)?;
    let process = tracker.owner();
    // What is resolved anew is only looked at, and must not take the place of an image in use.
    let resolves_anew = recipe.is_some() && engine.resolves_packages_anew.load(Relaxed);
    let builder = if resolves_anew { random_name() } else { process.lasting_name().into() };
    let tag = inputs.tag(&builder, &job.server);
    if resolves_anew {
        tracker.images.add_temporary(&tag);
    }
    // A branch moves, so only the engine's own cache can tell whether its contents have changed.
    let follows_branch = inputs.git_url.as_deref().is_some_and(|url| !names_a_commit(url));
    let always_pulls = container.pull == Pull::Always;
    let is_built = find_image(docker, &tag).await?.is_some();
    if is_built && !follows_branch && !always_pulls {
        return Ok(tag);
    }

    // The proxy and its certificates only say how to reach things, so the tag does not cover them.
    if let Some(recipe) = recipe
        && let Some(archive) = recipe.archive_with_certificates().map_err(unreadable)?
    {
        inputs.archive = archive;
    }
    add_proxy_variables(&mut inputs.args);
    // A server that is kept off the network must still be able to install its packages.
    let network = engine.network_for(container).filter(|network| network != "none");
    let advice = loopback_proxy_advice(&inputs.args, network.as_deref());
    let options = BuildImageOptions {
        t: Some(tag.clone()),
        dockerfile: inputs.dockerfile,
        remote: inputs.git_url,
        buildargs: Some(inputs.args.into_iter().collect()),
        pull: always_pulls.then(|| "true".into()),
        networkmode: network,
        labels: Some(process.image_labels(&job.server)),
        nocache: resolves_anew,
        rm: true,
        forcerm: true,
        ..Default::default()
    };
    match run_build(engine, docker, job, options, inputs.archive, report).await {
        Ok(()) => Ok(tag),
        Err(reason) if is_built && follows_branch => {
            let reason = job.launch.http.redactor.redact(&reason);
            tracing::warn!(server = &*job.server, "using the last build: {reason}");
            Ok(tag)
        }
        Err(reason) => Err(reason + advice),
    }
}

/// The engine gives these to every step without an `ARG`, and keeps them out of the image.
fn add_proxy_variables(args: &mut BTreeMap<String, String>) {
    let is_set = |name: &str| args.keys().any(|own| own.eq_ignore_ascii_case(name));
    let missing: Vec<_> = proxy_variables().filter(|(name, _)| !is_set(name)).collect();
    args.extend(missing.into_iter().map(|(name, value)| (name.into(), value)));
}

fn loopback_proxy_advice(args: &BTreeMap<String, String>, network: Option<&str>) -> &'static str {
    let is_local_proxy = |(name, value): (&String, &String)| {
        ["http_proxy", "https_proxy", "all_proxy"].contains(&&*name.to_ascii_lowercase())
            && value.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(is_loopback))
    };
    if network != Some("host") && args.iter().any(is_local_proxy) {
        "; Remora's proxy is on a loopback address, which in a build is the build's own: give the \
         proxy an address that containers reach, or set `network: host`"
    } else {
        ""
    }
}

impl BuildInputs {
    fn from_recipe(recipe: &PackageRecipe) -> io::Result<Self> {
        Ok(Self {
            dockerfile: DEFAULT_DOCKERFILE.into(),
            git_url: None,
            archive: recipe.archive()?,
            args: BTreeMap::new(),
        })
    }

    async fn from_context(
        context: &BuildContext,
        dockerfile: Option<&str>,
        args: &BTreeMap<String, Secret>,
    ) -> io::Result<Self> {
        let mut inputs = Self {
            dockerfile: dockerfile.unwrap_or(DEFAULT_DOCKERFILE).into(),
            git_url: None,
            archive: Vec::new(),
            args: args.iter().map(|(name, value)| (name.clone(), value.expose().into())).collect(),
        };
        match context {
            BuildContext::Git(url) => inputs.git_url = Some(url.expose().into()),
            BuildContext::Folder(folder) => {
                let folder = folder.clone();
                let dockerfile = inputs.dockerfile.clone();
                let archiving =
                    tokio::task::spawn_blocking(move || archive_folder(&folder, &dockerfile));
                inputs.archive = archiving.await??;
            }
        }
        Ok(inputs)
    }

    /// Each instance has tags of its own, so that it can remove them without asking the others.
    fn tag(&self, builder: &str, server: &str) -> String {
        let settings = json!([builder, self.dockerfile, self.git_url, self.args]);
        let mut digest = Context::new(&SHA256);
        digest.update(settings.to_string().as_bytes());
        digest.update(&self.archive);
        let digest = hex(&digest.finish().as_ref()[..TAG_DIGEST_BYTES]);
        // A repository's name cannot end in a hyphen.
        format!("{BUILD_REPOSITORY}{}:{digest}", server.trim_end_matches('-'))
    }
}

async fn run_build(
    engine: &Engine,
    docker: &Docker,
    job: &Job,
    options: BuildImageOptions,
    archive: Vec<u8>,
    report: ReportProgress<'_>,
) -> Result<(), String> {
    let mut progress = Progress::begin(&job.server, report, "building its image".into());
    let body = bollard::body_full(archive.into());
    let mut updates =
        Box::pin(docker.build_image(options, Some(engine.logins().for_build()), Some(body)));
    let redactor = job.launch.http.redactor.with(proxy_credentials().iter().cloned());
    let mut last_lines = VecDeque::new();
    while let Some(update) =
        next_update(&mut updates).await.map_err(|reason| describe_failure(&reason, &last_lines))?
    {
        let output = update.stream.unwrap_or_default();
        for line in readable_lines(&redactor.redact(&output)) {
            progress.update(format!("building its image: {line}"));
            last_lines.push_back(line);
            if last_lines.len() > MAX_ERROR_LINES {
                last_lines.pop_front();
            }
        }
    }
    tracing::info!(server = &*job.server, "built its image");
    Ok(())
}

/// A build's output without colours, blank lines, and the `--->` lines that only give layer ids.
fn readable_lines(output: &str) -> Vec<String> {
    let plain = output.replace(RED, "").replace(RESET, "");
    plain
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with("--->"))
        .map(|line| clip(line).to_owned())
        .collect()
}

fn describe_failure(reason: &str, last_lines: &VecDeque<String>) -> String {
    let output: String = last_lines.iter().map(|line| format!(" | {line}")).collect();
    format!("the build failed: {reason}{output}")
}

/// Whether the `REF` in `URL#REF:FOLDER` is a full commit hash.
fn names_a_commit(git_url: &str) -> bool {
    let Some((_, fragment)) = git_url.split_once('#') else { return false };
    let reference = fragment.split(':').next().unwrap_or_default();
    reference.len() >= 40 && reference.bytes().all(|byte| byte.is_ascii_hexdigit())
}
