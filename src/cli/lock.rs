//! `remora lock`: asking every server what it offers, and writing that down.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout};

use super::Paths;
use super::plan::in_color;
use super::running::{COMMAND_TIMEOUT, Running};
use crate::config::{
    Difference, Image, LOCK_FILE, Lock, Pin, Resolved, Runtime, SWITCHED_OFF, Server, ServerKind,
    closest,
};
use crate::reconcile::{Control, catalog_of_api, pin_of};
use crate::review::{count, differences_as_text, visible};
use crate::secret::Redactor;
use crate::upstream::{Catalog, State};

/// For a server that runs and says nothing.
const PATIENCE: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Lock only these servers
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// Write nothing, and fail if a server differs from the lockfile or is not in it
    #[arg(long)]
    check: bool,
    /// Also lock servers that need a user's own credential, as this user sees them
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

enum Finding {
    Found(Box<Pin>),
    Skipped(String),
    Failed(String),
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let loader = paths.loader()?;
    let before = loader.load().result?.lock;
    let (findings, declared) = Running::with_loader(paths, loader.unlocked(), async |running| {
        let desired = running.control.current.load().desired.clone();
        if let Some(name) =
            args.user.as_ref().filter(|name| !desired.users.iter().any(|user| user.name == **name))
        {
            bail!("there is no user `{name}`");
        }
        let declared: Vec<_> =
            desired.servers.iter().filter(|server| !server.entry.managed).cloned().collect();
        let names = || declared.iter().map(|server| &*server.name);
        if let Some(name) = args.servers.iter().find(|name| !names().any(|known| known == *name)) {
            let hint = closest(name, names()).map(|meant| format!("; did you mean `{meant}`?"));
            bail!("the files have no server `{name}`{}", hint.unwrap_or_default());
        }
        let chosen = declared
            .iter()
            .filter(|server| args.servers.is_empty() || args.servers.contains(&server.name));
        let ask = async |server: &Arc<Server>| {
            (server.name.clone(), find(&running.control, server, args.user.as_deref()).await)
        };
        let findings = futures_util::stream::iter(chosen).map(ask).buffer_unordered(AT_ONCE);
        Ok((findings.collect::<BTreeMap<_, _>>().await, declared))
    })?;

    let mut pins = before.as_ref().map(|lock| lock.servers.clone()).unwrap_or_default();
    let (mut report, mut failed, mut changed) = (String::new(), 0, 0);
    for (name, finding) in findings {
        let outcome = match finding {
            Finding::Skipped(why) => format!("skipped, because {why}\n"),
            Finding::Failed(why) => {
                failed += 1;
                format!("failed: {}\n", visible(&why))
            }
            Finding::Found(pin) => {
                let news = news(pins.get(&name).map(Arc::as_ref), &pin, args.check);
                changed += usize::from(news.is_some());
                pins.insert(name.clone(), pin.into());
                news.unwrap_or_else(|| "unchanged\n".into())
            }
        };
        report += &format!("{name}: {outcome}");
    }
    let is_gone = |name: &String, _: &mut _| {
        args.servers.is_empty() && !declared.iter().any(|server| server.name == *name)
    };
    for (name, _) in pins.extract_if(.., is_gone) {
        changed += 1;
        report += &format!("{}: no longer in the files\n", visible(&name));
    }

