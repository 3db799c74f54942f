//! `remora lock`: asks each server what it offers, and pins that in the lockfile.

mod remote;
mod report;

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use futures_util::{StreamExt, stream};

use super::daemon::{DaemonAddress, DaemonClient};
use super::running::RunningGateway;
use super::terminal::print_escaped;
use super::{Paths, block_on};
use crate::config::{Desired, LOCK_FILE, Loader, Lock, Pin, Server, closest};
use crate::reconcile::{IMAGE_TIMEOUT, NotPinned, probe, without_credentials};
use crate::review::count;
use remote::RemoteProber;
use report::Report;

const MAX_CONCURRENT_PROBES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Lock only these servers
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// Write nothing, and fail if a server is not as in the lockfile, or a locked one is not asked
    #[arg(long)]
    check: bool,
    /// Also lock servers that need a user's own credential, as this user sees them; may be repeated
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    #[command(flatten)]
    daemon: DaemonAddress,
}

/// By server name.
type Probes = BTreeMap<String, Result<Pin, NotPinned>>;

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let loader = match args.daemon.url {
        Some(_) => Loader::offline(&paths.config),
        None => paths.loader()?,
    };
    let loaded = loader.load();
    let desired = loaded.result?;
    check_names(&args, &desired)?;
    let old_lock = desired.lock.clone();
    let mut old_pins = old_lock.as_ref().map(|lock| lock.servers.clone()).unwrap_or_default();
    for (name, pin) in &mut old_pins {
        if desired.server(name).is_some_and(|server| server.has_private_resources()) {
            Arc::make_mut(pin).remove_resources();
        }
    }
    let probes = if args.daemon.url.is_some() {
        let with_secrets = false;
        let files = loader.bundle(&loaded.inputs, with_secrets);
        let daemon = DaemonClient::new(&args.daemon, paths).with_timeout(IMAGE_TIMEOUT);
        block_on(async {
            let prober = RemoteProber::new(daemon, files).await?;
            let ask = async |server: &Server| prober.probe(&server.name, &args.user).await;
            Ok(probe_servers(&args, &desired, ask).await)
        })?
    } else {
        probe_here(&args, paths, loader, &mut old_pins)?
    };

    let (pins, report) = update_pins(old_pins, probes, &args);
    let lock = Lock::new(pins);

    let mut conclusions = Vec::new();
    let has_drift = args.check && report.changed > 0;
    if has_drift {
        let servers = count(report.changed, "server");
        conclusions.push(format!(
            "{servers} not as in {LOCK_FILE}. Review the changes, then run `remora lock`."
        ));
    } else if !args.check && old_lock.as_ref() != Some(&lock) {
        let path = Lock::path_for(&paths.config);
        write_atomically(&path, &lock.to_text()?)
            .with_context(|| format!("cannot write {}", path.display()))?;
        conclusions.push(format!("Wrote {LOCK_FILE}."));
    }
    let unasked = report.failed + report.skipped;
    if unasked > 0 {
        conclusions.push(format!("{} could not be asked.", count(unasked, "server")));
    }
    if conclusions.is_empty() {
        let scope = if args.servers.is_empty() { "" } else { " for the servers that were named" };
        conclusions.push(format!("{LOCK_FILE} is up to date{scope}."));
    }
    print_escaped(&format!("{}\n{}\n", report.text, conclusions.join("\n")))?;

    // A plain `remora lock` is for whichever servers can be asked. A check, or a name, demands one.
    let may_skip = !args.check && args.servers.is_empty();
    let has_failed = has_drift || report.failed > 0 || report.skipped > 0 && !may_skip;
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Starts the servers in this process. It also takes any credential out of `old_pins`.
fn probe_here(
    args: &Args,
    paths: &Paths,
    loader: Loader,
    old_pins: &mut BTreeMap<String, Arc<Pin>>,
) -> anyhow::Result<Probes> {
    // The gateway runs without the old pins, which would hold images and packages as they were.
    // A check keeps packages' versions, or every release of a dependency would fail it.
    let loader = loader.without_lock(if args.check { old_pins.clone() } else { BTreeMap::new() });
    RunningGateway::for_command(paths, loader, async |running| {
        let control = &running.control;
        if !args.check {
            control.context.launcher.resolve_packages_anew();
        }
        let desired = control.table.load().desired.clone();
        let ask = async |server: &Server| probe(control, server, &args.user).await;
        let probes = probe_servers(args, &desired, ask).await;
        for (name, pin) in old_pins {
            if let Some(hidden) = without_credentials(control, name, &args.user, pin) {
                *pin = Arc::new(hidden);
            }
        }
        Ok(probes)
    })
}

