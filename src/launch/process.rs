//! A local server: a process group that never outlives Remora.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::{Endpoint, Handle, Running};
use crate::config;
use crate::secret::Secret;

/// All that a server inherits, with `LC_*`. The rest may hold other servers' secrets.
const INHERITED: [&str; 9] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LANGUAGE"];

/// Sits in the server's group and reads a pipe that closes when Remora ends, even by SIGKILL.
const KEEPER: &str = "trap '' INT TERM HUP; read -r _; kill -TERM 0; sleep 1; kill -KILL 0";

/// How long a server gets to end after its stdin closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

pub struct ProcessGroup {
    leader: Child,
    id: Pid,
    /// It also keeps the group's id from being reused before the last signal is sent.
    keeper: Option<Child>,
}

pub fn start(process: &config::Process) -> Result<Running, String> {
    let mut words = process.command.iter().map(Secret::expose);
    let program = words.next().unwrap_or_default();
    let inherited = std::env::vars_os().filter(|(name, _)| {
        name.to_str().is_some_and(|name| INHERITED.contains(&name) || name.starts_with("LC_"))
    });
    let folder = &process.working_dir;
    let mut leader = Command::new(program)
        .args(words)
        .current_dir(folder)
        .env_clear()
        .envs(inherited)
        .envs(process.env.iter().map(|(name, value)| (name, value.expose())))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| match error.kind() {
            _ if !folder.is_dir() => format!("its working_dir {folder:?} is not a folder"),
            ErrorKind::NotFound => {
                format!("the program `{program}` was not found; install it, or give its full path")
            }
            _ => format!("cannot run `{program}`: {error}"),
        })?;
    let id = leader.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let (Some(id), Some(stdin), Some(stdout), Some(stderr)) =
        (id, leader.stdin.take(), leader.stdout.take(), leader.stderr.take())
    else {
        return Err(format!("`{program}` ended at once"));
    };
    let keeper = keep(id)
        .inspect_err(|error| tracing::warn!("a server may outlive a killed gateway: sh: {error}"));
    Ok(Running {
        endpoint: Endpoint::Pipes { stdin: Box::new(stdin), stdout: Box::new(stdout) },
        stderr: Box::new(stderr),
        handle: Handle::Process(Box::new(ProcessGroup { leader, id, keeper: keeper.ok() })),
    })
}

fn keep(group: Pid) -> std::io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", KEEPER])
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(group.as_raw_nonzero().get())
        .spawn()
}

impl ProcessGroup {
    pub async fn exited(&mut self) -> String {
        match self.leader.wait().await.map(|status| (status.code(), status.signal())) {
            Ok((Some(code), _)) => format!("it exited with status {code}"),
            Ok((None, signal)) => format!("it was killed by signal {}", signal.unwrap_or_default()),
            Err(error) => format!("it was lost: {error}"),
        }
    }

    /// Call once its stdin is closed. Whatever the leader leaves behind is killed with the group.
    pub async fn stop(mut self) {
        if timeout(GRACE, self.leader.wait()).await.is_err() {
            kill_process_group(self.id, Signal::TERM).ok();
            timeout(GRACE, self.leader.wait()).await.ok();
        }
        kill_process_group(self.id, Signal::KILL).ok();
        self.leader.kill().await.ok();
        if let Some(mut keeper) = self.keeper {
            keeper.wait().await.ok();
        }
    }
}
