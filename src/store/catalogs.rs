//! What each server offered when it was last up, so that its list outlives a restart.
//!
//! These are plain files, not rows in the request log's database: stdio copies of Remora never
//! open that database, and a damaged log must not cost a sleeping server its list.

use std::io;

use super::StateFolder;
use crate::protocol::{Json, Object};

const VERSION: u64 = 1;

/// The place of one server's catalog.
#[derive(Clone)]
pub struct CatalogFile {
    state: StateFolder,
    name: String,
    /// The settings it was fetched with. A catalog says nothing about any others.
    launch: String,
}

impl CatalogFile {
    /// `id` must be safe as a file name.
    pub fn new(state: &StateFolder, id: &str, launch: String) -> Self {
        Self { state: state.clone(), name: format!("catalogs/{id}.json"), launch }
    }

    /// A catalog can be fetched again, so one that cannot be read counts as absent.
    pub fn read(&self) -> Option<Json> {
        let mut stored = Object::parse(&self.state.read(&self.name).ok()??.into()).ok()?;
        let is_ours =
            *stored.get("version")? == VERSION.into() && stored.text("launch")? == self.launch;
        stored.remove("catalog").filter(|_| is_ours)
    }

    pub fn write(&self, catalog: Json) -> io::Result<()> {
        let stored = Object::new().with("version", VERSION).with("launch", &*self.launch);
        self.state.write(&self.name, stored.with("catalog", catalog).to_json().as_bytes())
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
        assert_eq!((file("ab12").read(), file("other").read()), (Some(catalog), None));
    }
}
