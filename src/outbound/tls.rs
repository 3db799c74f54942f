//! Turns the `tls:` settings into a rustls configuration.

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use rustls_platform_verifier::Verifier as PlatformVerifier;

use super::version::HttpVersion;
use crate::config::Tls;
use crate::protocol::CallError;

/// `tls` is `None` for plain HTTP, whose connector gets a configuration that trusts nobody.
pub fn client_config(tls: Option<&Tls>, version: HttpVersion) -> Result<ClientConfig, CallError> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| unusable("TLS", error))?;
    let Some(tls) = tls else {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    };
    let verifier = Arc::new(Verifier::new(tls, provider)?);
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    let mut config = match &tls.cert_and_key {
        None => builder.with_no_client_auth(),
        Some((cert, key)) => {
            // The parser's own error could quote the key.
            let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes())
                .map_err(|_| unusable("tls.key_file", "it holds no unencrypted PEM key"))?;
            builder
                .with_client_auth_cert(parse_certificates(cert, "tls.cert_file")?, key)
                .map_err(|error| unusable("tls.cert_file with tls.key_file", error))?
        }
    };
    config.alpn_protocols = vec![match version {
        HttpVersion::Http1 => b"http/1.1".to_vec(),
        HttpVersion::Http2 => b"h2".to_vec(),
    }];
    Ok(config)
}

fn parse_certificates(pem: &str, setting: &str) -> Result<Vec<CertificateDer<'static>>, CallError> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(unusable(setting, "it holds no PEM certificate")),
    }
}

fn unusable(setting: &str, cause: impl Display) -> CallError {
    CallError::gateway(format!("{setting} cannot be used: {cause}"))
}

/// Checks a server's certificate against the system's roots and `tls.ca_file`.
#[derive(Debug)]
struct Verifier {
    /// Any certificate is accepted.
    insecure: bool,
    /// The certificates in `tls.ca_file`.
    extra_roots: Vec<CertificateDer<'static>>,
    /// Made at the first handshake, because reading the system's roots is slow.
    platform: OnceLock<Result<PlatformVerifier, Error>>,
    provider: Arc<CryptoProvider>,
}

impl Verifier {
    fn new(tls: &Tls, provider: Arc<CryptoProvider>) -> Result<Self, CallError> {
        let extra_roots = match &tls.ca {
            Some(pem) => parse_certificates(pem, "tls.ca_file")?,
            None => Vec::new(),
        };
        Ok(Self { insecure: tls.insecure, extra_roots, platform: OnceLock::new(), provider })
    }

    fn platform(&self) -> Result<&PlatformVerifier, Error> {
        let loaded = self.platform.get_or_init(|| {
            PlatformVerifier::new_with_extra_roots(self.extra_roots.clone(), self.provider.clone())
        });
        loaded.as_ref().map_err(Error::clone)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        match self.platform()?.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as a CA. webpki refuses a CA as a
            // leaf even if it is trusted. It has checked the dates first, so only the name is left.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.extra_roots.contains(leaf) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, cert, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, cert, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
