//! Loading the files again after a change, without ever acting on a half-finished save.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::watch::Trigger;
use super::writer_wait::WriterWait;
use crate::config::{Desired, Faults, Inputs, Loaded, Loader, MANAGED_FILE};

/// A load counts only if the files are still the same this long after it began.
const STABLE_FOR: Duration = Duration::from_millis(15);
/// The same for a file that has become empty. Opening a file for writing empties it at once, and
/// raises its event only when a busy disk has caught up.
const EMPTY_FOR: Duration = Duration::from_secs(1);
/// Files that change during this many loads in a row are left until the next trigger.
const MAX_LOAD_ATTEMPTS: usize = 20;

/// How the files on the disk stand to the live configuration.
#[derive(Default)]
pub struct ConfigFiles {
    /// The last load, if it had faults.
    pub rejected: Option<Rejected>,
    pub wait: WriterWait,
}

pub struct Rejected {
    pub faults: Faults,
    pub inputs: Inputs,
}

/// A configuration that loaded without faults.
pub struct LoadedConfig {
    pub desired: Arc<Desired>,
    pub inputs: Arc<Inputs>,
    pub warnings: Faults,
}

/// What a read of changed files found.
///
/// Both fields are set if the hand-written files have faults and `managed.yaml` has changed, or if
/// a secret cannot be read and other files have changed.
/// Neither is set if a faulty edit was undone, so that the live configuration is right again.
pub struct ReadOutcome {
    /// The configuration to apply.
    pub config: Option<LoadedConfig>,
    pub faults: Option<Faults>,
}

impl LoadedConfig {
    pub fn new(loaded: Loaded) -> Result<Self, Faults> {
        Ok(Self {
            desired: Arc::new(loaded.result?),
            inputs: Arc::new(loaded.inputs),
            warnings: loaded.warnings,
        })
    }
}

/// What one look at the files works with.
pub struct Reader<'a> {
    pub loader: &'a Loader,
    /// What the live configuration came from.
    pub live: &'a Inputs,
    /// Whether a file is open for writing, or has been written to since that time.
    pub is_being_written: &'a dyn Fn(&Path, Instant) -> bool,
}

impl ConfigFiles {
    /// What the last finished load read, with or without faults.
    pub fn last_read<'a>(&'a self, live: &'a Inputs) -> &'a Inputs {
        self.rejected.as_ref().map_or(live, |rejected| &rejected.inputs)
    }

    /// Loads the files if they have changed. Returns `None` if there is nothing new to act on.
    pub async fn read(&mut self, trigger: Trigger, reader: &Reader<'_>) -> Option<ReadOutcome> {
        let mut config = None;
        let loaded = self.load_if_changed(trigger, reader).await;
        let has_loaded = loaded.is_some();
        if let Some(Loaded { result, warnings, inputs }) = loaded {
            self.rejected = None;
            match result {
                Err(faults) => {
                    config = reader.load_with_live_secrets(&inputs);
                    self.rejected = Some(Rejected { faults, inputs });
                }
                Ok(_) if inputs.is_same_as(reader.live) => {}
                Ok(desired) => {
                    let (desired, inputs) = (Arc::new(desired), Arc::new(inputs));
                    config = Some(LoadedConfig { desired, inputs, warnings });
                }
            }
        }

        // If the hand-written files cannot be used, an edit through the admin API applies all the
        // same: a typo in Git must not hold up the revocation of a key.
        if config.is_none() && (self.rejected.is_some() || self.wait.has_begun()) {
            config = reader.load_managed_only().await;
        }
        if config.is_none() && !has_loaded {
            return None;
        }
        let faults = self.rejected.as_ref().map(|rejected| rejected.faults.clone());
        Some(ReadOutcome { config, faults })
    }

