//! Deciding when to look at the files again.
//!
//! File-system events make a change quick to notice. They can be missed, so there is also a poll.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::event::{AccessKind, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::config::Inputs;
use crate::util::FileId;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Events come in bursts, and each trigger has every file read, so a burst gets time to end.
const DEBOUNCE: Duration = Duration::from_millis(3);
/// After this many triggers in a row that changed nothing, the events are some other program's.
const MAX_IDLE_TRIGGERS: u32 = 20;
/// The debounce from then on, until a change or a poll.
const NOISY_DEBOUNCE: Duration = Duration::from_millis(200);

/// Why the files are read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    /// A file-system event.
    Watcher,
    /// The timer that covers missed events.
    Poll,
    /// SIGHUP, or an edit through the admin API.
    Request,
    /// The watches have been renewed, and a change just before that raised no event.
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

pub struct Watcher {
    /// `None` if the operating system refused, which leaves only the poll.
    os_watcher: Option<RecommendedWatcher>,
    watched_folders: BTreeSet<PathBuf>,
    events: Arc<EventSink>,
    /// The next trigger and when it is due. `None` from one trigger until the next wait begins.
    scheduled: Option<(Trigger, Instant)>,
    /// How many triggers events have caused since the last change or poll.
    idle_triggers: u32,
}

/// Receives events on the thread of the `notify` crate.
#[derive(Default)]
struct EventSink {
    activity: Mutex<FileActivity>,
    /// Notified by each event that calls for reading the files.
    files_may_have_changed: Notify,
}

#[derive(Default)]
struct FileActivity {
    /// The names, without folders, of the files that the last load read.
    input_names: HashSet<OsString>,
    /// The files that are open for writing, or have been since the last trigger.
    writes: HashMap<PathBuf, Write>,
}

struct Write {
    /// Events and loads may reach one file by different paths.
    file: FileId,
    /// `None` while it is open.
    closed: Option<Instant>,
}

impl Watcher {
    pub fn new(inputs: &Inputs) -> Self {
        let events = Arc::new(EventSink::default());
        let mut watcher = Self {
            os_watcher: start_os_watcher(events.clone()),
            watched_folders: BTreeSet::new(),
            events,
            scheduled: None,
            idle_triggers: 0,
        };
        watcher.watch(inputs);
        watcher
    }

    /// Watches what a load has read, in place of whatever was watched before.
    ///
    /// The watches are on folders, not files, because editors and git-sync save by replacing.
    pub fn watch(&mut self, inputs: &Inputs) {
        let input_names = file_names(inputs);
        self.events.activity.lock().input_names = input_names;
        self.idle_triggers = 0;

        let Some(os_watcher) = &mut self.os_watcher else { return };
        let folders = inputs.folders();
        for folder in self.watched_folders.difference(&folders) {
            os_watcher.unwatch(folder).ok();
        }
        // Even a folder that was watched already may since have been replaced by another of the
        // same name. The poll covers any folder that cannot be watched.
        for folder in &folders {
            os_watcher.watch(folder, RecursiveMode::NonRecursive).ok();
        }
        self.watched_folders = folders;
        self.scheduled = Some((Trigger::Recheck, Instant::now() + DEBOUNCE));
    }

    /// Returns when it is time to look at the files again.
    ///
    /// The control loop drops this future whenever a server changes. The deadline is kept in `self`,
    /// so that this neither loses an event nor puts off the poll.
    pub async fn next_trigger(&mut self) -> Trigger {
        let (mut trigger, mut due) =
            *self.scheduled.get_or_insert((Trigger::Poll, Instant::now() + POLL_INTERVAL));
        if trigger == Trigger::Poll
            && timeout_at(due, self.events.files_may_have_changed.notified()).await.is_ok()
        {
            let debounce =
                if self.idle_triggers < MAX_IDLE_TRIGGERS { DEBOUNCE } else { NOISY_DEBOUNCE };
            (trigger, due) = *self.scheduled.insert((Trigger::Watcher, Instant::now() + debounce));
        }
        sleep_until(due).await;
        self.scheduled = None;
        self.idle_triggers =
            if trigger == Trigger::Watcher { self.idle_triggers.saturating_add(1) } else { 0 };
        self.events.activity.lock().forget_finished_writes();
        trigger
    }

