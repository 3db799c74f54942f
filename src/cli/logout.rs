//! `remora logout`: forgets the tokens of an OAuth sign-in to a server.

use std::process::ExitCode;

use percent_encoding::utf8_percent_encode;
use serde_json::json;

use super::daemon::{DaemonAddress, DaemonClient};
use super::terminal::print;
use super::{Paths, block_on};
use crate::outbound::Outbound;
use crate::util::COMPONENT;

#[derive(clap::Args)]
pub struct Args {
    /// A server with `auth: {type: oauth}`, or such a group of declared tools
    server: String,
    /// Whose sign-in it is, for a server with `per_user: true`
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    daemon: DaemonAddress,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let server = &args.server;
    if block_on(log_out(&args, paths))? {
        print(&format!("Signed out of {server}.\n"))?;
    } else {
        print(&format!("There was no sign-in to {server}.\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns whether there was a sign-in.
async fn log_out(args: &Args, paths: &Paths) -> anyhow::Result<bool> {
    let Args { server, user, daemon } = args;
    if daemon.url.is_some() || paths.state()?.connect().await.is_ok() {
        let path = format!("/api/servers/{}/logout", utf8_percent_encode(server, COMPONENT));
        let answer = DaemonClient::new(daemon, paths).post(&path, &json!({"user": user})).await?;
        return Ok(answer["was_signed_in"] == true);
    }
    let desired = paths.loader()?.load().result?;
    let (state, user) = (paths.state()?, user.as_deref());
    // With `shared_state` too, since a sign-in that is still in the folder would be carried over.
    let mut was_signed_in = Outbound::new(&state).sign_out(&desired, server, user).await?;
    if desired.settings.shared_state.is_some() {
        let fleet = Outbound::for_sign_ins(&desired.settings, &state)?;
        was_signed_in |= fleet.sign_out(&desired, server, user).await?;
    }
    Ok(was_signed_in)
}
