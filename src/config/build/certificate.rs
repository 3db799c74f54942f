//! Reading the listener's certificate and key.
//!
//! In a load for serving, a pair that cannot be used is only a warning. A renewal that is half done
//! must not hold up a revocation, and commands may well run as a user who cannot read the key.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};

use super::scope::Scope;
use crate::config::context::{Load, MissingValue};
use crate::config::desired::ListenerTls;
use crate::config::diagnostics::{Fault, Severity, Span, Warning};
use crate::config::format::{ListenerTlsEntry, Template};

/// Why a pair cannot be used. The reason quotes nothing from the files.
struct Unusable {
    span: Span,
    reason: String,
    /// A file is absent, as it may rightly be on another machine.
    is_missing: bool,
}

impl Unusable {
    fn file(path: &Template, what_is_wrong: &str) -> Self {
        Self { span: path.span, reason: format!("`{path}` {what_is_wrong}"), is_missing: false }
    }
}

pub fn build(load: &mut Load, entry: &ListenerTlsEntry) -> ListenerTls {
    let Unusable { span, reason, is_missing } = match read_pair(load, entry) {
        Ok(pair) => return ListenerTls { certificate: Ok(Arc::new(pair)) },
        Err(unusable) => unusable,
    };
    let last_good = load.good_certificate.clone();
    let (severity, outcome) = match (load.is_offline(), is_missing, &last_good) {
        (true, true, _) => (Severity::Note, "HTTPS could not be served on this machine"),
        (true, false, _) => (Severity::Error, "HTTPS cannot be served"),
        (false, _, Some(_)) => {
            (Severity::Warning(Warning::Certificate), "the last good certificate is still served")
        }
        (false, _, None) => (Severity::Warning(Warning::Certificate), "HTTPS cannot be served"),
    };
    load.add(Fault::new(severity, span, format!("{outcome}: {reason}")));
    ListenerTls { certificate: last_good.ok_or(reason) }
}

fn read_pair(load: &mut Load, entry: &ListenerTlsEntry) -> Result<CertifiedKey, Unusable> {
    let ListenerTlsEntry { cert_file, key_file, .. } = entry;
    // Both are read whatever the first holds, so that both are watched.
    let (cert_pem, key_pem) = (read(load, cert_file), read(load, key_file));
    let chain = parse_chain(&cert_pem?).map_err(|wrong| Unusable::file(cert_file, wrong))?;
    let key = parse_key(&key_pem?).map_err(|wrong| Unusable::file(key_file, wrong))?;

    let pair = CertifiedKey::new(chain, key);
    let fits = |other: &CertificateDer<'static>| {
        CertifiedKey::new(vec![other.clone()], pair.key.clone()).keys_match().is_ok()
    };
    match pair.keys_match() {
        Ok(()) => Ok(pair),
        Err(_) if pair.cert.iter().any(fits) => Err(Unusable::file(
            cert_file,
            "is in the wrong order; put the key's own certificate first, and then its issuers",
        )),
        Err(rustls::Error::InconsistentKeys(_)) => Err(Unusable::file(
            key_file,
            &format!("is not the key of the certificate in `{cert_file}`"),
        )),
        Err(_) => Err(Unusable::file(
            cert_file,
            "holds a certificate that is damaged or not X.509 version 3; \
             issue one with a `subjectAltName`",
        )),
    }
}

fn read(load: &mut Load, path: &Template) -> Result<String, Unusable> {
    let mut scope = Scope::new(load);
    let text = scope.read_file(path);
    let is_missing = !scope.has_wrong_file;
    if let Some(MissingValue { span, reason }) = scope.into_first_missing() {
        return Err(Unusable { span, reason, is_missing });
    }
    if text.is_empty() {
        return Err(Unusable { is_missing: true, ..Unusable::file(path, "is empty") });
    }
    Ok(text)
}

fn parse_chain(pem: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => Err("holds no certificate in PEM form"),
        Ok(chain) => Ok(chain),
        Err(_) => Err("has a PEM block that is damaged or cut short"),
    }
}

fn parse_key(pem: &str) -> Result<Arc<dyn SigningKey>, &'static str> {
    // The marks of PKCS #8, and of OpenSSL's older form.
    if pem.contains("BEGIN ENCRYPTED PRIVATE KEY") || pem.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("holds an encrypted key; take its passphrase off with `openssl pkey`");
    }
    // The parser's own error could quote the key.
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| "holds no whole private key in PEM form")?;
    any_supported_type(&key).map_err(|_| {
        "holds a key that cannot be used; \
         use RSA with 2,048 to 8,192 bits, EC on P-256, P-384 or P-521, or Ed25519"
    })
}