    /// Whether some program has this file open for writing, or has had it after `since`.
    pub fn is_being_written(&self, path: &Path, since: Instant) -> bool {
        let writes = &self.events.activity.lock().writes;
        if writes.is_empty() {
            return false;
        }
        let Ok(file) = FileId::of(path) else { return false };
        let mut of_file = writes.values().filter(|write| write.file == file);
        of_file.any(|write| write.closed.is_none_or(|closed| closed > since))
    }
}

fn start_os_watcher(events: Arc<EventSink>) -> Option<RecommendedWatcher> {
    let config = notify::Config::default()
        .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
    match RecommendedWatcher::new(move |event| events.receive(event), config) {
        Ok(os_watcher) => Some(os_watcher),
        Err(error) => {
            tracing::warn!("changes will take up to {POLL_INTERVAL:?} to be seen: {error}");
            None
        }
    }
}

/// The names of the files in `inputs` and, where one is a symbolic link, of its target.
fn file_names(inputs: &Inputs) -> HashSet<OsString> {
    let mut names = HashSet::new();
    for file in inputs.files() {
        names.extend(file.file_name().map(OsString::from));
        if file.is_symlink()
            && let Ok(target) = file.canonicalize()
        {
            names.extend(target.file_name().map(OsString::from));
        }
    }
    names
}

impl EventSink {
    fn receive(&self, event: notify::Result<Event>) {
        let should_read = match event {
            Ok(event) => self.activity.lock().record(&event),
            // Events may have been lost.
            Err(_) => true,
        };
        if should_read {
            self.files_may_have_changed.notify_one();
        }
    }
}

impl FileActivity {
    /// Keeps track of which files are open, and returns whether the event calls for a read.
    fn record(&mut self, event: &Event) -> bool {
        if event.need_rescan() {
            // The events that were lost may have included a close.
            self.writes.clear();
        }
        let inputs: Vec<&PathBuf> =
            event.paths.iter().filter(|path| self.may_be_input(path)).collect();
        let is_write = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
        let is_close = matches!(event.kind, EventKind::Access(AccessKind::Close(_)));
        let is_metadata = matches!(event.kind, EventKind::Modify(ModifyKind::Metadata(_)));

        // Only Linux reports that a writer has closed its file, so only there can a read wait.
        if is_write && cfg!(target_os = "linux") {
            for path in inputs {
                if let Ok(file) = FileId::of(path) {
                    self.writes.insert(path.clone(), Write { file, closed: None });
                }
            }
            return false;
        }
        if !is_metadata {
            for path in &inputs {
                if let Some(write) = self.writes.get_mut(*path) {
                    write.closed.get_or_insert_with(Instant::now);
                }
            }
        }
        // The contents of other files do not matter. Any other event does, whatever its path,
        // because a new name may be a symbolic link that was swapped on the way to an input.
        let is_about_contents = is_write || is_close;
        !inputs.is_empty() || !is_about_contents
    }

    /// A file that went away with its folder is never reported as closed.
    fn forget_finished_writes(&mut self) {
        self.writes.retain(|path, write| {
            write.closed.is_none() && FileId::of(path).is_ok_and(|file| file == write.file)
        });
    }

    /// Whether the last load read a file of this name, or an `include` pattern might match it.
    fn may_be_input(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        let is_hidden = name.as_encoded_bytes().starts_with(b".");
        self.input_names.contains(name) || (is_yaml(path) && !is_hidden)
    }
}

pub fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml")
}

#[cfg(test)]
mod tests {
    use notify::event::{AccessMode, CreateKind, DataChange};
    use tokio::time::timeout;

    use super::*;

    const CREATE: EventKind = EventKind::Create(CreateKind::Any);
    const WRITE: EventKind = EventKind::Modify(ModifyKind::Data(DataChange::Any));
    const CLOSE: EventKind = EventKind::Access(AccessKind::Close(AccessMode::Write));

    /// A watcher that gets no events but those that the test sends.
    fn watcher() -> Watcher {
        Watcher {
            os_watcher: None,
            watched_folders: BTreeSet::new(),
            events: Arc::default(),
            scheduled: None,
            idle_triggers: 0,
        }
    }

