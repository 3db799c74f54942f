//! Has the kernel bring the server's TCP connections to the helper, whatever their address and port.
//!
//! This is for convenience, and confines nothing: with no rule at all, the server would still have no
//! network but loopback. The numbers are those of `linux/rtnetlink.h` and `linux/netfilter/nf_tables.h`.
//! Throughout, `own` is the container's own address in one family: `127.0.0.1` or `::1`.

use std::io;
use std::net::IpAddr;

use super::dns::BASE_ADDRESS;
use super::netlink::{
    NLM_F_APPEND, NLM_F_CREATE, Protocol, attribute, message, nested, number, send, text,
};

/// One that no server wants for itself.
pub const LISTENER_PORT: u16 = 1;

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const LOOPBACK_INDEX: u32 = 1;

const RTM_NEWADDR: u16 = 20;
const RTM_NEWROUTE: u16 = 24;
const IFA_LOCAL: u16 = 2;
const RTA_OIF: u16 = 4;
const RTA_PREFSRC: u16 = 7;
const RT_TABLE_MAIN: u8 = 254;
const RT_SCOPE_HOST: u8 = 254;
const RTPROT_STATIC: u8 = 4;
const RTN_UNICAST: u8 = 1;

const NFNL_MSG_BATCH_BEGIN: u16 = 16;
const NFNL_MSG_BATCH_END: u16 = 17;
const NFNL_SUBSYS_NFTABLES: u8 = 10;
const NFT_MSG_NEWTABLE: u8 = 0;
const NFT_MSG_NEWCHAIN: u8 = 3;
const NFT_MSG_NEWRULE: u8 = 6;
const NFT_MSG_DELRULE: u8 = 8;
const NF_INET_LOCAL_OUT: i32 = 3;
const NF_DROP: i32 = 0;
const NFT_REG_VERDICT: i32 = 0;
const NFT_REG_1: i32 = 1;
const NFT_META_L4PROTO: i32 = 16;
const NFT_PAYLOAD_NETWORK_HEADER: i32 = 1;
const NFT_PAYLOAD_TRANSPORT_HEADER: i32 = 2;
const NFT_CMP_EQ: i32 = 0;
const NFT_CMP_NEQ: i32 = 1;
const TCP: u8 = 6;

/// Each chain is named after its type.
const NAT: (&str, i32) = ("nat", -100);
const FILTER: (&str, i32) = ("filter", 0);

/// `ip route add default dev lo src OWN`, without which a connection would fail before any rule.
pub fn add_default_route(own: IpAddr) -> io::Result<()> {
    let (family, octets) = family_and_octets(own);
    let index = LOOPBACK_INDEX.to_ne_bytes();
    let head = [family, 0, 0, 0, RT_TABLE_MAIN, RTPROT_STATIC, 0, RTN_UNICAST, 0, 0, 0, 0];
    let route = [attribute(RTA_OIF, &index), attribute(RTA_PREFSRC, &octets)];
    let mut messages = vec![message(RTM_NEWROUTE, NLM_F_CREATE, &head, &route)];
    if own.is_ipv4() {
        // With no other address than 127.0.0.1, glibc's `AI_ADDRCONFIG` looks up no IPv4 address.
        let head = [[family, 32, 0, RT_SCOPE_HOST], index].concat();
        let address = [attribute(IFA_LOCAL, &BASE_ADDRESS.octets())];
        messages.push(message(RTM_NEWADDR, NLM_F_CREATE, &head, &address));
    }
    send(Protocol::Route, &messages)
}

