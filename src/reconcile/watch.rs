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

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Events come in bursts, and each trigger has every file read, so a burst gets time to end.
const DEBOUNCE: Duration = Duration::from_millis(3);
/// A writer that keeps a file open for this long without writing has probably finished.
const WRITER_TIMEOUT: Duration = Duration::from_secs(10);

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
    /// Files that have been written to and not yet closed, with the time of the last write.
    open_for_writing: HashMap<PathBuf, Instant>,
}

impl Watcher {
    pub fn new(inputs: &Inputs) -> Self {
        let events = Arc::new(EventSink::default());
        let mut watcher = Self {
            os_watcher: start_os_watcher(events.clone()),
            watched_folders: BTreeSet::new(),
            events,
            scheduled: None,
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
            (trigger, due) = *self.scheduled.insert((Trigger::Watcher, Instant::now() + DEBOUNCE));
        }
        sleep_until(due).await;
        self.scheduled = None;
        trigger
    }

    /// Whether some program is in the middle of writing a file. Half a file may well be valid YAML.
    pub fn is_being_written(&self) -> bool {
        let open_for_writing = &mut self.events.activity.lock().open_for_writing;
        open_for_writing.retain(|_, last_write| last_write.elapsed() < WRITER_TIMEOUT);
        !open_for_writing.is_empty()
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
        let inputs: Vec<&PathBuf> =
            event.paths.iter().filter(|path| self.may_be_input(path)).collect();
        let is_write = matches!(event.kind, EventKind::Modify(ModifyKind::Data(_)));
        let is_close = matches!(event.kind, EventKind::Access(AccessKind::Close(_)));
        let is_metadata = matches!(event.kind, EventKind::Modify(ModifyKind::Metadata(_)));

        // Only Linux reports that a writer has closed its file, so only there can a read wait.
        if is_write && cfg!(target_os = "linux") {
            for path in inputs {
                self.open_for_writing.insert(path.clone(), Instant::now());
            }
            return false;
        }
        if !is_metadata {
            for path in &inputs {
                self.open_for_writing.remove(*path);
            }
        }
        // The contents of other files do not matter. Any other event does, whatever its path,
        // because a new name may be a symbolic link that was swapped on the way to an input.
        let is_about_contents = is_write || is_close;
        !inputs.is_empty() || !is_about_contents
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
    use tokio::time::{sleep, timeout};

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
    async fn a_write_triggers_a_read_only_when_the_file_is_closed() {
        let mut watcher = watcher();
        send(&watcher.events, WRITE, "/config/remora.yaml");
        assert_eq!(watcher.next_trigger().await, Trigger::Poll);
        assert!(watcher.is_being_written());

        send(&watcher.events, CLOSE, "/config/remora.yaml");
        assert_eq!(watcher.next_trigger().await, Trigger::Watcher);
        assert!(!watcher.is_being_written());
    }

    #[cfg(target_os = "linux")]
    #[tokio::test(start_paused = true)]
    async fn a_writer_that_never_closes_counts_as_finished_ten_seconds_after_its_last_write() {
        let watcher = watcher();
        for _ in 0..2 {
            send(&watcher.events, WRITE, "/config/remora.yaml");
            sleep(Duration::from_secs(9)).await;
            assert!(watcher.is_being_written());
        }
        sleep(Duration::from_secs(1)).await;
        assert!(!watcher.is_being_written());
    }
}
