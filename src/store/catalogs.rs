//! The cache of each server's catalog, so that its lists are known after a restart.
//!
//! These are plain files, not rows in the request log's database: stdio instances of Remora never
//! open that database, and a damaged log must not cost a sleeping server its lists.

use std::collections::HashSet;
use std::io;

use super::folder::StateFolder;
use crate::protocol::{Json, Object};
use crate::util::hex;

pub(super) const CATALOG_FOLDER: &str = "catalogs";
const FORMAT_VERSION: u64 = 1;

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

    pub fn write(&self, catalog: Json) -> io::Result<()> {
        let mut stored = Object::new()
            .with("version", FORMAT_VERSION)
            .with("launch", &*self.fingerprint)
            .with("catalog", catalog);
        if let Some(id) = &self.account_id {
            stored.set("account", id.as_str());
        }
        self.state.write(&self.name, stored.to_json().as_bytes())
    }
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
        file("ab12").write(catalog.clone()).unwrap();
        let stored = r#"{"version":1,"launch":"ab12","catalog":{"tools":[{"name":"a","n":1.50}]}}"#;
        assert_eq!(state.read("catalogs/s.json").unwrap().unwrap(), stored.as_bytes());
        assert_eq!(file("ab12").read(|stored| stored), Some(catalog));
        assert_eq!(file("other").read(|stored| stored), None);
    }
}
