//! A configuration and a state folder, in a temporary folder.

use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use crate::config::{Desired, EditError, Launch, Loader, ManagedEditor, Section};
use crate::store::StateFolder;

pub struct Fixture {
    folder: TempDir,
    pub state: StateFolder,
    pub loader: Loader,
}

impl Fixture {
    pub fn new(files: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let state = StateFolder::at(&folder.path().join("state")).unwrap();
        let loader = Loader::new(&folder.path().join("remora.yaml"), &state);
        let fixture = Self { folder, state, loader };
        fixture.write("remora.yaml", files);
        fixture
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    pub fn load(&self) -> Desired {
        self.loader.load().result.unwrap()
    }

    pub fn edit(
        &self,
        change: impl FnOnce(&mut ManagedEditor) -> Result<(), EditError>,
    ) -> Result<(), EditError> {
        ManagedEditor::edit(&self.loader, &self.loader.load().inputs, change)
    }

    pub fn put(&self, section: Section, entry: Value) -> Result<(), EditError> {
        self.edit(|managed| managed.put(section, entry))
    }

    pub fn managed(&self) -> String {
        std::fs::read_to_string(self.state.path("managed.yaml")).unwrap_or_default()
    }
}

pub fn launch(desired: &Desired, server: &str) -> Arc<Launch> {
    let launch = desired.server(server).unwrap().launch().unwrap();
    let first_user = launch.per_user().and_then(|per_user| per_user.users().next());
    launch.for_user(first_user.map(Arc::as_ref)).unwrap()
}
