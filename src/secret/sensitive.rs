//! Guesses from a name whether its value is a secret.

const SENSITIVE_WORDS: [&str; 9] =
    ["token", "secret", "key", "pass", "pwd", "auth", "credential", "cookie", "sig"];

/// Whether a header, variable, field or flag with this name is likely to hold a secret.
pub fn is_sensitive_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SENSITIVE_WORDS.iter().any(|word| name.contains(word))
}

/// Whether free text seems to have a secret in it: a long word with a digit, or a value after a
/// name such as `token=`.
pub fn may_hold_secret(text: &str) -> bool {
    let is_separator = |c: char| !c.is_ascii_alphanumeric();
    let is_token = |word: &str| word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit());
    let gives_secret = |(index, _)| {
        let name = text[..index].trim_end_matches(is_separator).rsplit(is_separator).next();
        let value = text[index + 1..].trim_start_matches([' ', '"', '\'', '\\']);
        name.is_some_and(is_sensitive_name) && value.starts_with(char::is_alphanumeric)
    };
    text.split(is_separator).any(is_token) || text.match_indices(['=', ':']).any(gives_secret)
}

/// The values of flags such as `--token` in a command line, each with the index of the word that
/// holds it.
pub fn secret_arguments(words: &[String]) -> impl Iterator<Item = (usize, &str)> {
    (0..words.len()).filter_map(|index| sensitive_flag_value(words, index))
}

/// If `words[index]` is a sensitive flag, its value: from `--flag=value` or from `--flag value`.
fn sensitive_flag_value(words: &[String], index: usize) -> Option<(usize, &str)> {
    let word = &words[index];
    if !word.starts_with('-') {
        return None;
    }
    if let Some((flag, value)) = word.split_once('=') {
        return if is_sensitive_name(flag) { Some((index, value)) } else { None };
    }
    let next = words.get(index + 1)?;
    if is_sensitive_name(word) && !next.starts_with('-') { Some((index + 1, next)) } else { None }
}
