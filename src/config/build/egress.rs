//! Building a container's `egress`.

use super::scope::Scope;
use crate::config::desired::{EgressEntry, EgressList, Host};
use crate::config::diagnostics::{Fault, Warning};
use crate::config::format::{ServerEntry, Template};

/// Remora dials for the container, so loopback is Remora's own, as with `network: host`.
const LOOPBACK: &str = "`egress` to a loopback address";

/// `extra_hosts` are the server's, as `HOST:ADDRESS`.
pub fn build(
    scope: &mut Scope,
    server: &ServerEntry,
    extra_hosts: &[String],
) -> Option<EgressList> {
    let node = &server.node;
    if !node.has("egress") {
        return None;
    }
    if node.has("network") {
        let fault = Fault::error(node.span_of("egress"), "give only one of `egress` and `network`");
        scope.load.add(fault.help("a container with `egress` joins no network; remove `network`"));
    }
    let mut addresses = extra_hosts.iter().filter_map(|pair| Some(pair.split_once(':')?.1));
    if addresses.any(|address| is_own_machine(&Host::new(address))) {
        scope.load.require_hand_written(node.span_of("extra_hosts"), LOOPBACK);
    }
    // A key with no value is an empty list, so that deleting its last line frees nothing.
    let entries = server.egress.iter().flatten().filter_map(|written| entry(scope, written));
    Some(EgressList(entries.collect()))
}

fn entry(scope: &mut Scope, written: &Template) -> Option<EgressEntry> {
    let expanded = scope.expand_public(written);
    let parsed = EgressEntry::parse(&expanded.text);
    let entry =
        parsed.inspect_err(|message| scope.invalid(&expanded, written.span, message)).ok()?;
    if entry.host().is_some_and(is_own_machine) {
        scope.load.require_hand_written(written.span, LOOPBACK);
    }
    if entry.host() == Some(&Host::new("localhost")) {
        let fault = Fault::warning(
            Warning::EgressLocalhost,
            written.span,
            "`localhost` is the container itself",
        );
        scope.load.add(fault.help("for a port on Remora's loopback, write `127.0.0.1:PORT`"));
    }
    Some(entry)
}

fn is_own_machine(host: &Host) -> bool {
    matches!(host, Host::Address(address) if address.is_loopback() || address.is_unspecified())
}