/// Replaces the rules at once. In nft's words, they are:
///
/// ```text
/// nat:     meta l4proto tcp  daddr != OWN   redirect to :LISTENER_PORT
/// nat:     tcp dport PORT                   redirect to :LISTENER_PORT    for each of `own_ports`
/// filter:  meta l4proto != tcp  daddr != OWN   drop                       so that sending fails at once
/// ```
pub fn set_rules(own: IpAddr, own_ports: &[u16]) -> io::Result<()> {
    let (family, octets) = family_and_octets(own);
    let request = |kind, flags, attributes: &[Vec<u8>]| {
        let kind = u16::from_be_bytes([NFNL_SUBSYS_NFTABLES, kind]);
        // In every kind of message, the first attribute names the table.
        message(kind, flags, &[family, 0, 0, 0], &[text(1, "remora"), attributes.concat()])
    };
    let chain = |(name, priority)| {
        let hook = nested(4, &[number(1, NF_INET_LOCAL_OUT), number(2, priority)]);
        request(NFT_MSG_NEWCHAIN, NLM_F_CREATE, &[text(3, name), hook, text(7, name)])
    };
    let rule = |(chain, _), expressions: &[Vec<u8>]| {
        let attributes = [text(2, chain), nested(4, expressions)];
        request(NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, &attributes)
    };
    let address_offset = if own.is_ipv4() { 16 } else { 24 };
    let is_for_another = field_is(NFT_PAYLOAD_NETWORK_HEADER, address_offset, NFT_CMP_NEQ, &octets);

    let batch_head = [0, 0, 0, NFNL_SUBSYS_NFTABLES];
    let mut batch = vec![
        message(NFNL_MSG_BATCH_BEGIN, 0, &batch_head, &[]),
        request(NFT_MSG_NEWTABLE, NLM_F_CREATE, &[]),
        chain(NAT),
        chain(FILTER),
        request(NFT_MSG_DELRULE, 0, &[]),
        rule(NAT, &[protocol_is(NFT_CMP_EQ, TCP), is_for_another.clone(), redirect()]),
        rule(FILTER, &[protocol_is(NFT_CMP_NEQ, TCP), is_for_another, drop_packet()]),
    ];
    for port in own_ports {
        let is_for_port =
            field_is(NFT_PAYLOAD_TRANSPORT_HEADER, 2, NFT_CMP_EQ, &port.to_be_bytes());
        batch.push(rule(NAT, &[protocol_is(NFT_CMP_EQ, TCP), is_for_port, redirect()]));
    }
    batch.push(message(NFNL_MSG_BATCH_END, 0, &batch_head, &[]));
    send(Protocol::Netfilter, &batch)
}

fn family_and_octets(address: IpAddr) -> (u8, Vec<u8>) {
    match address {
        IpAddr::V4(address) => (AF_INET, address.octets().into()),
        IpAddr::V6(address) => (AF_INET6, address.octets().into()),
    }
}

/// An expression's attributes are numbered from 1, in the order in which each function below has them.
fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn protocol_is(operator: i32, protocol: u8) -> Vec<u8> {
    let load = expression("meta", &[number(1, NFT_REG_1), number(2, NFT_META_L4PROTO)]);
    [load, compare(operator, &[protocol])].concat()
}

fn field_is(header: i32, offset: i32, operator: i32, value: &[u8]) -> Vec<u8> {
    let length = value.len() as i32;
    let field = [number(1, NFT_REG_1), number(2, header), number(3, offset), number(4, length)];
    [expression("payload", &field), compare(operator, value)].concat()
}

fn compare(operator: i32, value: &[u8]) -> Vec<u8> {
    let value = nested(3, &[attribute(1, value)]);
    expression("cmp", &[number(1, NFT_REG_1), number(2, operator), value])
}

fn redirect() -> Vec<u8> {
    let port = nested(2, &[attribute(1, &LISTENER_PORT.to_be_bytes())]);
    let load = expression("immediate", &[number(1, NFT_REG_1), port]);
    [load, expression("redir", &[number(1, NFT_REG_1)])].concat()
}

fn drop_packet() -> Vec<u8> {
    let verdict = nested(2, &[nested(2, &[number(1, NF_DROP)])]);
    expression("immediate", &[number(1, NFT_REG_VERDICT), verdict])
}