    fn send(events: &EventSink, kind: EventKind, path: &str) {
        events.receive(Ok(Event::new(kind).add_path(path.into())));
    }

    async fn timed_trigger(watcher: &mut Watcher) -> (Trigger, Duration) {
        let started = Instant::now();
        let trigger = watcher.next_trigger().await;
        (trigger, started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn without_events_the_files_are_polled_every_two_seconds() {
        let mut watcher = watcher();
        for _ in 0..2 {
            assert_eq!(timed_trigger(&mut watcher).await, (Trigger::Poll, Duration::from_secs(2)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_events_is_one_trigger_after_the_debounce() {
        let mut watcher = watcher();
        for _ in 0..10 {
            send(&watcher.events, CLOSE, "/config/remora.yaml");
        }
        assert_eq!(timed_trigger(&mut watcher).await, (Trigger::Watcher, Duration::from_millis(3)));
        assert_eq!(watcher.next_trigger().await, Trigger::Poll);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unrelated_file_triggers_a_read_when_it_appears_but_not_when_it_is_written() {
        let mut watcher = watcher();
        send(&watcher.events, WRITE, "/config/remora.log");
        send(&watcher.events, CLOSE, "/config/remora.log");
        assert_eq!(watcher.next_trigger().await, Trigger::Poll);

        send(&watcher.events, CREATE, "/config/..data");
        assert_eq!(watcher.next_trigger().await, Trigger::Watcher);
    }

    #[tokio::test(start_paused = true)]
    async fn a_recheck_survives_an_interrupted_wait_and_comes_once() {
        let scheduled = Some((Trigger::Recheck, Instant::now() + DEBOUNCE));
        let mut watcher = Watcher { scheduled, ..watcher() };
        assert!(timeout(Duration::from_millis(1), watcher.next_trigger()).await.is_err());
        assert_eq!(watcher.next_trigger().await, Trigger::Recheck);
        assert_eq!(watcher.next_trigger().await, Trigger::Poll);
    }

    #[tokio::test(start_paused = true)]
    async fn an_interrupted_wait_does_not_put_off_the_poll() {
        let mut watcher = watcher();
        assert!(timeout(Duration::from_millis(1900), watcher.next_trigger()).await.is_err());
        assert_eq!(timed_trigger(&mut watcher).await, (Trigger::Poll, Duration::from_millis(100)));
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_survives_an_interrupted_debounce() {
        let mut watcher = watcher();
        send(&watcher.events, CLOSE, "/config/remora.yaml");
        assert!(timeout(Duration::from_millis(1), watcher.next_trigger()).await.is_err());
        assert_eq!(timed_trigger(&mut watcher).await, (Trigger::Watcher, Duration::from_millis(2)));
    }

    #[cfg(target_os = "linux")]
    #[tokio::test(start_paused = true)]
    async fn a_write_counts_for_its_own_file_and_triggers_a_read_when_that_is_closed() {
        let folder = tempfile::tempdir().unwrap();
        let [path, link, other] = ["a.yaml", "link", "b.yaml"].map(|name| folder.path().join(name));
        std::fs::write(&path, "").unwrap();
        std::fs::write(&other, "").unwrap();
        std::os::unix::fs::symlink(&path, &link).unwrap();

        let mut watcher = watcher();
        let start = Instant::now();
        send(&watcher.events, WRITE, path.to_str().unwrap());
        assert_eq!(watcher.next_trigger().await, Trigger::Poll);
        assert!(watcher.is_being_written(&link, Instant::now()));
        assert!(!watcher.is_being_written(&other, start));

        send(&watcher.events, CLOSE, path.to_str().unwrap());
        assert!(watcher.is_being_written(&path, start));
        assert!(!watcher.is_being_written(&path, Instant::now()));
        assert_eq!(watcher.next_trigger().await, Trigger::Watcher);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_of_events_that_change_nothing_slows_the_reads() {
        let mut watcher = watcher();
        let mut waits = Vec::new();
        for _ in 0..21 {
            send(&watcher.events, CREATE, "/config/scratch");
            waits.push(timed_trigger(&mut watcher).await.1.as_millis());
        }
        assert_eq!(waits[19..], [3, 200]);
    }
}
