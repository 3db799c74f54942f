//! The reader of `managed.yaml`. A load and an edit both use it, so an edit refuses any file that
//! a load ignores.

use crate::config::diagnostics::{Fault, Report, Span};
use crate::config::yaml::{self, AliasBudget, Node, Shape};
use crate::store::AccountNumber;

pub const MANAGED_FILE: &str = "managed.yaml";
/// The file's last good version, which serves while the file cannot.
pub const MANAGED_COPY: &str = "managed.yaml.good";
pub const MANAGED_VERSION: u32 = 2;

const LISTS: [&str; 6] = ["servers", "roles", "users", "keys", "stopped", "displaced"];

/// The first line of the file, in every release.
const HEADING: &str = "# Written by Remora's console and admin API. Your own files win a clash.\n";
/// The second line, since the file has had an `END_LINE`.
const END_NOTICE: &str = "# Keep the last line, which shows that the file is whole.\n";
/// A file that is cut at the end of a line is still valid YAML, but it lacks this.
const END_LINE: &str = "# End of managed.yaml";

/// These end a line in YAML 1.1, which `serde_yaml` follows, so it writes indentation after them.
/// Remora's reader follows YAML 1.2, and takes them and that indentation for text.
pub const UNICODE_LINE_BREAKS: [char; 2] = ['\u{2028}', '\u{2029}'];

pub enum UnusableFile {
    /// It is cut short, is not valid YAML, or has another shape than Remora writes.
    Damaged,
    /// Its `version` is not one that this release knows.
    Newer,
}

/// The text of a file that holds `body`, which ends with a line break.
pub fn managed_text(body: &str) -> String {
    format!("{HEADING}{END_NOTICE}{body}{END_LINE}\n")
}

/// A text that means the same as having no file.
pub fn empty_managed_text() -> String {
    managed_text(&format!("version: {MANAGED_VERSION}\n"))
}

/// Parses the file, and checks its version and that it is whole. `last_good` is its last good
/// version, if that is known. `report` must start empty, and gets the details.
pub fn parse_managed(
    text: &str,
    last_good: Option<&str>,
    file: usize,
    report: &mut Report,
) -> Result<Node, UnusableFile> {
    let root = yaml::parse(text, file, &mut AliasBudget::default(), report)
        .ok_or(UnusableFile::Damaged)?;
    let version_span = root.span_of("version");
    match version_of(&root) {
        Some(1..=MANAGED_VERSION) => {}
        Some(_) => {
            report.add(Fault::error(version_span, "it was written by a newer Remora"));
            return Err(UnusableFile::Newer);
        }
        None => {
            report.add(Fault::error(version_span, "it has no `version`"));
            return Err(UnusableFile::Damaged);
        }
    }
    if is_cut(text, &root, last_good) {
        let message = format!("it seems cut short, and lacks the last line `{END_LINE}`");
        report.add(Fault::error(Span::new(file, text.lines().count(), 0, 0), message));
    } else if !text.contains(UNICODE_LINE_BREAKS) {
        // With those, a part of a value that release 0.1.0 wrote may look like a key.
        check_lists(&root, report);
    }
    if report.has_errors() { Err(UnusableFile::Damaged) } else { Ok(root) }
}

fn is_cut(text: &str, root: &Node, last_good: Option<&str>) -> bool {
    if text.lines().any(|line| line.trim_end() == END_LINE) {
        return false;
    }
    if text.contains(END_NOTICE) {
        return true;
    }
    // Release 0.1.0 wrote no end line, but always ended with `stopped`.
    let ends_as_released = text.ends_with('\n') && root.get("stopped").is_some_and(is_list);
    if text.starts_with(HEADING) && !ends_as_released {
        return true;
    }
    let lost = last_good.and_then(|good| good.strip_prefix(text));
    lost.is_some_and(|lost| !lost.trim().is_empty())
}

/// A list that is misspelt or garbled must not pass for an empty one.
fn check_lists(root: &Node, report: &mut Report) {
    for entry in root.entries().iter().filter(|entry| entry.key.as_str() != "version") {
        let (key, list) = (entry.key.as_str(), &entry.value);
        let holds_names = matches!(key, "stopped" | "displaced");
        let message = if !LISTS.contains(&key) {
            "it has a key that Remora does not write".into()
        } else if !is_list(list) && !list.is_null() {
            format!("`{key}` is not a list")
        } else if holds_names && list.items().iter().any(|item| item.as_str().is_none()) {
            format!("`{key}` is not a list of names")
        } else {
            continue;
        };
        report.add(Fault::error(entry.key.span, message));
    }
}

fn is_list(node: &Node) -> bool {
    matches!(node.shape, Shape::List(_))
}

pub fn is_version_1(root: &Node) -> bool {
    version_of(root) == Some(1)
}

fn version_of(root: &Node) -> Option<u32> {
    root.get_str("version")?.parse().ok()
}

/// How the list `displaced` names a server, a role or a user, such as `user ann`.
pub fn displaced_label(kind: &str, name: &str) -> String {
    format!("{kind} {name}")
}

/// The same for a key, such as `key ann/0/laptop`. Each account of a name may have a `laptop`.
pub fn displaced_key_label(user: &str, account: AccountNumber, name: &str) -> String {
    format!("key {user}/{account}/{name}")
}
