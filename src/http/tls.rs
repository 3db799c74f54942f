//! The server's side of a TLS handshake, with the certificate of the current table.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::{Acceptor, ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::metered::TLS_SEND_BUFFER_SIZE;
use super::slot::Slot;
use crate::capacity::{Capacity, Holder, Share};
use crate::table::TableHandle;

/// The first byte that a TLS client sends (RFC 8446, section 5.1). No HTTP method starts with it.
pub const HANDSHAKE_RECORD: u8 = 22;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HTTP2: &[u8] = b"h2";
/// In the order of preference. A client that offers only others is refused.
const PROTOCOLS: [&[u8]; 3] = [HTTP2, b"http/1.1", b"http/1.0"];

pub struct TlsAcceptor {
    config: Arc<ServerConfig>,
    /// Whose turns the handshakes take.
    strangers: Share,
}

impl TlsAcceptor {
    pub fn new(tables: Arc<TableHandle>, capacity: &Capacity) -> Result<Self, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(CurrentCertificate(tables)));
        config.alpn_protocols = PROTOCOLS.map(Vec::from).into();
        Ok(Self { config: Arc::new(config), strangers: capacity.memory.share(Holder::Strangers) })
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        slot: &Slot,
    ) -> anyhow::Result<TlsStream<S>> {
        let handshake = async {
            let hello = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
            slot.begin_handshake();
            // The answer is signed, so a flood of hellos would leave little CPU for calls.
            self.strangers.take_turn().await;
            let accepting = hello.into_stream_with(self.config.clone(), |connection| {
                connection.set_buffer_limit(Some(TLS_SEND_BUFFER_SIZE));
            });
            accepting.await
        };
        timeout(HANDSHAKE_TIMEOUT, handshake)
            .await
            .context("the TLS handshake timed out")?
            .context("the TLS handshake failed")
    }
}

pub fn speaks_http2<S>(stream: &TlsStream<S>) -> bool {
    stream.get_ref().1.alpn_protocol() == Some(HTTP2)
}

struct CurrentCertificate(Arc<TableHandle>);

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load().desired.settings.certificate()
    }
}

impl fmt::Debug for CurrentCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CurrentCertificate")
    }
}
