//! `remora lock`: asks each server what it offers, and pins that in the lockfile.

mod probe;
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

use super::Paths;
use super::running::RunningGateway;
use super::terminal::print;
use crate::config::{Desired, LOCK_FILE, Lock, Pin, closest};
use crate::reconcile::Control;
use crate::review::count;
use probe::{NotPinned, probe, without_credentials};
use report::Report;

const MAX_CONCURRENT_PROBES: usize = 8;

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

/// By server name.
type Probes = BTreeMap<String, Result<Pin, NotPinned>>;

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let loader = paths.loader()?;
    let old_lock = loader.load().result?.lock;
    let mut old_pins = old_lock.as_ref().map(|lock| lock.servers.clone()).unwrap_or_default();
    // The gateway runs without the old pins, which would withhold whatever has changed.
    let probes = RunningGateway::for_command(paths, loader.without_lock(), async |running| {
        let probes = probe_servers(&args, &running.control).await?;
        for (name, pin) in &mut old_pins {
            if let Some(hidden) =
                without_credentials(&running.control, name, args.user.as_deref(), pin)
            {
                *pin = Arc::new(hidden);
            }
        }
        Ok(probes)
    })?;

    let (pins, report) = update_pins(old_pins, probes, &args);
    let lock = Lock::new(pins);

    let has_check_failed = args.check && report.changed > 0;
    let conclusion = if has_check_failed {
        let servers = count(report.changed, "server");
        format!("{servers} not as in {LOCK_FILE}. Review the changes, then run `remora lock`.")
    } else if !args.check && old_lock.as_ref() != Some(&lock) {
        let path = Lock::path_for(&paths.config);
        write_atomically(&path, &lock.to_text()?)
            .with_context(|| format!("cannot write {}", path.display()))?;
        format!("Wrote {LOCK_FILE}.")
    } else if report.failed > 0 {
        format!("{} could not be asked.", count(report.failed, "server"))
    } else {
        format!("{LOCK_FILE} is up to date.")
    };
    print(&format!("{}\n{conclusion}\n", report.text))?;
    Ok(if has_check_failed || report.failed > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Probes the servers that `args` names, or else all. Those of `managed.yaml` are never locked.
async fn probe_servers(args: &Args, control: &Control) -> anyhow::Result<Probes> {
    let desired = control.table.load().desired.clone();
    check_names(args, &desired)?;
    let chosen = desired.servers.iter().filter(|server| {
        !server.entry.managed && (args.servers.is_empty() || args.servers.contains(&server.name))
    });
    let probes = stream::iter(chosen)
        .map(async |server| {
            (server.name.clone(), probe(control, server, args.user.as_deref()).await)
        })
        .buffer_unordered(MAX_CONCURRENT_PROBES);
    Ok(probes.collect().await)
}

/// Fails if `args` names a user who does not exist, or a server that cannot be locked.
fn check_names(args: &Args, desired: &Desired) -> anyhow::Result<()> {
    if let Some(name) = &args.user
        && !desired.users.iter().any(|user| user.name == *name)
    {
        bail!("there is no user `{name}`");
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
            Ok(pin) => {
                let old_pin = pins.get(&name).map(|old_pin| old_pin.with_masks_of(&pin));
                match &old_pin {
                    Some(old_pin) => report.add_comparison(&name, old_pin, &pin),
                    None if args.check => report.add_new(&name, "not locked", &pin),
                    None => report.add_new(&name, "locked", &pin),
                }
                // The file only changes when a server does, and not for the spelling of a mask.
                if old_pin.as_ref() != Some(&pin) {
                    pins.insert(name, Arc::new(pin));
                }
            }
            Err(NotPinned::Skipped(why)) => report.add_skipped(&name, &why),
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
