//! `rmcp-peer client`, `rmcp-peer sign-in TASK`, `rmcp-peer stdio` or `rmcp-peer http`.
//!
//! For the extension Tasks: `rmcp-peer jobs-stdio`, `jobs-http` or `jobs-client URL`.

mod client;
mod jobs;
mod jobs_client;
mod server;
mod sign_in;

use anyhow::{Result, bail};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("client") => client::run().await,
        Some("sign-in") => sign_in::run().await,
        Some("stdio") => server::on_stdio(server::Notes).await,
        Some("http") => server::on_http(server::Notes).await,
        Some("jobs-stdio") => server::on_stdio(jobs::Jobs::default()).await,
        Some("jobs-http") => server::on_http(jobs::Jobs::default()).await,
        Some("jobs-client") => jobs_client::run().await,
        _ => bail!("usage: rmcp-peer client|sign-in|stdio|http|jobs-stdio|jobs-http|jobs-client"),
    }
}
