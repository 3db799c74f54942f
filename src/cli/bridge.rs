//! `remora bridge`

use std::process::ExitCode;

use super::Paths;
use crate::bridge;

#[derive(clap::Args)]
pub struct Args {
    /// The gateway's MCP endpoint, such as http://127.0.0.1:8090/mcp. The key is REMORA_KEY
    #[arg(value_parser = endpoint)]
    url: String,
}

fn endpoint(text: &str) -> Result<String, &'static str> {
    let mut url = super::daemon::web_url(text)?;
    if url.path() == "/" {
        url.set_path("/mcp");
    }
    Ok(url.into())
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    super::block_on(async {
        bridge::run(super::daemon::client(paths, &args.url)?).await;
        Ok(ExitCode::SUCCESS)
    })
}
