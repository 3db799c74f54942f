//! Keys that a server may take for one another.
//!
//! Go's JSON decoder, for one, reads `Name` as `name`. A caller could then pass a condition on
//! `args.name` and send the forbidden value as `Name`. Protobuf's takes `bookId` for `book_id`, and
//! many query parsers take `id[]` for `id`.

/// A key in no letter case. Upper case first, so that `ſ` becomes `s` too.
pub fn fold_case(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

/// Whether a server may read the key `given` as `key`, or as a part of it.
pub fn may_be_read_as(given: &str, key: &str) -> bool {
    let key = fold_words(key);
    folded_forms(given).any(|form| form == key)
}

/// The key folded, and folded without a subscript such as `[0]`.
pub fn folded_forms(key: &str) -> impl Iterator<Item = String> {
    let stem = key.split_once('[').map(|(stem, _)| stem);
    [key].into_iter().chain(stem).map(fold_words)
}

/// A key in no letter case, and with nothing between its words. `_id` stays apart from `id`.
pub fn fold_words(key: &str) -> String {
    const SEPARATORS: [char; 4] = ['_', '-', '.', ' '];
    let key = key.trim();
    let words = key.trim_start_matches(SEPARATORS);
    let lead = if words.len() < key.len() { "_" } else { "" };
    fold_case(&format!("{lead}{}", words.replace(SEPARATORS, "")))
}
