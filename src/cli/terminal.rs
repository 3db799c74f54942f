//! Writing a command's output, and reading a secret from its input.

use std::io::{self, BufRead, ErrorKind, IsTerminal, Read, Write};
use std::process::Command;

use anyhow::{Context, ensure};

use crate::secret::Secret;
use crate::util::{escape_json, escape_lines};

const MAX_SECRET_BYTES: u64 = 1 << 20;

/// Like `eprintln!`, with the characters that would steer a terminal spelled out.
macro_rules! note {
    ($($format:tt)+) => {
        $crate::cli::terminal::print_note(&format!($($format)+))
    };
}
pub(super) use note;

pub fn print_note(text: &str) {
    // There is nowhere left to report that stderr is gone.
    writeln!(io::stderr(), "{}", escape_lines(text)).ok();
}

/// Writes text to stdout, with the characters that would steer a terminal spelled out.
pub fn print(text: &str) -> io::Result<()> {
    print_escaped(&escape_lines(text))
}

/// Writes JSON and a line break to stdout. It is escaped in JSON's own way, so its value is exact.
pub fn print_json(json: &str) -> io::Result<()> {
    print_escaped(&(escape_json(json) + "\n"))
}

/// Writes text that may have colours, and in which all that others wrote has been escaped.
///
/// A closed pipe, as in `remora tools | head`, is no error; `print!` would panic.
pub fn print_escaped(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Whether stdout is a terminal, and `NO_COLOR` is unset or empty.
pub fn use_color() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Reads all of a pipe, or one line from a terminal without echo, and drops trailing line breaks.
///
/// `noun` is what the prompt and the errors call it, such as "password".
pub fn read_secret(noun: &str) -> anyhow::Result<Secret> {
    let stdin = io::stdin();
    let mut input = stdin.lock().take(MAX_SECRET_BYTES + 1);
    let mut text = String::new();
    let outcome = if stdin.is_terminal() {
        let stty = |mode| Command::new("stty").arg(mode).status();
        stty("-echo").with_context(|| format!("cannot hide what you type; pipe the {noun} in"))?;
        write!(io::stderr(), "Type the {noun}: ").ok();
        // Echo is turned on again even if the read fails.
        let outcome = input.read_line(&mut text);
        stty("echo")?;
        print_note("");
        outcome
    } else {
        input.read_to_string(&mut text)
    };
    let size = outcome.with_context(|| format!("cannot read the {noun} from stdin"))?;
    ensure!(size as u64 <= MAX_SECRET_BYTES, "the {noun} is larger than 1 MiB");
    let text = text.trim_end_matches(['\r', '\n']);
    ensure!(!text.is_empty(), "the {noun} is empty; give it on stdin");
    Ok(Secret::new(text))
}
