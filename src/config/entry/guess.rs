//! Guesses from a value's name and look whether it is a secret, or plainly none.

use crate::secret::is_sensitive_name;

/// Words that suggest a secret only on their own: `pat` is one, and `path` is not.
const SECRET_WORDS: &str = "pw pin pat dsn jwt bearer salt private license session conn connection";
const SWITCHES: &str = "true false yes no on off 0 1";

/// Settings that are plainly no secret: one of these words in the name, and one of these values.
const PLAIN_CHOICES: [(&str, &str); 4] = [
    (
        "log loglevel logging level debug verbosity",
        "trace debug verbose info notice warn warning error critical fatal silent quiet none",
    ),
    ("env environment mode", "production prod development dev staging test local"),
    ("transport", "stdio http sse streamable-http"),
    ("accept type", "application/json text/event-stream"),
];
/// With one of these words in the name, a number is a setting and not a PIN.
const NUMBER_WORDS: &str = "port timeout interval retries limit max min size level workers";

/// For the value of a variable or a header, which counts as a secret unless this holds.
pub fn is_plainly_no_secret(name: &str, value: &str) -> bool {
    let is_choice = |(names, values): &(&str, &str)| has_word(name, names) && is_in(value, values);
    let is_setting = PLAIN_CHOICES.iter().any(is_choice)
        || has_word(name, NUMBER_WORDS) && value.parse::<u32>().is_ok();
    value.is_empty() || is_in(value, SWITCHES) || is_setting && !is_secret_name(name)
}

pub fn is_secret_name(name: &str) -> bool {
    is_sensitive_name(name) || has_word(name, SECRET_WORDS)
}

/// For a word of a command, which counts as no secret unless this holds. `flag` may be empty.
pub fn is_secret_argument(flag: &str, value: &str) -> bool {
    if value.is_empty() || is_in(value, SWITCHES) {
        return false;
    }
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let is_numeric = value.chars().all(|c| c.is_ascii_digit() || ".:".contains(c));
    let is_secret_flag = match flag {
        "-p" | "-P" | "-k" | "-a" => !is_numeric,
        "-u" | "--user" => !is_numeric && value.contains(':'),
        // Such as `--max-tokens 4000` or `--session-timeout 30`.
        _ if is_numeric && has_word(flag, NUMBER_WORDS) => false,
        _ => is_secret_name(flag),
    };
    is_secret_flag && !is_path || holds_credential(value)
}

/// Whether `text` is a token or settings in JSON, or a URL or a connection string with a token in it.
fn holds_credential(text: &str) -> bool {
    // Settings in JSON take the place of variables, so any of them may be a secret.
    if text.starts_with(['{', '[']) && (text.contains("\":") || is_secret_name(text)) {
        return true;
    }
    // `Server=db;Password=…`, `host=db password=…`, and a JDBC URL's properties.
    let mut fields = text.split([';', ' ', ',', '&']).filter_map(|field| field.split_once('='));
    if fields.any(|(name, value)| is_secret_name(name) && !value.is_empty()) {
        return true;
    }
    if text.contains("://") {
        return url_has_credential(text);
    }
    // `user:password@tcp(db)/app` or Oracle's `user/password@//db`, but not `image:tag@sha256:…`.
    let has_login = text.rsplit_once('@').is_some_and(|(login, host)| {
        let is_package = login.starts_with('@') || login.contains(":@") || login.ends_with(':');
        let has_password = login.contains(':') || login.contains('/') && host.contains(['/', ':']);
        has_password && !is_package && !host.starts_with("sha256:")
    });
    has_login || looks_random(text)
}

/// It is taken apart by hand, because a URL parser refuses many that a database driver accepts.
pub fn url_has_credential(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (address, query) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
    let has_login =
        address.rsplit_once('@').is_some_and(|(login, _)| match login.split_once(':') {
            Some((_, password)) => !password.is_empty(),
            // A user name alone is usually a token. After a slash, the `@` is part of the path.
            None => !login.is_empty() && login != "git" && !login.contains('/'),
        });
    let has_secret_field = query.split(['&', '#']).any(|field| {
        let (name, value) = field.split_once('=').unwrap_or(("", field));
        !is_plainly_no_secret(name, value)
    });
    has_login || has_secret_field || address.split('/').any(looks_random)
}

/// Whether `text` has a word that mixes letters and digits as a token or a password does. An
/// image's digest does not count.
pub fn looks_random(text: &str) -> bool {
    let is_mixed = |word: &str| {
        let pairs = word.as_bytes().windows(2);
        let switches = pairs.filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit());
        let has_both_cases = word.contains(char::is_uppercase) && word.contains(char::is_lowercase);
        match switches.count() {
            0 => false,
            1 | 2 => has_both_cases && word.len() >= 10,
            _ => has_both_cases && word.len() >= 8 || word.len() >= 20,
        }
    };
    !text.contains("sha256:")
        && text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).any(is_mixed)
}

fn has_word(name: &str, list: &str) -> bool {
    name.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| is_in(word, list))
}

fn is_in(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}
