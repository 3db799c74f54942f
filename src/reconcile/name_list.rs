//! A list of names that is short enough for a line of the log.

const MAX_NAMES_SHOWN: usize = 5;

/// The first few names and a count of the rest, such as `a, b, c, d, e and 3 more`.
pub fn name_list(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<&str> = names.iter().take(MAX_NAMES_SHOWN).map(AsRef::as_ref).collect();
    let mut list = shown.join(", ");
    if names.len() > shown.len() {
        list += &format!(" and {} more", names.len() - shown.len());
    }
    list
}