    async fn load_if_changed(&mut self, trigger: Trigger, reader: &Reader<'_>) -> Option<Loaded> {
        if self.last_read(reader.live).is_unchanged() {
            self.wait = WriterWait::default();
            // The other triggers are routine. Logging a file-system event could also cause the
            // next one, if the log is written to a watched folder.
            if trigger == Trigger::Request {
                tracing::debug!("a reload was requested, but the files have not changed");
            }
            return None;
        }
        tracing::debug!(trigger = trigger.as_str(), "reading the files");
        let loaded = self.load_when_stable(reader).await?;
        if loaded.inputs.is_same_as(self.last_read(reader.live)) { None } else { Some(loaded) }
    }

    /// Loads the files until they stay the same across a load. A save may touch several files, or
    /// one file in several writes, and the state in between may well be a valid configuration.
    async fn load_when_stable(&mut self, reader: &Reader<'_>) -> Option<Loaded> {
        let mut attempts_left = if self.wait.has_begun() { 1 } else { MAX_LOAD_ATTEMPTS };
        loop {
            let started = Instant::now();
            let loaded = reader.loader.reload(reader.live);
            let elapsed = started.elapsed();
            let busy = reader.busy_files(&loaded.inputs, Inputs::read_again, started).await;
            self.wait.update(&busy);
            if busy.is_empty() {
                log_load(&loaded, elapsed);
                return Some(loaded);
            }
            if self.wait.is_overdue() {
                return Some(self.load_around(busy, loaded.inputs, reader).await);
            }
            attempts_left -= 1;
            // Closing a file is a trigger of its own.
            let is_open = |path: &PathBuf| (reader.is_being_written)(path, Instant::now());
            if attempts_left == 0 || busy.iter().any(is_open) {
                tracing::debug!("not using the files yet, because one is being written");
                return None;
            }
            tracing::debug!("the files changed while they were being loaded");
        }
    }

    /// Loads `files`, with the `busy` ones as they were last applied.
    async fn load_around(
        &self,
        mut busy: BTreeSet<PathBuf>,
        mut files: Inputs,
        reader: &Reader<'_>,
    ) -> Loaded {
        let mut checked: BTreeSet<_> = files.files().into_iter().collect();
        loop {
            for path in &busy {
                if !self.wait.accepts(path, &files, reader.live) {
                    files.revert(path, reader.live);
                }
            }
            let started = Instant::now();
            let loaded = reader.loader.replay(files, reader.live);
            // A file that was put back may lead to others, which have been read only now.
            busy = reader.busy_files(&loaded.inputs, Inputs::read_again, started).await;
            let read: BTreeSet<_> = loaded.inputs.files().into_iter().collect();
            busy.retain(|path| read.contains(path) && !checked.contains(path));
            if busy.is_empty() {
                return loaded;
            }
            checked.extend(read);
            files = loaded.inputs;
        }
    }
}

impl Reader<'_> {
    /// Those of `files`, as read from `started` on, that may have been caught half-written.
    async fn busy_files(
        &self,
        files: &Inputs,
        read_again: fn(&Inputs) -> Inputs,
        started: Instant,
    ) -> BTreeSet<PathBuf> {
        sleep_until(started + STABLE_FOR).await;
        let mut busy = self.written_since(files, &read_again(files), started);
        let is_emptied = |path: &PathBuf| {
            files.text_of(path) == Some("")
                && self.live.text_of(path).is_some_and(|text| !text.is_empty())
        };
        if files.files().iter().any(|path| is_emptied(path) && !busy.contains(path)) {
            sleep_until(started + EMPTY_FOR).await;
            busy = self.written_since(files, &read_again(files), started);
        }
        busy
    }

    fn written_since(&self, files: &Inputs, now: &Inputs, started: Instant) -> BTreeSet<PathBuf> {
        let mut busy = files.changed_in(now);
        for path in files.files() {
            if (self.is_being_written)(&path, started)
                && files.text_of(&path) != self.live.text_of(&path)
            {
                busy.insert(path);
            }
        }
        busy
    }

    /// Loads `files` with the live value of each secret that cannot be read now, which must not
    /// hold up a revocation.
    fn load_with_live_secrets(&self, files: &Inputs) -> Option<LoadedConfig> {
        let loaded = self.loader.replay(files.with_secrets_of(self.live)?, self.live);
        LoadedConfig::new(loaded).ok().filter(|config| !config.inputs.is_same_as(self.live))
    }

    /// Loads the current `managed.yaml` on top of the last good hand-written files, if it or
    /// anything else that [`Inputs::refreshed`] reads has changed.
    async fn load_managed_only(&self) -> Option<LoadedConfig> {
        let started = Instant::now();
        let mut files = self.live.refreshed();
        if files.is_same_as(self.live) {
            return None;
        }
        for path in self.busy_files(&files, Inputs::refreshed, started).await {
            files.revert(&path, self.live);
        }
        match LoadedConfig::new(self.loader.replay(files, self.live)) {
            Ok(config) if config.inputs.is_same_as(self.live) => None,
            Ok(config) => {
                tracing::debug!("loaded {MANAGED_FILE} on top of the last good files");
                Some(config)
            }
            Err(faults) => {
                let faults = faults.len();
                tracing::debug!(faults, "{MANAGED_FILE} has faults on top of the last good files");
                None
            }
        }
    }
}

