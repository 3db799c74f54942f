//! Where Valkey is, and connecting to it.

use std::sync::Arc;

use anyhow::Context;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

pub struct Endpoint {
    host: String,
    port: u16,
    /// The database, the user and the password.
    login: RedisConnectionInfo,
    pub wants_tls: bool,
    /// Must be set if it `wants_tls`.
    pub tls: Option<Arc<ClientConfig>>,
}

/// It closes when it is dropped, even if Valkey owes it an answer.
pub struct Connection {
    pub commands: MultiplexedConnection,
    _driver: AbortOnDropHandle<()>,
}

/// `None` unless it has the form `redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`.
pub fn parse_url(url: &str) -> Option<Endpoint> {
    let (scheme, rest) = url.split_once("://")?;
    if !matches!(scheme, "redis" | "rediss") || rest.contains(['?', '#']) {
        return None;
    }
    // The crate is built without TLS, since Remora brings its own.
    let info = format!("redis://{rest}").into_connection_info().ok()?;
    let ConnectionAddr::Tcp(host, port) = info.addr().clone() else { return None };
    let login = info.redis_settings().clone();
    Some(Endpoint { host, port, login, wants_tls: scheme == "rediss", tls: None })
}

impl Endpoint {
    /// It holds no password.
    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Connection> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        if !self.wants_tls {
            return self.log_in(stream).await;
        }
        let connector = TlsConnector::from(self.tls.clone().context("TLS is not set up")?);
        let name = ServerName::try_from(self.host.clone())?;
        self.log_in(connector.connect(name, stream).await?).await
    }

    async fn log_in(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> anyhow::Result<Connection> {
        // The link has its own timeout.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (commands, driver) =
            MultiplexedConnection::new_with_config(&self.login, stream, config).await?;
        Ok(Connection { commands, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }
}
