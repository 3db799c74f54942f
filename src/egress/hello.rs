//! Reading the name in a TLS hello, before any of it is sent on.

use bytes::{Bytes, BytesMut};
use rustls::server::Acceptor;

/// A record's type, version and length, and the first byte in it.
const HEAD_LENGTH: usize = 6;
/// The types of record: change of cipher, alert, handshake and data.
const RECORD_TYPES: std::ops::RangeInclusive<u8> = 20..=23;
const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const MAX_MAJOR_VERSION: u8 = 15;
const MAX_HELLO_BYTES: usize = 64 << 10;

/// Holds back a connection's first bytes until it is clear what they are.
#[derive(Default)]
pub struct HelloReader {
    held: BytesMut,
    acceptor: Option<Box<Acceptor>>,
}

#[derive(Debug, PartialEq)]
pub enum Opening {
    Incomplete,
    /// Another protocol, or a hello with no name.
    Nameless,
    HelloFor(String),
    /// It looks like TLS, and a server might find a name in it.
    Unreadable,
}

impl HelloReader {
    pub fn read(&mut self, chunk: &[u8]) -> Opening {
        self.held.extend_from_slice(chunk);
        let (acceptor, mut unread) = match (&mut self.acceptor, looks_like_tls(&self.held)) {
            (Some(acceptor), _) => (acceptor, chunk),
            (None, None) => return Opening::Incomplete,
            (None, Some(false)) => return Opening::Nameless,
            (acceptor, Some(true)) => (acceptor.insert(Box::default()), &self.held[..]),
        };
        while !unread.is_empty() {
            if !matches!(acceptor.read_tls(&mut unread), Ok(1..)) {
                return Opening::Unreadable;
            }
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(accepted)) => {
                    let hello = accepted.client_hello();
                    let name = hello.server_name().map(String::from);
                    return name.map_or(Opening::Nameless, Opening::HelloFor);
                }
                Err(_) => return Opening::Unreadable,
            }
        }
        if self.held.len() > MAX_HELLO_BYTES { Opening::Unreadable } else { Opening::Incomplete }
    }

    pub fn into_held(self) -> Bytes {
        self.held.freeze()
    }
}

/// `None` if it is too early to tell. Some servers skip records before a hello, and some take a
/// hello whatever its record's version.
fn looks_like_tls(start: &[u8]) -> Option<bool> {
    if !RECORD_TYPES.contains(start.first()?) || *start.get(1)? > MAX_MAJOR_VERSION {
        return Some(false);
    }
    let [kind, major, minor, _, _, first] = *start.first_chunk::<HEAD_LENGTH>()?;
    Some((major == 3 && minor <= 4) || (kind == HANDSHAKE && first == CLIENT_HELLO))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    fn hello_for(name: &'static str) -> Vec<u8> {
        let roots = RootCertStore::empty();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider);
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut client = ClientConnection::new(Arc::new(config), name.try_into().unwrap()).unwrap();
        let mut hello = Vec::new();
        client.write_tls(&mut hello).unwrap();
        hello
    }

    fn opening(bytes: &[u8], chunk_size: usize) -> Opening {
        let mut reader = HelloReader::default();
        let mut openings = bytes.chunks(chunk_size).map(|chunk| reader.read(chunk));
        openings.find(|opening| *opening != Opening::Incomplete).unwrap_or(Opening::Incomplete)
    }

    #[test]
    fn a_name_is_found_however_the_hello_is_cut() {
        let hello = hello_for("example.com");
        let in_records = hello[5..].chunks(7).flat_map(|part| {
            [HANDSHAKE, 3, 1, 0, part.len() as u8].into_iter().chain(part.iter().copied())
        });
        for bytes in [in_records.collect(), hello] {
            for chunk_size in [1, 5, 100, 10_000] {
                assert_eq!(opening(&bytes, chunk_size), Opening::HelloFor("example.com".into()));
            }
        }
    }

    #[test]
    fn a_hello_behind_another_record_or_with_an_odd_version_never_passes_as_nameless() {
        let hello = hello_for("example.com");
        let odd_version = [&[HANDSHAKE, 2, 0], &hello[3..]].concat();
        let records: [&[u8]; 3] =
            [&[21, 3, 1, 0, 2, 1, 90], &[22, 3, 1, 0, 0], &[20, 3, 3, 0, 1, 1]];
        for bytes in records.map(|record| [record, &hello].concat()).iter().chain([&odd_version]) {
            assert!(matches!(opening(bytes, 3), Opening::Unreadable | Opening::HelloFor(_)));
        }
    }

    #[test]
    fn other_protocols_and_hellos_for_an_address_have_no_name() {
        let mongodb = [22, 1, 0, 0, 1, 0, 0, 0];
        for bytes in [b"G".as_slice(), b"\x16hi", &mongodb, &hello_for("10.0.0.1")] {
            assert_eq!(opening(bytes, 100), Opening::Nameless);
        }
    }
}
