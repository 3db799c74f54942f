//! Knowing when to look at the files again. Events make it quick; a timer and SIGHUP, certain.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::{AccessKind, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::config::Inputs;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Events come in bursts, and each look reads every file.
const BURST: Duration = Duration::from_millis(3);
/// A writer that keeps a file open and silent for longer has probably finished.
const WRITER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Heard {
    /// The names of the files that were read.
    names: HashSet<OsString>,
    /// Files that have been written to and not yet closed.
    open: HashMap<PathBuf, Instant>,
}

pub struct Watcher {
    events: Option<RecommendedWatcher>,
    folders: BTreeSet<PathBuf>,
    heard: Arc<Mutex<Heard>>,
    bell: Arc<Notify>,
    /// Folders have just been watched, and a change may have come before that.
    needs_recheck: bool,
}

/// Why the files are read.
#[derive(Clone, Copy)]
pub enum Trigger {
    /// A file-system event.
    Watcher,
    /// The timer that covers missed events.
    Poll,
    /// SIGHUP, or an edit through the admin API.
    Request,
    /// The watched folders have been renewed.
    Recheck,
}

impl Trigger {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Watcher => "watcher",
            Self::Poll => "poll",
            Self::Request => "request",
            Self::Recheck => "recheck",
        }
    }
}

impl Watcher {
    pub fn new(inputs: &Inputs) -> Self {
        let (heard, bell) = (Arc::<Mutex<Heard>>::default(), Arc::new(Notify::new()));
        let (hearing, ringing) = (heard.clone(), bell.clone());
        let handler = move |event: notify::Result<Event>| {
            if event.is_err() || event.is_ok_and(|event| hearing.lock().matters(&event)) {
                ringing.notify_one();
            }
        };
        let config = notify::Config::default()
            .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let events = RecommendedWatcher::new(handler, config).inspect_err(|error| {
            tracing::warn!("changes will take up to {CHECK_INTERVAL:?} to be seen: {error}")
        });
        let mut watcher = Self {
            events: events.ok(),
            folders: BTreeSet::new(),
            heard,
            bell,
            needs_recheck: false,
        };
        watcher.follow(inputs);
        watcher
    }

    /// Watches folders, not files, because editors and git-sync replace what they save.
    pub fn follow(&mut self, inputs: &Inputs) {
        let files = inputs.files();
        let targets =
            files.iter().filter(|file| file.is_symlink()).flat_map(|file| file.canonicalize());
        let names = files
            .iter()
            .cloned()
            .chain(targets)
            .filter_map(|file| file.file_name().map(OsStr::to_owned));
        self.heard.lock().names = names.collect();
        let (Some(events), folders) = (&mut self.events, inputs.folders()) else { return };
        self.folders.difference(&folders).for_each(|folder| drop(events.unwatch(folder)));
        // A folder of the same name may be a new one.
        folders.iter().for_each(|folder| drop(events.watch(folder, RecursiveMode::NonRecursive)));
        self.folders = folders;
        self.needs_recheck = true;
    }

    /// Returns when it is time to read the files again.
    pub async fn changed(&mut self) -> Trigger {
        if self.needs_recheck {
            sleep(BURST).await;
            self.needs_recheck = false;
            return Trigger::Recheck;
        }
        if timeout(CHECK_INTERVAL, self.bell.notified()).await.is_err() {
            return Trigger::Poll;
        }
        sleep(BURST).await;
        Trigger::Watcher
    }

    /// Half a file may well be a valid one.
    pub fn is_being_written(&self) -> bool {
        let open = &mut self.heard.lock().open;
        open.retain(|_, written| written.elapsed() < WRITER_TIMEOUT);
        !open.is_empty()
    }
}

impl Heard {
    fn matters(&mut self, event: &Event) -> bool {
        let Self { names, open } = self;
        let mut read = event.paths.iter().filter(|path| may_be_read(names, path)).peekable();
        let is_about_one = read.peek().is_some();
        match event.kind {
            // Only Linux tells when a writer has finished.
            EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                open.extend(read.map(|path| (path.clone(), Instant::now())));
                false
            }
            kind => {
                if !matches!(kind, EventKind::Modify(ModifyKind::Metadata(_))) {
                    read.for_each(|path| _ = open.remove(path));
                }
                // Any new name may be a link that was swapped.
                is_about_one
                    || !matches!(
                        kind,
                        EventKind::Access(AccessKind::Close(_))
                            | EventKind::Modify(ModifyKind::Data(_))
                    )
            }
        }
    }
}

fn may_be_read(names: &HashSet<OsString>, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let is_yaml = path.extension().is_some_and(|it| it == "yaml" || it == "yml");
    names.contains(name) || is_yaml && !name.as_encoded_bytes().starts_with(b".")
}

/// A file that is mounted by itself goes on showing its old contents after it is replaced.
pub fn mount_warnings(inputs: &Inputs) -> Vec<String> {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let points: HashSet<_> = mounts.lines().filter_map(|line| line.split(' ').nth(4)).collect();
    let is_yaml = |file: &PathBuf| file.extension().is_some_and(|it| it == "yaml" || it == "yml");
    let is_mounted =
        |file: &PathBuf| points.contains(&*file.to_string_lossy().replace(' ', "\\040"));
    let mounted = inputs.files().into_iter().filter(is_yaml).filter(is_mounted);
    let warn = |file: PathBuf| {
        format!(
            "{} is a single-file bind mount, so most edits will never be seen; mount its folder instead",
            file.display()
        )
    };
    mounted.map(warn).collect()
}
