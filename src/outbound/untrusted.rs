//! Fetching a small document from an `https://` URL that a stranger has chosen.
//!
//! It sends no credential, follows no redirect, and keeps no connection.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::{ACCEPT, HOST, USER_AGENT};
use http::{Request, Response};
use http_body_util::Empty;
use tower_service::Service;
use url::{Position, Url};

use super::body::DecodedBody;
use super::connector::{Connector, Network};
use super::failure::connect_failed;
use super::pools::Pools;
use super::resolver::Resolver;
use super::tls::client_config;
use super::uri::to_uri;
use super::version::HttpVersion;
use crate::config::Tls;
use crate::protocol::CallError;

#[derive(Clone, Copy)]
pub enum Reach {
    PublicOnly,
    /// For a host that the files name.
    AnyAddress,
}

pub struct UntrustedFetcher {
    network: Network,
    /// One for each [`Reach`]. They are kept, because reading the system's roots is slow.
    connectors: [OnceLock<Result<Connector, CallError>>; 2],
}

impl UntrustedFetcher {
    pub fn new(pools: &Pools) -> Self {
        Self { network: pools.network.clone(), connectors: Default::default() }
    }

    /// The caller sets the time limit.
    pub async fn get_json(&self, url: &Url, reach: Reach, limit: usize) -> Result<Response<Bytes>> {
        let uri = to_uri(url).context("the URL is not valid")?;
        let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, url.authority())
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("remora/", env!("CARGO_PKG_VERSION")))
            .body(Empty::<Bytes>::new())?;
        let connected = self.connector(reach)?.call(uri).await;
        let stream = connected.map_err(|error| connect_failed(url.authority(), &*error))?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        let exchange = async {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = DecodedBody::new(&head.headers, body, limit).read_all().await?;
            Ok(Response::from_parts(head, body))
        };
        // A connection that fails also fails the exchange.
        let drive = async {
            connection.await.ok();
            std::future::pending().await
        };
        tokio::select! {
            result = exchange => result,
            never = drive => never,
        }
    }

    fn connector(&self, reach: Reach) -> Result<Connector, CallError> {
        let new = || {
            // With threads of its own, so that strangers' names cannot hold up those of servers.
            let resolver = match reach {
                Reach::PublicOnly => Resolver::public_only(),
                Reach::AnyAddress => Resolver::new(),
            };
            let network = Network { resolver, ..self.network.clone() };
            let tls = client_config(Some(&Tls::default()), HttpVersion::Http1)?;
            Ok(Connector::new(tls, network, HttpVersion::Http1))
        };
        self.connectors[reach as usize].get_or_init(new).clone()
    }
}
