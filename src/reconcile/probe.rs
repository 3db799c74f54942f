//! Asking one server what it offers, whatever the lockfile says, and making a pin of that.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::control::Control;
use super::pin_format::{catalog_of_api, pin_of, pinned_operations};
use crate::config::{Image, Personalize, Pin, Resolved, SWITCHED_OFF, Server, ServerKind};
use crate::table::Credential;
use crate::upstream::{Catalog, ServerState};

/// How long a command waits for a server's image to be pulled or built. A person at a terminal
/// would rather wait than get half a list.
pub const IMAGE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long to wait for a server that runs but does not answer.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the timeouts are checked while the control loop publishes nothing.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The answer of `POST /api/servers/{name}/pin`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PinAnswer {
    Pin(Box<Pin>),
    #[serde(untagged)]
    NotPinned(NotPinned),
}

/// Why a server gets no new pin.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotPinned {
    Skipped(Skip),
    Failed(String),
}

/// Why a server was not asked.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Skip {
    SwitchedOff,
    Stopped,
    NeedsUser,
}

/// A server that needs a user's own credential is asked with that of the first of `users` who has it.
pub async fn probe(control: &Control, server: &Server, users: &[String]) -> Result<Pin, NotPinned> {
    let user = user_to_ask_as(server, users);
    let (http, image) = match &server.kind {
        ServerKind::Mcp(resolved) => {
            let launch = settings_for(resolved, user)?;
            (launch.http.clone(), launch.container().map(|container| container.image.clone()))
        }
        ServerKind::OpenApi(resolved) => (settings_for(resolved, user)?.http.clone(), None),
    };
    if control.table.load().desired.stopped.contains(&server.name) {
        return Err(NotPinned::Skipped(Skip::Stopped));
    }

    let catalog = wait_for_catalog(control, &server.name, user).await.map_err(NotPinned::Failed)?;
    let redactor = &http.redactor.after(&control.context.outbound.hiders().get(&http.credentials));
    // A warning means that a list may be incomplete, and its pin would withhold the rest.
    if let Some(warning) = catalog.warnings.first() {
        return Err(NotPinned::Failed(redactor.redact(warning).into()));
    }
    let mut pin = pin_of(&catalog, redactor).with_plain_masks();
    if server.has_private_resources() {
        pin.remove_resources();
    }
    if server.selects_operations()
        && let Some(api) = control.api(&server.name)
    {
        pin.operations = pinned_operations(&api, redactor);
    }
    if let Some(image) = image {
        pin_image(control, server, user, image, &mut pin).await.map_err(NotPinned::Failed)?;
    }
    Ok(pin)
}

/// One that is built from a Dockerfile is not pinned.
async fn pin_image(
    control: &Control,
    server: &Server,
    user: Option<&str>,
    image: Image,
    pin: &mut Pin,
) -> Result<(), String> {
    let launcher = &control.context.launcher;
    match image {
        // A daemon runs a locked image by its digest.
        Image::Named(name)
            if let Some(old) = &server.pin
                && old.digest.as_ref() == Some(&name) =>
        {
            pin.image.clone_from(&old.image);
            pin.digest = Some(name);
        }
        Image::Named(name) => {
            pin.digest = Some(launcher.image_digest(&name).await?);
            pin.image = Some(name);
        }
        Image::Package(package) => {
            let table = control.table.load();
            let upstream =
                table.groups.get(server.name.as_str()).and_then(|group| group.upstream(user));
            let job = upstream.ok_or("it is not running")?.job();
            pin.versions = launcher.package_versions(job, package.registry).await?;
            pin.package = Some(package.locked_as());
        }
        Image::Build { .. } => {}
    }
    Ok(())
}

/// The lockfile's pin of `server`, without any credential that it may hold.
pub fn without_credentials(
    control: &Control,
    server: &str,
    users: &[String],
    pin: &Pin,
) -> Option<Pin> {
    let desired = control.table.load().desired.clone();
    let server = desired.server(server)?;
    let user = user_to_ask_as(server, users);
    let http = match &server.kind {
        ServerKind::Mcp(resolved) => settings_for(resolved, user).ok()?.http.clone(),
        ServerKind::OpenApi(resolved) => settings_for(resolved, user).ok()?.http.clone(),
    };
    let hider = control.context.outbound.hiders().get(&http.credentials);
    Some(pin.without_credentials(&hider).with_plain_masks())
}

fn user_to_ask_as<'a>(server: &Server, users: &'a [String]) -> Option<&'a str> {
    // Any other server is asked as nobody, since a user's instance may list things of theirs.
    server.personal_credentials()?;
    users.iter().map(String::as_str).find(|user| !server.lacks_credential(Some(user)))
}

fn settings_for<T: Personalize>(
    resolved: &Resolved<T>,
    user: Option<&str>,
) -> Result<Arc<T>, NotPinned> {
    match resolved {
        // `enabled: false` is meant. Any other reason, such as a missing secret, is a fault.
        Resolved::Disabled(why) if why == SWITCHED_OFF => {
            Err(NotPinned::Skipped(Skip::SwitchedOff))
        }
        Resolved::Disabled(why) => Err(NotPinned::Failed(why.clone())),
        _ => resolved.for_user(user).ok_or(NotPinned::Skipped(Skip::NeedsUser)),
    }
}

/// Starts the server, and waits for its catalog or its first failure.
async fn wait_for_catalog(
    control: &Control,
    server: &str,
    user: Option<&str>,
) -> Result<Catalog, String> {
    if let Some(user) = user {
        control.table.load_for(&Credential::User(user.into())).await;
    }
    let mut published = control.table.subscribe();
    let started = Instant::now();
    let mut last_progress = started;
    loop {
        let table = control.table.load();
        let group = table.groups.get(server).ok_or("it is not served")?;
        match control.api(server) {
            Some(api) if api.pending => {}
            Some(api) => {
                return match api.error {
                    Some(error) => Err(error),
                    None => Ok(catalog_of_api(&api)),
                };
            }
            None => {
                let upstream = group.upstream(user).ok_or("it is not running")?;
                if control.is_replacing(server) {
                    return Err("its old settings still serve; `remora status` says why".into());
                }
                // Until it has been up, a daemon has only the lists of an earlier run.
                let health = upstream.health();
                let catalogs = upstream.catalogs();
                let own = catalogs.by_user.get(user.unwrap_or_default());
                if health.revision.is_some()
                    && let Some(catalog) = own.or(catalogs.shared.as_ref())
                    && !catalog.has_unanswered_list
                {
                    return Ok(Catalog::clone(catalog));
                }
                upstream.wake();
                if matches!(health.state, ServerState::Failed | ServerState::NeedsLogin) {
                    return Err(health
                        .explained_error()
                        .unwrap_or_else(|| health.state.as_str().into()));
                }
                let is_getting_image = !health.is_prepared && health.progress.is_some();
                if is_getting_image && started.elapsed() < IMAGE_TIMEOUT {
                    last_progress = Instant::now();
                }
            }
        }
        if last_progress.elapsed() > CATALOG_TIMEOUT {
            return Err(format!("it did not answer within {CATALOG_TIMEOUT:?}"));
        }
        timeout(CHECK_INTERVAL, published.changed()).await.ok();
    }
}
