//! Loads a configuration from memory, out of reach of the disk and the environment.

use std::path::Path;

use serde_json::{Value, json};

use crate::config::{Loaded, Loader};

pub const TOP_FILE: &str = "remora.yaml";

/// `files` is an object with the text of each, by name.
pub fn load(files: Value) -> Loaded {
    let bundle = serde_json::from_value(json!({"top": TOP_FILE, "files": files})).unwrap();
    let loader = Loader::offline(&Path::new("/fuzz").join(TOP_FILE)).without_environment();
    loader.for_bundle(bundle).load()
}