/// Logs paths only, since the files hold secrets. The faults themselves are logged as errors.
fn log_load(loaded: &Loaded, elapsed: Duration) {
    let paths = || {
        let files = loaded.inputs.files();
        files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>().join(", ")
    };
    match &loaded.result {
        Ok(desired) => {
            tracing::debug!(files = paths(), hash = desired.hash, ?elapsed, "loaded the files");
        }
        Err(faults) => {
            tracing::debug!(files = paths(), faults = faults.len(), "the files have faults");
        }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;
    use tokio::time::sleep;

    use super::*;
    use crate::store::StateFolder;

    /// A loaded configuration whose roles' names tell the versions of its files apart.
    struct Fixture {
        files: ConfigFiles,
        loader: Loader,
        live: Arc<Inputs>,
        path: PathBuf,
        folder: TempDir,
    }

    fn with_role(name: &str) -> String {
        format!("include: [./more]\nroles: [{{name: {name}}}]\n")
    }

    /// Each role ends alike, as users with the same rights do.
    fn with_roles(names: &[&str]) -> String {
        let padding = "-".repeat(100);
        let roles: String =
            names.iter().map(|name| format!("- name: {name} # {padding}\n")).collect();
        format!("roles:\n{roles}")
    }

    fn role_in(outcome: ReadOutcome) -> String {
        let desired = outcome.config.unwrap().desired;
        desired.roles.iter().map(|role| role.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    impl Fixture {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("remora.yaml");
            std::fs::write(&path, with_role("first")).unwrap();
            std::fs::create_dir(folder.path().join("more")).unwrap();
            let state = StateFolder::at(&folder.path().join("state")).unwrap();
            let loader = Loader::new(&path, &state);
            let live = LoadedConfig::new(loader.load()).unwrap().inputs;
            Self { files: ConfigFiles::default(), loader, live, path, folder }
        }

        fn save(&self, text: &str) {
            std::fs::write(&self.path, text).unwrap();
        }

        fn save_included(&self, roles: &[&str]) {
            std::fs::write(self.folder.path().join("more/a.yaml"), with_roles(roles)).unwrap();
        }

        async fn read(&mut self, is_being_written: impl Fn() -> bool) -> Option<ReadOutcome> {
            self.read_with(&|path, _| path.ends_with("remora.yaml") && is_being_written()).await
        }

        async fn read_while_included_is_open(&mut self) -> Option<ReadOutcome> {
            self.read_with(&|path, _| path.ends_with("a.yaml")).await
        }

        async fn read_with(
            &mut self,
            is_being_written: &dyn Fn(&Path, Instant) -> bool,
        ) -> Option<ReadOutcome> {
            let reader = Reader { loader: &self.loader, live: &self.live, is_being_written };
            let outcome = self.files.read(Trigger::Poll, &reader).await?;
            if let Some(config) = &outcome.config {
                self.live = config.inputs.clone();
            }
            Some(outcome)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_version_that_is_overwritten_at_once_is_never_applied() {
        let mut fixture = Fixture::new();
        fixture.save(&with_role("halfway"));
        let path = fixture.path.clone();
        tokio::spawn(async move {
            sleep(Duration::from_millis(10)).await;
            std::fs::write(path, with_role("finished")).unwrap();
        });
        assert_eq!(role_in(fixture.read(|| false).await.unwrap()), "finished");
        assert!(fixture.read(|| false).await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn files_that_keep_changing_hold_up_the_others_for_three_seconds() {
        let mut fixture = Fixture::new();
        fixture.save(&with_role("second"));
        let more = fixture.folder.path().join("more");
        let writer = tokio::spawn(async move {
            for number in 0.. {
                std::fs::write(more.join(format!("{number}.yaml")), "roles: [").unwrap();
                sleep(Duration::from_millis(10)).await;
                std::fs::remove_file(more.join(format!("{number}.yaml"))).unwrap();
            }
        });
        let started = Instant::now();
        assert!(fixture.read(|| false).await.is_none());
        assert_eq!(started.elapsed(), Duration::from_millis(300));
        sleep(Duration::from_secs(3)).await;
        assert_eq!(role_in(fixture.read(|| false).await.unwrap()), "second");
        writer.abort();
    }

    #[tokio::test(start_paused = true)]
    async fn a_shorter_file_that_stays_open_holds_up_no_other_and_is_applied_last() {
        let mut fixture = Fixture::new();
        fixture.save_included(&["a", "b"]);
        fixture.read(|| false).await.unwrap();

        fixture.save_included(&["a"]);
        fixture.save(&with_role("second"));
        assert!(fixture.read_while_included_is_open().await.is_none());
        assert!(fixture.files.wait.warning().is_none());
        sleep(Duration::from_secs(3)).await;
        assert_eq!(role_in(fixture.read_while_included_is_open().await.unwrap()), "second a b");
        sleep(Duration::from_secs(16)).await;
        assert!(fixture.read_while_included_is_open().await.is_none());
        assert!(fixture.files.wait.warning().unwrap().contains("a.yaml"));

        sleep(Duration::from_secs(1)).await;
        assert_eq!(role_in(fixture.read_while_included_is_open().await.unwrap()), "second a");
        fixture.read(|| false).await;
        assert!(fixture.files.wait.warning().is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_that_is_empty_for_a_moment_with_no_event_removes_nothing() {
        let mut fixture = Fixture::new();
        fixture.save_included(&["a"]);
        fixture.read(|| false).await.unwrap();

        let path = fixture.folder.path().join("more/a.yaml");
        std::fs::write(&path, "").unwrap();
        tokio::spawn(async move {
            sleep(Duration::from_millis(900)).await;
            std::fs::write(path, with_roles(&["a", "b"])).unwrap();
        });
        assert_eq!(role_in(fixture.read(|| false).await.unwrap()), "first a b");
    }

    #[tokio::test(start_paused = true)]
    async fn a_whole_file_that_is_never_closed_is_applied_after_ten_seconds() {
        let mut fixture = Fixture::new();
        fixture.save_included(&["a", "b"]);
        fixture.read(|| false).await.unwrap();

        fixture.save_included(&["b"]);
        for _ in 0..2 {
            assert!(fixture.read_while_included_is_open().await.is_none());
            sleep(Duration::from_secs(5)).await;
        }
        assert_eq!(role_in(fixture.read_while_included_is_open().await.unwrap()), "first b");
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_is_applied_only_once_its_writer_has_closed_it() {
        let mut fixture = Fixture::new();
        fixture.save(&with_role("second"));
        assert!(fixture.read(|| true).await.is_none());
        assert_eq!(role_in(fixture.read(|| false).await.unwrap()), "second");
    }

    #[tokio::test(start_paused = true)]
    async fn undoing_a_faulty_edit_clears_the_faults_and_applies_nothing() {
        let mut fixture = Fixture::new();
        fixture.save("roles: 7\n");
        let faulty = fixture.read(|| false).await.unwrap();
        assert!(faulty.config.is_none() && faulty.faults.is_some());

        fixture.save(&with_role("first"));
        let undone = fixture.read(|| false).await.unwrap();
        assert!(undone.config.is_none() && undone.faults.is_none());
    }
}
