//! `rmcp-peer client`, `rmcp-peer sign-in TASK`, `rmcp-peer stdio` or `rmcp-peer http`.

mod client;
mod server;
mod sign_in;

use anyhow::{Result, bail};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("client") => client::run().await,
        Some("sign-in") => sign_in::run().await,
        Some("stdio") => server::on_stdio().await,
        Some("http") => server::on_http().await,
        _ => bail!("usage: rmcp-peer client|sign-in|stdio|http"),
    }
}
