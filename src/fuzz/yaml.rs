//! Any text as the gateway's own YAML: a configuration, a lockfile, or an entry in the console.

use serde_json::json;

use super::files::{TOP_FILE, load};
use crate::config::{LOCK_FILE, entry_from_yaml};

pub fn check_yaml(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    for files in [json!({TOP_FILE: text}), json!({TOP_FILE: "tools: []", LOCK_FILE: text})] {
        // Showing a fault parses the file again, and cuts its lines.
        if let Err(faults) = load(files).result {
            assert!(!faults.is_empty() && !faults.to_string().is_empty(), "{text:?}");
        }
    }
    let Ok(entry) = entry_from_yaml(text) else { return };
    let written = entry.to_string();
    assert!(written.len() <= 200 * (text.len() + 1), "{text:?} grows to {} bytes", written.len());
    assert_eq!(entry_from_yaml(&written), Ok(entry), "{text:?}");
}
