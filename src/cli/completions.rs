//! `remora completions`: a shell's completion script.

use std::process::ExitCode;

use super::terminal::print;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to complete in
    shell: clap_complete::Shell,
}

/// `remora` describes the whole command line.
pub fn run(args: Args, mut remora: clap::Command) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut remora, "remora", &mut script);
    print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
