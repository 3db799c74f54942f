//! Finding the secrets among the words of a command.

use super::guess::{is_plainly_no_secret, is_secret_argument, is_secret_name, looks_random};
use super::template::literal_text;

/// The flags with which `docker run`, `curl`, `mcp-remote` and the like take a variable or a header.
const PAIR_FLAGS: [&str; 6] = ["-e", "--env", "--build-arg", "-H", "--header", "--headers"];

const ENGINES: [&str; 4] = ["docker", "docker.exe", "podman", "nerdctl"];
/// To these, `-p` is a package or a version of Python.
const LAUNCHERS: [&str; 3] = ["npx", "bunx", "uvx"];

/// The end of a word, which is or holds a secret.
pub struct SecretInWord<'a> {
    /// What the command calls it.
    pub name: &'a str,
    pub value: &'a str,
}

pub fn secret_in_word(words: &[String], index: usize) -> Option<SecretInWord<'_>> {
    let word = words[index].as_str();
    let earlier = |distance| index.checked_sub(distance).map_or("", |index| words[index].as_str());

    // One token in 64 starts with a dash, if it is in Base64 for URLs.
    let is_token = is_secret_name(earlier(1)) && !word.starts_with("--") && looks_random(word);
    let (flag, value) = if word.starts_with('-') && !is_token {
        split_flag(word)?
    } else if earlier(1).starts_with('-') && !earlier(1).contains('=') {
        (earlier(1), word)
    } else {
        ("", word)
    };

    // A shell's script is no variable, even if it starts with one. It is kept or hidden whole.
    if flag == "-c" && value.contains(' ') {
        let has_secret =
            is_secret_argument(flag, &literal_text(value)) || is_line_with_secret(value);
        return has_secret.then_some(SecretInWord { name: "script", value });
    }
    if let Some((name, value)) = split_pair(flag, value) {
        return secret_in_pair(name, value);
    }
    // `mcp-proxy` takes a name and a value as two words. In `docker run -e NAME IMAGE` they are not.
    if PAIR_FLAGS.contains(&earlier(2))
        && is_name(earlier(1))
        && !word.starts_with('-')
        && !words[..index].iter().any(|word| ENGINES.iter().any(|engine| word.ends_with(engine)))
    {
        return secret_in_pair(earlier(1), word);
    }

    let flag = if flag == "-p" && is_for_launcher(&words[..index]) { "" } else { flag };
    if is_secret_argument(flag, &literal_text(value)) || is_line_with_secret(value) {
        let unnamed = if value.contains("://") { "url" } else { "token" };
        let name = if flag.starts_with("--") { flag } else { unnamed };
        return Some(SecretInWord { name, value });
    }
    None
}

/// Whether the word after `earlier` is still a launcher's own, and not one of the program it starts.
fn is_for_launcher(earlier: &[String]) -> bool {
    let program = earlier.iter().rfind(|word| !word.starts_with('-'));
    program.is_some_and(|program| LAUNCHERS.iter().any(|launcher| program.ends_with(launcher)))
}

/// `--flag=value`, or a value that is attached to a short flag, as in `-pS3cret` and `-eNAME=x`.
fn split_flag(word: &str) -> Option<(&str, &str)> {
    let attached = word.split_at_checked(2).filter(|(flag, value)| {
        // `-port` and `-endpoint=x` are long flags of a Go program.
        let name = value.split('=').next().unwrap_or_default();
        let is_long_flag = name.chars().all(|c| c.is_ascii_lowercase() || c == '-');
        matches!(*flag, "-p" | "-u" | "-e" | "-H") && !is_long_flag
    });
    // One word may also hold a flag, a space and the value.
    attached.or_else(|| word.split_once(['=', ' ']))
}

/// The name and value of a variable or a header: after a flag that takes one, or as `env` takes it.
fn split_pair<'a>(flag: &str, text: &'a str) -> Option<(&'a str, &'a str)> {
    let (name, value) = text.split_once(['=', ':']).filter(|(name, _)| is_name(name))?;
    let is_variable = text[name.len()..].starts_with('=') && !name.contains(char::is_lowercase);
    let is_header = text[name.len()..].starts_with(": ");
    // After `--password`, all of `ABC=` is the secret.
    let is_pair =
        PAIR_FLAGS.contains(&flag) || (is_variable || is_header) && !is_secret_argument(flag, name);
    is_pair.then(|| (name, value.trim_start()))
}

fn secret_in_pair<'a>(name: &'a str, value: &'a str) -> Option<SecretInWord<'a>> {
    if is_plainly_no_secret(name, value) { None } else { Some(SecretInWord { name, value }) }
}

/// Whether `text` is a command line of its own, as after `sh -c`, with a secret in it.
fn is_line_with_secret(text: &str) -> bool {
    let words: Vec<String> =
        text.split_whitespace().map(|word| word.trim_matches(['"', '\'']).into()).collect();
    words.len() > 1
        && (0..words.len()).any(|index| {
            // Quotes are gone, so a header's value is a word of its own.
            let is_header = index > 0 && matches!(words[index - 1].as_str(), "-H" | "--header");
            is_header || secret_in_word(&words, index).is_some()
        })
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
