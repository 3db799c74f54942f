//! Help for keys and words that come from other formats, such as a client's file or Compose.

/// What was written, a key or word of Remora's that must be valid in that place, and the advice.
const ADVICE: &[(&str, &str, &str)] = &[
    ("mcpServers", "servers", "`remora import FILE` turns a client's list into `servers`"),
    ("host", "listen", "write `listen: ADDRESS:PORT`"),
    ("port", "listen", "write `listen: ADDRESS:PORT`"),
    ("args", "command", "arguments follow the program in `command`, as in `[uvx, NAME]`"),
    ("cwd", "working_dir", "write `working_dir`"),
    ("disabled", "enabled", "write `enabled: false`"),
    ("environment", "env", "write `env`, as a mapping"),
    ("inputSchema", "input", "write `input`, with the arguments by name"),
    ("parameters", "input", "write `input`, with the arguments by name"),
    ("method", "http_method", "write `http_method`"),
    ("password", "password_hash", "write `password_hash`, from `remora password hash`"),
    ("password", "token", "the password is its `token`"),
    ("docker", "remote", "a container is `stdio` or `http`, with an `image`"),
    ("sse", "remote", "write `remote`, which also speaks legacy SSE"),
    ("streamable-http", "http", "write `http`"),
];

/// What to write instead of `given`, in a place where only `valid` are accepted.
pub fn advice<'a>(
    given: &str,
    valid: impl Iterator<Item = &'a str> + Clone,
) -> Option<&'static str> {
    let (.., advice) = ADVICE
        .iter()
        .find(|&&(foreign, own, _)| foreign == given && valid.clone().any(|word| word == own))?;
    Some(advice)
}