    let lock = Lock::new(pins);
    let closing = match args.check {
        true if changed > 0 => format!(
            "{} not as in {LOCK_FILE}. Review the changes, then run `remora lock`.",
            count(changed, "server")
        ),
        false if before.as_ref() != Some(&lock) => {
            let path = Lock::path_for(&paths.config);
            replace(&path, &lock.to_text()?)
                .with_context(|| format!("cannot write {}", path.display()))?;
            format!("Wrote {LOCK_FILE}.")
        }
        _ if failed > 0 => format!("{} could not be asked.", count(failed, "server")),
        _ => format!("{LOCK_FILE} is up to date."),
    };
    super::print(&format!("{report}\n{closing}\n"))?;
    Ok(if failed > 0 || args.check && changed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// `None` if there is nothing to review.
fn news(old: Option<&Pin>, new: &Pin, is_check: bool) -> Option<String> {
    let Some(old) = old else {
        let sizes = [
            (new.tools.len(), "tool"),
            (new.prompts.len(), "prompt"),
            (new.resources.len(), "resource"),
        ];
        let sizes = sizes
            .into_iter()
            .filter(|&(size, noun)| size > 0 || noun == "tool")
            .map(|(size, noun)| count(size, noun));
        return Some(format!(
            "{}, {}\n",
            if is_check { "not locked" } else { "locked" },
            Vec::from_iter(sizes).join(", ")
        ));
    };
    let [old_image, new_image] =
        [old, new].map(|pin| serde_json::json!({"name": pin.image, "digest": pin.digest}));
    let image = Difference::of("(image)".into(), Some(&old_image), Some(&new_image));
    let differences: Vec<_> = image.into_iter().chain(old.differences(new)).collect();
    (!differences.is_empty())
        .then(|| format!("changed\n{}", differences_as_text(&differences, in_color())))
}

async fn find(control: &Control, server: &Server, user: Option<&str>) -> Finding {
    let settings = match &server.kind {
        ServerKind::Mcp(launch) => {
            settings_for(launch, user).map(|it| (&it.http, Some(&it.runtime)))
        }
        ServerKind::OpenApi(api) => settings_for(api, user).map(|it| (&it.http, None)),
    };
    let (http, runtime) = match settings {
        Ok(settings) => settings,
        Err(finding) => return finding,
    };
    if control.current.load().desired.stopped.contains(&server.name) {
        return Finding::Skipped("it was stopped through the admin API".into());
    }
    pin(control, &server.name, &http.redactor, runtime, user)
        .await
        .map_or_else(Finding::Failed, |pin| Finding::Found(pin.into()))
}

fn settings_for<'a, T>(resolved: &'a Resolved<T>, user: Option<&str>) -> Result<&'a T, Finding> {
    match resolved {
        Resolved::Disabled(why) if why == SWITCHED_OFF => Err(Finding::Skipped(why.clone())),
        Resolved::Disabled(why) => Err(Finding::Failed(why.clone())),
        Resolved::Shared(settings) => Ok(settings),
        Resolved::PerUser(users) => match user.and_then(|user| users.get(user)) {
            Some(settings) => Ok(settings),
            None => Err(Finding::Skipped(
                "it needs a user's own credential; name one who has it with --user".into(),
            )),
        },
    }
}

async fn pin(
    control: &Control,
    server: &str,
    redactor: &Redactor,
    runtime: Option<&Runtime>,
    user: Option<&str>,
) -> Result<Pin, String> {
    let catalog = catalog(control, server, user).await?;
    // A list that was cut short would withhold the rest.
    if let Some(fault) = catalog.warnings.first() {
        return Err(redactor.redact(fault).into());
    }
    let mut pin = pin_of(&catalog, redactor);
    if let Some(Runtime::Container(container)) = runtime
        && let Image::Named(name) = &container.image
    {
        (pin.image, pin.digest) =
            (Some(name.clone()), Some(control.context.launcher.digest(name).await?));
    }
    Ok(pin)
}

/// Starts the server, and waits for its lists or its first failure.
async fn catalog(control: &Control, server: &str, user: Option<&str>) -> Result<Catalog, String> {
    let (mut news, began) = (control.current.subscribe(), Instant::now());
    let mut quiet_since = began;
    loop {
        let table = control.current.load();
        let group = table.groups.get(server).ok_or("it is not served")?;
        if let Some(catalog) = group.catalog(user) {
            return Ok(catalog.clone());
        }
        match (control.api(server), group.upstream(user)) {
            (Some(api), _) if api.pending => {}
            (Some(api), _) => {
                return api.error.clone().map_or_else(|| Ok(catalog_of_api(&api)), Err);
            }
            (None, upstream) => {
                let upstream = upstream.ok_or("it is not running")?;
                upstream.wake();
                let health = upstream.health();
                if matches!(health.state, State::Failed | State::NeedsLogin) {
                    return Err(health.last_error.unwrap_or_else(|| health.state.as_str().into()));
                }
                if !health.is_prepared
                    && health.progress.is_some()
                    && began.elapsed() < COMMAND_TIMEOUT
                {
                    quiet_since = Instant::now();
                }
            }
        }
        if quiet_since.elapsed() > PATIENCE {
            return Err(format!("it did not answer within {PATIENCE:?}"));
        }
        timeout(Duration::from_secs(1), news.changed()).await.ok();
    }
}

/// In one step, since a daemon may be watching.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let readable = std::fs::Permissions::from_mode(0o644);
    let mut draft = tempfile::Builder::new()
        .permissions(readable)
        .tempfile_in(path.parent().unwrap_or(&path))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(&path).map(drop)?)
}
