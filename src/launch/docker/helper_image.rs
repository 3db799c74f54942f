//! The image of egress helpers: `docker.helper_image`, or one made from the running program.
//!
//! Remora's own image would not do as the default, since its program may have been mounted over.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bollard::Docker;
use bollard::query_parameters::{CreateImageOptions, ListImagesOptions};
use futures_util::TryStreamExt;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::engine::{Engine, describe_error, find_image, remove_image};
use super::progress::ReportProgress;
use crate::config::fingerprint;
use crate::launch::job::HelperImage;
use crate::util::hex;

const REPOSITORY: &str = "remora-helper";
/// It tells the images that were made here from an operator's own of the same name.
const LABEL: &str = "remora.build.helper=true";
/// It leads to the running program even after an upgrade has replaced the file.
const PROGRAM: &str = "/proc/self/exe";
const PROGRAM_IN_IMAGE: &str = "remora";

/// So that servers which start together make the image once.
static MAKING: Mutex<()> = Mutex::const_new(());

pub async fn prepare_helper_image(
    engine: &Engine,
    docker: &Docker,
    report: ReportProgress<'_>,
) -> Result<HelperImage, String> {
    if let Some(name) = engine.helper_image() {
        let missing = || format!("the engine does not have `docker.helper_image`; pull {name}");
        let config = find_image(docker, &name).await?.ok_or_else(missing)?.config;
        let entrypoint = config.and_then(|config| config.entrypoint).filter(|it| !it.is_empty());
        return Ok(HelperImage { name, entrypoint: entrypoint.unwrap_or(vec!["remora".into()]) });
    }
    let name = own_image(docker, report).await.map_err(|cause| {
        format!(
            "cannot make its egress helper's image: {cause}; name an image of Remora in \
             `docker.helper_image`"
        )
    })?;
    Ok(HelperImage { name, entrypoint: vec![format!("/{PROGRAM_IN_IMAGE}")] })
}

async fn own_image(docker: &Docker, report: ReportProgress<'_>) -> Result<String, String> {
    if !cfg!(target_os = "linux") {
        return Err("this program is not built for Linux".into());
    }
    let program = fs::metadata(PROGRAM).map_err(|error| error.to_string())?;
    let tag = hex(&fingerprint(&(program.len(), program.mtime(), program.mtime_nsec()))[..10]);
    let name = format!("{REPOSITORY}:{tag}");
    let _making = MAKING.lock().await;
    if find_image(docker, &name).await?.is_some() {
        return Ok(name);
    }

    report("making its egress helper's image".into());
    let archived = spawn_blocking(archive_program).await.map_err(io::Error::from).flatten();
    let (archive, library_path) = archived.map_err(|error| error.to_string())?;
    let options = CreateImageOptions {
        from_src: Some("-".into()),
        repo: Some(REPOSITORY.into()),
        tag: Some(tag),
        changes: vec![format!("ENV LD_LIBRARY_PATH={library_path:?}"), format!("LABEL {LABEL}")],
        ..Default::default()
    };
    let updates =
        docker.create_image(Some(options), Some(bollard::body_full(archive.into())), None);
    updates.try_collect::<Vec<_>>().await.map_err(|error| describe_error(&error))?;
    remove_images_of_other_builds(docker, &name).await;
    Ok(name)
}

/// The engine keeps one that another Remora's helper runs on.
async fn remove_images_of_other_builds(docker: &Docker, own: &str) {
    let filters = HashMap::from([("label".into(), vec![LABEL.into()])]);
    let options = ListImagesOptions { filters: Some(filters), ..Default::default() };
    let images = docker.list_images(Some(options)).await.unwrap_or_default();
    for name in images.into_iter().flat_map(|image| image.repo_tags) {
        if name != own && name.contains(&format!("{REPOSITORY}:")) {
            remove_image(docker, &name).await.ok();
        }
    }
}

/// The program with its shared libraries, and the folders that those are in. Blocks.
fn archive_program() -> io::Result<(Vec<u8>, String)> {
    let libraries = shared_libraries()?;
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    // The engine refuses the entry of a sparse file.
    archive.sparse(false);
    archive.append_file(PROGRAM_IN_IMAGE, &mut File::open(PROGRAM)?)?;
    for library in &libraries {
        archive
            .append_file(library.strip_prefix("/").unwrap_or(library), &mut File::open(library)?)?;
    }
    let folders = libraries.iter().filter_map(|library| library.parent().and_then(Path::to_str));
    Ok((archive.into_inner()?, Vec::from_iter(BTreeSet::from_iter(folders)).join(":")))
}

/// Asks the loader, as `ldd` does. A static program has none, and only prints its version.
fn shared_libraries() -> io::Result<BTreeSet<PathBuf>> {
    let traced =
        Command::new(PROGRAM).env("LD_TRACE_LOADED_OBJECTS", "1").arg("--version").output()?;
    let listing = String::from_utf8_lossy(&traced.stdout);
    // A line is `NAME => PATH (ADDRESS)`, or `PATH (ADDRESS)` for the loader itself.
    let words = listing.split_whitespace().filter(|word| word.starts_with('/'));
    Ok(words.map(PathBuf::from).collect())
}
