//! Whether a path lies in a folder, judged from its text alone.
//!
//! The functions return `None` where the text does not settle it, so that an allow does not match
//! and a deny does.

use percent_encoding::percent_decode_str;

use super::lookalike::fold_case;

/// What some servers do to a path before they use it.
const REREADINGS: [fn(&str) -> String; 3] = [
    |text| text.trim().into(),
    |text| percent_decode_str(text).decode_utf8_lossy().into(),
    |text| text.replace('\\', "/"),
];

/// Whether `path` is `folder` or lies below it.
pub fn within(path: &str, folder: &str) -> Option<bool> {
    has_resolved_prefix(path, folder, resolve_folder)
}

/// Whether `path` starts with `prefix`, if resolving the path makes no difference to that.
pub fn starts_with_folder(path: &str, prefix: &str) -> Option<bool> {
    // Unlike `within`, `startsWith` also gets text that is no path, such as a command line.
    let may_lead_there = |text: &str| text.starts_with('/') || climbs(text);
    if !readings(path, "").iter().any(|(text, _)| may_lead_there(text)) {
        return Some(false);
    }
    let resolved = has_resolved_prefix(path, prefix, |prefix| Some(prefix.into()))?;
    (resolved == path.starts_with(prefix)).then_some(resolved)
}

/// Whether `within` can give an answer for this folder.
pub fn is_usable_folder(folder: &str) -> bool {
    resolve_folder(folder).is_some()
}

/// Whether `name`, put after a folder, names something directly in that folder.
pub fn is_one_segment(name: &str) -> bool {
    readings(name, "")
        .iter()
        .all(|(name, _)| !matches!(&**name, "" | "." | "..") && !name.contains(['/', '\0']))
}

/// The answer that all readings agree on, in exact letter case and in any.
fn has_resolved_prefix(
    path: &str,
    folder: &str,
    to_prefix: fn(&str) -> Option<String>,
) -> Option<bool> {
    let mut answers = Vec::new();
    for (path, folder) in readings(path, folder) {
        let (path, prefix) = (resolve(&path)?, to_prefix(&folder)?);
        // Only the server knows where a relative path starts.
        if path.starts_with('/') != prefix.starts_with('/') {
            return None;
        }
        answers.push(path.starts_with(&prefix));
        answers.push(fold_case(&path).starts_with(&fold_case(&prefix)));
    }
    answers.dedup();
    if answers.len() == 1 { answers.pop() } else { None }
}

/// The path and the folder as they are, and after each combination of [`REREADINGS`].
fn readings(path: &str, folder: &str) -> Vec<(String, String)> {
    let mut readings = vec![(path.to_owned(), folder.to_owned())];
    for reread in REREADINGS {
        for index in 0..readings.len() {
            let (path, folder) = &readings[index];
            let reading = (reread(path), reread(folder));
            if !readings.contains(&reading) {
                readings.push(reading);
            }
        }
    }
    readings
}

/// A `..` is refused: in a folder that is put together from values, it would widen the rule.
fn resolve_folder(folder: &str) -> Option<String> {
    if climbs(folder) { None } else { resolve(folder) }
}

fn climbs(path: &str) -> bool {
    path.split('/').any(|segment| segment == "..")
}

/// The path without `.`, `..` and empty segments, and with a slash after every segment.
fn resolve(path: &str) -> Option<String> {
    if path.is_empty() || path.contains('\0') {
        return None;
    }
    let is_absolute = path.starts_with('/');
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => {
                if segments.pop().is_none() && !is_absolute {
                    return None;
                }
            }
            _ if !is_absolute && segments.is_empty() && starts_elsewhere(segment) => return None,
            _ => segments.push(segment),
        }
    }
    let mut resolved = String::from(if is_absolute { "/" } else { "" });
    for segment in segments {
        resolved.push_str(segment);
        resolved.push('/');
    }
    Some(resolved)
}

/// Whether a first segment is a home folder, a variable, a drive or a URL's scheme.
fn starts_elsewhere(segment: &str) -> bool {
    segment.starts_with(['~', '$']) || segment.contains(':')
}
