//! A sign-in that waits for the browser, either in the daemon or in this process.

use std::sync::Arc;

use anyhow::{Context, Result};
use percent_encoding::utf8_percent_encode;
use serde_json::{from_value, json};

use super::callback_server::{CallbackServer, CallbackState, bind_for_redirect};
use crate::cli::Paths;
use crate::cli::daemon::DaemonClient;
use crate::config::Loader;
use crate::identity::Identity;
use crate::outbound::Outbound;
use crate::outbound::oauth::{LoginProgress, Logins, StartedLogin};
use crate::table::compile_offline;
use crate::util::COMPONENT;

pub enum PendingLogin<'a> {
    /// The daemon receives the redirect, and this process asks it how things stand.
    InDaemon { daemon: DaemonClient<'a>, api_path: String },
    /// No daemon runs, so this process receives the redirect.
    InProcess { logins: Logins, id: String, callback_server: CallbackServer },
}

impl<'a> PendingLogin<'a> {
    pub async fn start_in_daemon(
        daemon: DaemonClient<'a>,
        server: &str,
        user: Option<&str>,
    ) -> Result<(Self, StartedLogin)> {
        let path = format!("/api/servers/{}/login", utf8_percent_encode(server, COMPONENT));
        let started: StartedLogin = from_value(daemon.post(&path, &json!({"user": user})).await?)?;
        let api_path = format!("{path}/{}", started.id);
        Ok((Self::InDaemon { daemon, api_path }, started))
    }

    pub async fn start_in_process(
        paths: &Paths,
        server: &str,
        user: Option<&str>,
    ) -> Result<(Self, StartedLogin)> {
        let state = paths.state()?;
        let mut desired = Loader::new(&paths.config, &state).load().result?;
        let outbound = Outbound::for_sign_ins(&desired.settings, &state)?;
        let account = outbound.find_account(&desired, server, user)?;
        if let Some(user) = user {
            desired.accounts.save_account_of(user, &state)?;
        }
        let (listener, redirect_uri) = bind_for_redirect(&mut desired.settings).await?;
        let logins = Logins::default();
        let started = logins.start(account, redirect_uri, None).await?;
        let callback_state = CallbackState {
            logins: logins.clone(),
            identity: Identity::new(listener.local_addr()?.ip().is_loopback(), &outbound),
        };
        let table = compile_offline(&Arc::new(desired), &[], &[]);
        let callback_server = CallbackServer::spawn(listener, callback_state, table);
        Ok((Self::InProcess { logins, id: started.id.clone(), callback_server }, started))
    }

    pub async fn progress(&self) -> Result<LoginProgress> {
        match self {
            Self::InDaemon { daemon, api_path } => Ok(from_value(daemon.get(api_path).await?)?),
            Self::InProcess { logins, id, .. } => {
                logins.progress(id).context("nobody signed in in time")
            }
        }
    }

    /// Completes the sign-in with the address that the browser was redirected to.
    pub async fn paste(&self, redirect: &str) -> Result<()> {
        match self {
            Self::InDaemon { daemon, api_path } => {
                daemon.post(api_path, &json!({"redirect": redirect})).await?;
                Ok(())
            }
            Self::InProcess { logins, id, .. } => logins.paste(id, redirect).await,
        }
    }

    /// Call this before the process exits, so that the browser still gets its page.
    pub async fn close(self) {
        if let Self::InProcess { callback_server, .. } = self {
            callback_server.finish_responses().await;
        }
    }
}
