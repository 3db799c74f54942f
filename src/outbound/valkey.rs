//! Opening the shared state, with the same TLS as any other connection.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use super::tls::client_config;
use super::version::HttpVersion;
use crate::config::{Settings, SharedStateSettings};
use crate::state::{Endpoint, State, parse_valkey_url};
use crate::store::StateFolder;

/// `None` without `shared_state`. It has yet to connect.
pub fn shared_state(settings: &Settings, folder: &StateFolder) -> Result<Option<State>> {
    let Some(shared) = &settings.shared_state else { return Ok(None) };
    let open = || {
        let shared = shared.as_ref().map_err(|reason| anyhow!("{reason}"))?;
        State::shared(folder, valkey_endpoint(shared)?, &shared.prefix)
    };
    open().map(Some).context("`shared_state` cannot be used")
}

pub fn valkey_endpoint(settings: &SharedStateSettings) -> Result<Endpoint> {
    let mut endpoint = parse_valkey_url(settings.url.expose()).context("its URL is not valid")?;
    if endpoint.wants_tls {
        let mut config = client_config(Some(&settings.tls), HttpVersion::Http1)?;
        config.alpn_protocols.clear();
        endpoint.tls = Some(Arc::new(config));
    }
    Ok(endpoint)
}
