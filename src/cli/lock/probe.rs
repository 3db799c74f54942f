//! Starting one server, and making a pin of what it offers.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::cli::running::IMAGE_TIMEOUT;
use crate::config::{Image, Pin, Resolved, Runtime, SWITCHED_OFF, Server, ServerKind};
use crate::reconcile::{Control, catalog_of_api, pin_of};
use crate::upstream::{Catalog, ServerState};

/// How long to wait for a server that runs but does not answer.
const CATALOG_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the timeouts are checked while the control loop publishes nothing.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Why a server gets no new pin. Only a failure makes the command fail.
pub enum NotPinned {
    Skipped(String),
    Failed(String),
}

/// `user` is whose credential is used, for a server that needs a user's own.
pub async fn probe(
    control: &Control,
    server: &Server,
    user: Option<&str>,
) -> Result<Pin, NotPinned> {
    let (http, image) = match &server.kind {
        ServerKind::Mcp(resolved) => {
            let launch = settings_for(resolved, user)?;
            (&launch.http, image_name(&launch.runtime))
        }
        ServerKind::OpenApi(resolved) => (&settings_for(resolved, user)?.http, None),
    };
    if control.table.load().desired.stopped.contains(&server.name) {
        return Err(NotPinned::Skipped("it was stopped through the admin API".into()));
    }

    let catalog = wait_for_catalog(control, &server.name, user).await.map_err(NotPinned::Failed)?;
    let redactor = &http.redactor.after(&control.context.outbound.hiders().get(&http.credentials));
    // A warning means that a list may be incomplete, and its pin would withhold the rest.
    if let Some(warning) = catalog.warnings.first() {
        return Err(NotPinned::Failed(redactor.redact(warning).into()));
    }
    let mut pin = pin_of(&catalog, redactor);
    if let Some(image) = image {
        let digest =
            control.context.launcher.image_digest(image).await.map_err(NotPinned::Failed)?;
        pin.image = Some(image.to_owned());
        pin.digest = Some(digest);
    }
    Ok(pin)
}

/// The lockfile's pin of `server`, without any credential that it may hold.
pub fn without_credentials(
    control: &Control,
    server: &str,
    user: Option<&str>,
    pin: &Pin,
) -> Option<Pin> {
    let desired = control.table.load().desired.clone();
    let http = match &desired.servers.iter().find(|known| known.name == server)?.kind {
        ServerKind::Mcp(resolved) => &settings_for(resolved, user).ok()?.http,
        ServerKind::OpenApi(resolved) => &settings_for(resolved, user).ok()?.http,
    };
    Some(pin.without_credentials(&control.context.outbound.hiders().get(&http.credentials)))
}

fn settings_for<'a, T>(resolved: &'a Resolved<T>, user: Option<&str>) -> Result<&'a T, NotPinned> {
    match resolved {
        // `enabled: false` is meant. Any other reason, such as a missing secret, is a fault.
        Resolved::Disabled(why) if why == SWITCHED_OFF => Err(NotPinned::Skipped(why.clone())),
        Resolved::Disabled(why) => Err(NotPinned::Failed(why.clone())),
        Resolved::Shared(settings) => Ok(settings),
        Resolved::PerUser(users) => match user.and_then(|user| users.get(user)) {
            Some(settings) => Ok(settings),
            None => Err(NotPinned::Skipped(
                "it needs a user's own credential; name one who has it with --user".into(),
            )),
        },
    }
}

/// `None` for anything but a container whose image the files name. One that Remora builds is not
/// pinned.
fn image_name(runtime: &Runtime) -> Option<&str> {
    let Runtime::Container(container) = runtime else { return None };
    let Image::Named(name) = &container.image else { return None };
    Some(name)
}

/// Starts the server, and waits for its catalog or its first failure.
async fn wait_for_catalog(
    control: &Control,
    server: &str,
    user: Option<&str>,
) -> Result<Catalog, String> {
    let mut published = control.table.subscribe();
    let started = Instant::now();
    let mut last_progress = started;
    loop {
        let table = control.table.load();
        let group = table.groups.get(server).ok_or("it is not served")?;
        if let Some(catalog) = group.catalog(user) {
            return Ok(catalog.clone());
        }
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
                upstream.wake();
                let health = upstream.health();
                if matches!(health.state, ServerState::Failed | ServerState::NeedsLogin) {
                    return Err(health.last_error.unwrap_or_else(|| health.state.as_str().into()));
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
