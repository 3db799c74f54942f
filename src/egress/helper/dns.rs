//! A name server that makes up an address for every name (RFC 1035).
//!
//! It answers for names that are not allowed too, since only the connection tells the port, which the
//! operator needs to know. No query leaves the container.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::UdpSocket;

/// The addresses are those after this one, in the upper half of loopback.
pub const BASE_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 0);
const ADDRESS_COUNT: u32 = (1 << 23) - 2;
/// Beyond this, the oldest name is forgotten, and a connection to its address is refused.
const MAX_NAMES: u32 = 4096;

const HEADER_LENGTH: usize = 12;
const MAX_NAME_LENGTH: usize = 253;
/// The type and class of a question for an IPv4 address.
const TYPE_A: [u8; 4] = [0, 1, 0, 1];
/// A response, with recursion desired and available, and no error.
const RESPONSE_FLAGS: [u8; 2] = [0x81, 0x80];
/// Points at the name in the question.
const SAME_NAME: [u8; 2] = [0xc0, HEADER_LENGTH as u8];
const TTL_SECONDS: u32 = 60;

#[derive(Default)]
pub struct Names(Mutex<Assigned>);

/// An address is known by its offset from the first.
#[derive(Default)]
struct Assigned {
    offsets: HashMap<Arc<str>, u32>,
    names: HashMap<u32, Arc<str>>,
    next: u32,
}

impl Names {
    pub async fn serve(self: Arc<Self>, socket: UdpSocket) {
        let mut query = [0; 1500];
        loop {
            if let Ok((length, asker)) = socket.recv_from(&mut query).await
                && let Some(response) = self.respond(&query[..length])
            {
                socket.send_to(&response, asker).await.ok();
            }
        }
    }

    pub fn name_of(&self, address: IpAddr) -> Option<Arc<str>> {
        let IpAddr::V4(address) = address else { return None };
        let offset = address.to_bits().checked_sub(BASE_ADDRESS.to_bits() + 1)?;
        self.0.lock().names.get(&offset).cloned()
    }

    fn address_of(&self, name: &str) -> Ipv4Addr {
        let mut assigned = self.0.lock();
        let offset = assigned.offsets.get(name).copied().unwrap_or_else(|| assigned.add(name));
        Ipv4Addr::from_bits(BASE_ADDRESS.to_bits() + 1 + offset)
    }

    /// Any other question than for a host's IPv4 address gets an empty answer.
    fn respond(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (name, name_end) = read_name(query)?;
        let question = query.get(HEADER_LENGTH..name_end + TYPE_A.len())?;
        let has_answer = question.ends_with(&TYPE_A) && is_host_name(&name);
        let counts = [0, 1, 0, has_answer.into(), 0, 0, 0, 0];
        let mut response = [&query[..2], &RESPONSE_FLAGS, &counts, question].concat();
        if has_answer {
            let address = self.address_of(&name).octets();
            let ttl = TTL_SECONDS.to_be_bytes();
            response.extend([&SAME_NAME[..], &TYPE_A, &ttl, &[0, 4], &address].concat());
        }
        Some(response)
    }
}

impl Assigned {
    fn add(&mut self, name: &str) -> u32 {
        let offset = self.next;
        self.next = (offset + 1) % ADDRESS_COUNT;
        if let Some(old) =
            self.names.remove(&((offset + ADDRESS_COUNT - MAX_NAMES) % ADDRESS_COUNT))
        {
            self.offsets.remove(&old);
        }
        let name: Arc<str> = name.into();
        self.names.insert(offset, name.clone());
        self.offsets.insert(name, offset);
        offset
    }
}

/// The name in the first question, and the position after it.
fn read_name(query: &[u8]) -> Option<(String, usize)> {
    let mut labels = Vec::new();
    let mut position = HEADER_LENGTH;
    loop {
        let length = usize::from(*query.get(position)?);
        position += 1;
        if length == 0 {
            return Some((labels.join("."), position));
        }
        labels.push(String::from_utf8_lossy(query.get(position..position + length)?));
        position += length;
    }
}

fn is_host_name(name: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_bounded_and_an_old_address_never_means_a_new_name() {
        let names = Names::default();
        let first = names.address_of("first");
        assert_eq!(names.address_of("first"), first);
        assert_eq!(names.name_of(first.into()).as_deref(), Some("first"));
        for number in 0..MAX_NAMES {
            names.address_of(&number.to_string());
        }
        assert_eq!(names.name_of(first.into()), None);
        assert_eq!(names.0.lock().offsets.len(), MAX_NAMES as usize);
    }

    #[test]
    fn no_query_makes_it_panic() {
        let mut rng = fastrand::Rng::with_seed(53);
        let names = Names::default();
        for _ in 0..5000 {
            let query: Vec<_> = (0..rng.usize(..30)).map(|_| rng.u8(..4)).collect();
            let response = names.respond(&query);
            assert!(response.is_none_or(|response| response[..2] == query[..2]));
        }
    }
}
