//! Loading the files again after a change, without ever acting on a half-finished save.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::watch::Trigger;
use crate::config::{Desired, Faults, Inputs, Loaded, Loader, MANAGED_FILE};
use crate::store::StateFolder;

/// A load counts only if the files are still the same this long after it began.
const STABLE_FOR: Duration = Duration::from_millis(15);
/// Files that change during this many loads in a row are left until the next trigger.
const MAX_LOAD_ATTEMPTS: usize = 20;

/// The configuration files, as they were last read.
pub struct ConfigFiles {
    /// What the last stable load read, with or without faults.
    last_read: Arc<Inputs>,
    /// Whether `last_read` has faults.
    has_faults: bool,
    state: StateFolder,
    /// The contents of `managed.yaml` before the last attempt to load.
    managed: Option<Vec<u8>>,
}

/// A configuration that loaded without faults.
pub struct LoadedConfig {
    pub desired: Arc<Desired>,
    pub inputs: Arc<Inputs>,
    pub warnings: Faults,
}

/// What a read of changed files found.
///
/// Both fields are set if the hand-written files have faults and `managed.yaml` has changed too.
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

impl ConfigFiles {
    pub fn new(inputs: Arc<Inputs>, state: &StateFolder) -> Self {
        Self {
            last_read: inputs,
            has_faults: false,
            state: state.clone(),
            managed: read_managed(state),
        }
    }

    pub fn last_read(&self) -> &Inputs {
        &self.last_read
    }

    /// Loads the files if they have changed. `last_good` is what the live configuration came from.
    ///
    /// Returns `None` if nothing has changed, or if the files have not stopped changing.
    pub async fn read(
        &mut self,
        trigger: Trigger,
        loader: &Loader,
        last_good: &Arc<Inputs>,
        is_being_written: impl Fn() -> bool,
    ) -> Option<ReadOutcome> {
        if self.last_read.is_unchanged() {
            // The other triggers are routine. Logging a file-system event could also cause the
            // next one, if the log is written to a watched folder.
            if trigger == Trigger::Request {
                tracing::debug!("a reload was requested, but the files have not changed");
            }
            return None;
        }
        tracing::debug!(trigger = trigger.as_str(), "reading the files");
        if self.has_faults && last_good.is_unchanged() {
            self.last_read = last_good.clone();
            self.has_faults = false;
            return Some(ReadOutcome { config: None, faults: None });
        }

        let managed = read_managed(&self.state);
        let has_managed_changed = managed != self.managed;
        self.managed = managed;

        let faults = match load_when_stable(loader, is_being_written).await {
            Some(Loaded { result, warnings, inputs }) => {
                self.last_read = Arc::new(inputs);
                self.has_faults = result.is_err();
                match result {
                    Ok(desired) => {
                        let inputs = self.last_read.clone();
                        let config = LoadedConfig { desired: Arc::new(desired), inputs, warnings };
                        return Some(ReadOutcome { config: Some(config), faults: None });
                    }
                    Err(faults) => Some(faults),
                }
            }
            None => None,
        };

        // The hand-written files cannot be used. An edit through the admin API applies all the
        // same: a typo in Git must not hold up the revocation of a key.
        let config = if has_managed_changed { load_managed_only(loader, last_good) } else { None };
        if config.is_none() && faults.is_none() {
            return None;
        }
        Some(ReadOutcome { config, faults })
    }
}

fn read_managed(state: &StateFolder) -> Option<Vec<u8>> {
    state.read(MANAGED_FILE).unwrap_or_default()
}

/// Loads the files until they stay the same across a load. A save may touch several files, or one
/// file in several writes, and the state in between may well be a valid configuration.
async fn load_when_stable(loader: &Loader, is_being_written: impl Fn() -> bool) -> Option<Loaded> {
    for _ in 0..MAX_LOAD_ATTEMPTS {
        let started = Instant::now();
        let loaded = loader.load();
        let elapsed = started.elapsed();
        sleep_until(started + STABLE_FOR).await;
        if is_being_written() {
            tracing::debug!("not using the files yet, because one is still open for writing");
            return None;
        }
        if loaded.inputs.is_unchanged() {
            log_load(&loaded, elapsed);
            return Some(loaded);
        }
        tracing::debug!("the files changed while they were being loaded");
    }
    tracing::debug!("not using the files yet, because they keep changing");
    None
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

/// Loads the current `managed.yaml` on top of the last good hand-written files.
fn load_managed_only(loader: &Loader, last_good: &Inputs) -> Option<LoadedConfig> {
    match LoadedConfig::new(loader.reload_managed(last_good)) {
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

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::path::PathBuf;

    use tempfile::TempDir;
    use tokio::time::sleep;

    use super::*;

    /// A loaded configuration with one role, whose name tells the versions of the file apart.
    struct Fixture {
        files: ConfigFiles,
        loader: Loader,
        last_good: Arc<Inputs>,
        path: PathBuf,
        _folder: TempDir,
    }

    fn with_role(name: &str) -> String {
        format!("roles: [{{name: {name}}}]\n")
    }

    fn role_in(outcome: ReadOutcome) -> String {
        outcome.config.unwrap().desired.roles[0].name.clone()
    }

    impl Fixture {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("remora.yaml");
            std::fs::write(&path, with_role("first")).unwrap();
            let state = StateFolder::at(&folder.path().join("state")).unwrap();
            let loader = Loader::new(&path, &state);
            let last_good = LoadedConfig::new(loader.load()).unwrap().inputs;
            let files = ConfigFiles::new(last_good.clone(), &state);
            Self { files, loader, last_good, path, _folder: folder }
        }

        fn save(&self, text: &str) {
            std::fs::write(&self.path, text).unwrap();
        }

        async fn read(&mut self, is_being_written: impl Fn() -> bool) -> Option<ReadOutcome> {
            self.files.read(Trigger::Poll, &self.loader, &self.last_good, is_being_written).await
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
    async fn files_that_keep_changing_are_left_until_the_next_trigger() {
        let mut fixture = Fixture::new();
        fixture.save(&with_role("version0"));
        let path = fixture.path.clone();
        let saves = Cell::new(0);
        let save_again = || {
            saves.set(saves.get() + 1);
            std::fs::write(&path, with_role(&format!("version{}", saves.get()))).unwrap();
            false
        };
        let started = Instant::now();
        assert!(fixture.read(save_again).await.is_none());
        assert_eq!(started.elapsed(), Duration::from_millis(300));
        assert_eq!(role_in(fixture.read(|| false).await.unwrap()), "version20");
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
