//! The cache of each server's catalog, so that its lists are known after a restart.
//!
//! These are plain files, not rows in the request log's database: stdio instances of Remora never
//! open that database, and a damaged log must not cost a sleeping server its lists.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;

use super::folder::StateFolder;
use crate::protocol::{Json, Object};
use crate::util::hex;

pub(super) const CATALOG_FOLDER: &str = "catalogs";
const FORMAT_VERSION: u64 = 1;

/// The files that are being written, each with the newest write that waits for its turn.
static WRITING: Mutex<BTreeMap<PathBuf, Option<Write>>> = Mutex::new(BTreeMap::new());

type Write = Box<dyn FnOnce() -> io::Result<()> + Send>;

/// The file that caches one server's catalog.
#[derive(Clone)]
pub struct CatalogFile {
    state: StateFolder,
    /// Its name in the state folder.
    name: String,
    /// A fingerprint of the server's launch settings. A catalog that was fetched with other
    /// settings is ignored.
    fingerprint: String,
    /// That of other settings, with which the server lists the same.
    pub equivalent_fingerprint: Option<String>,
    /// The account whose own process lists it, which is empty for callers with no name. Nobody else
    /// is given such a catalog.
    pub account_id: Option<String>,
}

impl CatalogFile {
    /// `id` must be safe as a file name.
    pub fn new(state: &StateFolder, id: &str, fingerprint: String) -> Self {
        let name = format!("{CATALOG_FOLDER}/{id}.json");
        Self {
            state: state.clone(),
            name,
            fingerprint,
            equivalent_fingerprint: None,
            account_id: None,
        }
    }

    /// The `id` for a server that runs with the credential of one account.
    pub fn personal_id(server: &str, account_id: &str) -> String {
        format!("{server}.{}", hex(account_id.as_bytes()))
    }

    /// Removes the catalogs of these accounts, for every server.
    pub fn remove_personal<'a>(
        state: &StateFolder,
        account_ids: impl Iterator<Item = &'a str>,
    ) -> io::Result<()> {
        let endings: HashSet<_> = account_ids.map(|id| hex(id.as_bytes()) + ".json").collect();
        state.remove_files(CATALOG_FOLDER, |name| {
            name.split_once('.').is_some_and(|(_server, ending)| endings.contains(ending))
        })
    }

    /// A catalog can be fetched again, so one that cannot be read counts as absent.
    ///
    /// Release 0.1.0 stored catalogs with credentials in them. If `hide` finds any, the file is
    /// written again without them, even if it belongs to other settings.
    pub fn read(&self, hide: impl FnOnce(Json) -> Json) -> Option<Json> {
        let Ok(Some(contents)) = self.state.read(&self.name) else { return None };
        let mut stored = Object::parse(&contents.into()).ok()?;
        if *stored.get("version")? != FORMAT_VERSION.into() {
            return None;
        }
        let catalog = hide(stored.get("catalog")?.clone());
        if stored.get("catalog") != Some(&catalog) {
            stored.set("catalog", catalog.clone());
            if let Err(error) = self.state.write(&self.name, stored.to_json().as_bytes()) {
                let path = self.state.path(&self.name);
                tracing::warn!("cannot remove a credential from {}: {error}", path.display());
            }
        }
        let launch = stored.text("launch")?;
        let fits_settings =
            launch == self.fingerprint || self.equivalent_fingerprint.as_deref() == Some(&launch);
        let fits_account =
            stored.text("account").is_none_or(|id| self.account_id.as_deref() == Some(&id));
        (fits_settings && fits_account).then_some(catalog)
    }

    /// `write_catalog` appends the catalog as JSON. Of several saves to one file the last wins, and
    /// those before it may be skipped.
    pub fn save_in_background(&self, write_catalog: impl FnOnce(&mut Vec<u8>) + Send + 'static) {
        let path = self.state.path(&self.name);
        let file = self.clone();
        let write: Write = Box::new(move || file.write(write_catalog));
        let has_writer = WRITING.lock().insert(path.clone(), Some(write)).is_some();
        if has_writer {
            return;
        }
        tokio::task::spawn_blocking(move || {
            while let Some(write) = next_write(&path) {
                if let Err(error) = write() {
                    tracing::warn!("a server's list will not outlive a restart: {error}");
                }
            }
        });
    }

    fn write(&self, write_catalog: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let launch = Json::of(&self.fingerprint);
        let mut out =
            format!(r#"{{"version":{FORMAT_VERSION},"launch":{launch},"catalog":"#).into_bytes();
        write_catalog(&mut out);
        if let Some(id) = &self.account_id {
            out.extend(format!(r#","account":{}"#, Json::of(id)).bytes());
        }
        out.push(b'}');
        self.state.write(&self.name, &out)
    }
}

/// With `None`, the caller is no longer the file's writer.
fn next_write(path: &PathBuf) -> Option<Write> {
    let mut writing = WRITING.lock();
    let write = writing.get_mut(path)?.take();
    if write.is_none() {
        writing.remove(path);
    }
    write
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_catalog_keeps_its_stored_form_and_belongs_to_one_launch() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::at(folder.path()).unwrap();
        let file = |launch: &str| CatalogFile::new(&state, "s", launch.into());
        let catalog = Json::literal(r#"{"tools":[{"name":"a","n":1.50}]}"#);
        file("ab12").write(|out| out.extend(catalog.as_bytes())).unwrap();
        let stored = r#"{"version":1,"launch":"ab12","catalog":{"tools":[{"name":"a","n":1.50}]}}"#;
        assert_eq!(state.read("catalogs/s.json").unwrap().unwrap(), stored.as_bytes());
        assert_eq!(file("ab12").read(|stored| stored), Some(catalog));
        assert_eq!(file("other").read(|stored| stored), None);
    }

    #[test]
    fn a_slow_save_does_not_overwrite_a_later_one() {
        let folder = tempfile::tempdir().unwrap();
        let file = CatalogFile::new(&StateFolder::at(folder.path()).unwrap(), "s", "ab12".into());
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (start, started) = std::sync::mpsc::channel();
        let (finish, finished) = std::sync::mpsc::channel();
        runtime.block_on(async {
            file.save_in_background(move |out| {
                start.send(()).unwrap();
                finished.recv().unwrap();
                out.push(b'1');
            });
            started.recv().unwrap();
            file.save_in_background(|_| panic!("it is out of date before its turn"));
            file.save_in_background(|out| out.push(b'3'));
            finish.send(()).unwrap();
        });
        drop(runtime);
        assert_eq!(file.read(|stored| stored), Some(3.into()));
    }
}
