//! Building an image, under a tag that is the digest of what went into it.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};
use bollard::Docker;
use bollard::query_parameters::BuildImageOptions;
use bytesize::ByteSize;
use glob::{MatchOptions, Pattern};

use super::image::{Progress, id_of, next_word};
use super::{Engine, Report, package};
use crate::config::{self, BuildContext, Image, Pull};
use crate::launch::Job;
use crate::util::hex;

const MAX_CONTEXT: ByteSize = ByteSize::mib(512);
/// How much of a failed build's output goes into its error.
const LAST_LINES: usize = 6;

impl Engine {
    /// Returns the image's tag.
    pub(super) async fn build(
        &self,
        docker: &Docker,
        job: &Job,
        container: &config::Container,
        report: Report<'_>,
    ) -> Result<String, String> {
        let mut options = BuildImageOptions {
            dockerfile: "Dockerfile".into(),
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let mut arguments = BTreeMap::new();
        let archive = match &container.image {
            Image::Named(name) => return Ok(name.clone()),
            Image::Package { registry, name, version, base } => of_dockerfile(
                &package::dockerfile(*registry, name, version.as_deref(), base.as_deref()),
            ),
            Image::Build { context, dockerfile, args } => {
                options.dockerfile = dockerfile.clone().unwrap_or(options.dockerfile);
                arguments.extend(
                    args.iter().map(|(name, value)| (name.clone(), value.expose().to_owned())),
                );
                match context {
                    BuildContext::Git(url) => {
                        options.remote = Some(url.expose().into());
                        Ok(Vec::new())
                    }
                    BuildContext::Folder(folder) => {
                        let (folder, dockerfile) = (folder.clone(), options.dockerfile.clone());
                        let packing =
                            tokio::task::spawn_blocking(move || of_folder(&folder, &dockerfile));
                        packing.await.unwrap_or_else(|error| Err(error.into()))
                    }
                }
            }
        };
        let archive = archive.map_err(|error| format!("cannot read the build context: {error}"))?;
        let mut digest = Context::new(&SHA256);
        digest.update(
            serde_json::json!([options.dockerfile, options.remote, arguments])
                .to_string()
                .as_bytes(),
        );
        digest.update(&archive);
        let tag = format!(
            "remora-build/{}:{}",
            job.server.trim_end_matches('-'),
            hex(&digest.finish().as_ref()[..10])
        );
        // A branch moves, so only the engine's own cache can tell whether its contents have.
        let may_move = options.remote.as_deref().is_some_and(|url| !names_a_commit(url));
        let is_there = id_of(docker, &tag).await?.is_some();
        if is_there && !may_move && container.pull != Pull::Always {
            return Ok(tag);
        }
        (options.t, options.buildargs) = (Some(tag.clone()), Some(arguments.into_iter().collect()));
        options.pull = (container.pull == Pull::Always).then(|| "true".into());
        // A server that is kept off the network must still be able to install its packages.
        options.networkmode = self.network_named(container).filter(|network| network != "none");
        match self.run_build(docker, job, options, archive, report).await {
            Err(why) if is_there && may_move => {
                tracing::warn!(
                    server = &*job.server,
                    "using the last build: {}",
                    job.launch.http.redactor.redact(&why)
                );
                Ok(tag)
            }
            built => built.map(|()| tag),
        }
    }

    async fn run_build(
        &self,
        docker: &Docker,
        job: &Job,
        options: BuildImageOptions,
        archive: Vec<u8>,
        report: Report<'_>,
    ) -> Result<(), String> {
        let mut progress = Progress::begin(&job.server, report, "building its image".into());
        let body = bollard::body_full(archive.into());
        let mut words = Box::pin(docker.build_image(options, Some(self.logins()), Some(body)));
        let mut last_lines = VecDeque::new();
        loop {
            let said = match next_word(&mut words).await {
                Ok(Some(word)) => word.stream.unwrap_or_default(),
                Ok(None) => break,
                Err(why) => {
                    let output =
                        last_lines.iter().map(|line| format!(" | {line}")).collect::<String>();
                    return Err(format!("the build failed: {why}{output}"));
                }
            };
            let said = job
                .launch
                .http
                .redactor
                .redact(&said)
                .replace("\x1b[91m", "")
                .replace("\x1b[0m", "");
            for line in said
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with("--->"))
            {
                let line = crate::protocol::clip(line);
                progress.say(format!("building its image: {line}"));
                last_lines.push_back(line.to_owned());
                if last_lines.len() > LAST_LINES {
                    last_lines.pop_front();
                }
            }
        }
        tracing::info!(server = &*job.server, "built its image");
        Ok(())
    }
}

fn names_a_commit(url: &str) -> bool {
    let reference = url.split_once('#').and_then(|(_, fragment)| fragment.split(':').next());
    reference.is_some_and(|it| it.len() >= 40 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn of_dockerfile(text: &str) -> io::Result<Vec<u8>> {
    let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(text.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, "Dockerfile", text.as_bytes())?;
    archive.into_inner()
}

/// The same contents give the same bytes, whatever their owners and times.
fn of_folder(folder: &Path, dockerfile: &str) -> io::Result<Vec<u8>> {
    let in_folder = |error: io::Error| io::Error::other(format!("{}: {error}", folder.display()));
    let ignored = Ignored::read(folder);
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    let mut pending = vec![PathBuf::new()];
    while let Some(inner) = pending.pop() {
        let mut entries = std::fs::read_dir(folder.join(&inner))
            .map_err(in_folder)?
            .collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for entry in entries {
            let (name, facts) = (inner.join(entry.file_name()), entry.metadata()?);
            let is_wanted = !ignored.covers(&name)
                || Path::new(dockerfile.trim_start_matches("./")).starts_with(&name);
            if facts.is_dir() && (is_wanted || ignored.has_exceptions()) {
                pending.push(name.clone());
            }
            if is_wanted && (facts.is_dir() || facts.is_file() || facts.is_symlink()) {
                if archive.get_ref().len() as u64 + facts.len() > MAX_CONTEXT.0 {
                    return Err(in_folder(io::Error::other(format!(
                        "it holds over {MAX_CONTEXT}; leave things out in .dockerignore"
                    ))));
                }
                archive.append_path_with_name(entry.path(), &name).map_err(in_folder)?;
            }
        }
    }
    archive.into_inner()
}

/// The lines of a `.dockerignore`, each with whether it is an exception.
struct Ignored(Vec<(Pattern, bool)>);

impl Ignored {
    fn read(folder: &Path) -> Self {
        let text = std::fs::read_to_string(folder.join(".dockerignore")).unwrap_or_default();
        let rule = |line: &str| {
            let pattern =
                line.trim_start_matches('!').trim().trim_start_matches("./").trim_matches('/');
            // Docker allows `**` inside a name, where the glob crate does not.
            let pattern = Pattern::new(pattern)
                .or_else(|_| Pattern::new(&format!("**/{}", pattern.replace("**", "*"))));
            Some((pattern.ok()?, line.starts_with('!')))
        };
        Self(
            text.lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .filter_map(rule)
                .collect(),
        )
    }

    fn has_exceptions(&self) -> bool {
        self.0.iter().any(|(_, is_exception)| *is_exception)
    }

    /// The last line that matches the path, or a folder above it, decides.
    fn covers(&self, path: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let matches = |pattern: &Pattern| {
            path.ancestors()
                .any(|it| !it.as_os_str().is_empty() && pattern.matches_path_with(it, options))
        };
        self.0
            .iter()
            .rfind(|(pattern, _)| matches(pattern))
            .is_some_and(|(_, is_exception)| !is_exception)
    }
}