/// Asks the servers that `args` names, or else all. Those of `managed.yaml` are never locked.
async fn probe_servers(
    args: &Args,
    desired: &Desired,
    ask: impl AsyncFn(&Server) -> Result<Pin, NotPinned>,
) -> Probes {
    let chosen = desired.servers.iter().filter(|server| {
        !server.entry.managed && (args.servers.is_empty() || args.servers.contains(&server.name))
    });
    let probes = stream::iter(chosen)
        .map(async |server| (server.name.clone(), ask(server).await))
        .buffer_unordered(MAX_CONCURRENT_PROBES);
    probes.collect().await
}

/// Fails if `args` names a user who does not exist, or a server that cannot be locked.
fn check_names(args: &Args, desired: &Desired) -> anyhow::Result<()> {
    for name in &args.user {
        if !desired.users.iter().any(|user| user.name == *name) {
            bail!("there is no user `{name}`");
        }
    }
    let lockable = desired.servers.iter().filter(|server| !server.entry.managed);
    let known: Vec<&str> = lockable.map(|server| server.name.as_str()).collect();
    let Some(name) = args.servers.iter().find(|name| !known.contains(&name.as_str())) else {
        return Ok(());
    };
    match closest(name, known) {
        Some(meant) => bail!("the files have no server `{name}`; did you mean `{meant}`?"),
        None => bail!("the files have no server `{name}`"),
    }
}

/// A server that was skipped, or that failed, keeps its old pin.
fn update_pins(
    mut pins: BTreeMap<String, Arc<Pin>>,
    probes: Probes,
    args: &Args,
) -> (BTreeMap<String, Arc<Pin>>, Report) {
    // If every server was probed, a pin without a probe is for one that has left the files.
    let mut removed = Vec::new();
    if args.servers.is_empty() {
        removed.extend(pins.keys().filter(|name| !probes.contains_key(*name)).cloned());
    }

    let mut report = Report::default();
    for (name, outcome) in probes {
        match outcome {
            Ok(mut pin) => {
                // A pin that has no versions leaves them free, so there is nothing to check.
                let has_no_source = |old: &Arc<Pin>| old.package.is_none() && old.image.is_none();
                if args.check && pins.get(&name).is_some_and(has_no_source) {
                    pin.package = None;
                    pin.versions.clear();
                }
                match pins.get(&name) {
                    Some(old_pin) => report.add_comparison(&name, old_pin, &pin),
                    None if args.check => report.add_new(&name, "not locked", &pin),
                    None => report.add_new(&name, "locked", &pin),
                }
                pins.insert(name, Arc::new(pin));
            }
            Err(NotPinned::Skipped(skip)) => {
                let is_expected = pins.contains_key(&name) || !args.servers.is_empty();
                report.add_skipped(&name, skip, is_expected);
            }
            Err(NotPinned::Failed(why)) => report.add_failed(&name, &why),
        }
    }
    for name in removed {
        pins.remove(&name);
        report.add_removed(&name);
    }
    (pins, report)
}

/// Renames a complete file into place, because a daemon may be watching it.
fn write_atomically(path: &Path, text: &str) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    // A temporary file is private by default, and a daemon may run as another user.
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}
