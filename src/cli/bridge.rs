//! `remora bridge`: MCP on stdio, passed on to a gateway's HTTP endpoint.

use std::process::ExitCode;

use super::daemon::{http_client, parse_http_url};
use super::{Paths, block_on};
use crate::bridge;

#[derive(clap::Args)]
pub struct Args {
    /// The gateway's MCP endpoint, such as http://127.0.0.1:8090/mcp. The key is REMORA_KEY
    #[arg(value_parser = parse_endpoint)]
    url: String,
}

/// A URL without a path gets the default one.
fn parse_endpoint(text: &str) -> Result<String, &'static str> {
    let mut url = parse_http_url(text)?;
    if url.path() == "/" {
        url.set_path("/mcp");
    }
    Ok(url.into())
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    block_on(async {
        bridge::run(http_client(paths, &args.url)?).await;
        Ok(ExitCode::SUCCESS)
    })
}
