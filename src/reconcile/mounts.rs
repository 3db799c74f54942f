//! Warning about files that are bind-mounted one by one, as into a container.
//!
//! Such a mount goes on showing the old contents after the file is replaced, which is how most
//! editors save. No watcher or poll can see that change.

use std::collections::HashSet;

use super::watch::is_yaml;
use crate::config::Inputs;

/// Where a line of `/proc/self/mountinfo` has the mount point, counting from 0. See proc(5).
const MOUNT_POINT_FIELD: usize = 4;

/// A warning for each YAML file in `inputs` that is itself a mount point.
pub fn mount_warnings(inputs: &Inputs) -> Vec<String> {
    let mountinfo = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mount_points: HashSet<&str> =
        mountinfo.lines().filter_map(|line| line.split(' ').nth(MOUNT_POINT_FIELD)).collect();
    let mut warnings = Vec::new();
    for file in inputs.files() {
        // The kernel writes a space in a path as an octal escape.
        let escaped = file.to_string_lossy().replace(' ', "\\040");
        if is_yaml(&file) && mount_points.contains(escaped.as_str()) {
            warnings.push(format!(
                "{} is a single-file bind mount, so most edits will never be seen; mount its folder instead",
                file.display()
            ));
        }
    }
    warnings
}
