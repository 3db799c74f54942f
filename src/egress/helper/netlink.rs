//! Sending requests to the kernel, as netlink(7) lays them out.

use std::io::{self, Read};

use socket2::{Domain, Socket, Type};

const AF_NETLINK: i32 = 16;
const HEADER_LENGTH: usize = 16;
const ATTRIBUTE_HEADER_LENGTH: usize = 4;
const NLM_F_REQUEST: u16 = 1;
const NLA_F_NESTED: u16 = 1 << 15;
pub const NLM_F_CREATE: u16 = 0x400;
pub const NLM_F_APPEND: u16 = 0x800;

#[derive(Clone, Copy)]
pub enum Protocol {
    Route = 0,
    Netfilter = 12,
}

/// `head` is the fixed part that this kind of message starts with.
pub fn message(kind: u16, flags: u16, head: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    let attributes = attributes.concat();
    let length = (HEADER_LENGTH + head.len() + attributes.len()) as u32;
    let flags = flags | NLM_F_REQUEST;
    let sequence_and_sender = [0; 8];
    let header = [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &sequence_and_sender,
    ];
    [&header.concat(), head, &attributes].concat()
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = (ATTRIBUTE_HEADER_LENGTH + value.len()) as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NLA_F_NESTED, &attributes.concat())
}

pub fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, format!("{value}\0").as_bytes())
}

/// In network order, as netfilter has its numbers.
pub fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

/// The kernel does the work within the send, and replies only to a message that has failed.
pub fn send(protocol: Protocol, messages: &[Vec<u8>]) -> io::Result<()> {
    let mut socket =
        Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, Some((protocol as i32).into()))?;
    socket.send(&messages.concat())?;
    socket.set_nonblocking(true)?;
    let mut reply = [0; HEADER_LENGTH + 4];
    match socket.read(&mut reply) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
        Err(error) => Err(error),
        Ok(_) => {
            let [.., a, b, c, d] = reply;
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])))
        }
    }
}
