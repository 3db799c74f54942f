//! What a server has been refused, and how to allow it.

use std::collections::VecDeque;

use serde::Serialize;

use super::decision::{Cause, Destination};
use crate::config::{EgressList, Host};

/// Beyond this, the one that was tried longest ago is forgotten.
const MAX_REFUSALS: usize = 32;

#[derive(Default)]
pub struct Refusals {
    /// The one that was tried last is at the back.
    recent: VecDeque<Refusal>,
    total: u64,
}

struct Refusal {
    destination: Destination,
    cause: Cause,
    count: u64,
}

#[derive(Default)]
pub struct EgressStatus {
    pub refused: Vec<RefusedHost>,
    /// Since the start.
    pub total: u64,
}

/// A part of `/api/status`.
#[derive(Serialize)]
pub struct RefusedHost {
    pub host: String,
    pub port: u16,
    pub count: u64,
    /// Why, unless it is simply not listed.
    #[serde(skip)]
    pub reason: Option<String>,
    /// The line for `egress` that allows it, if any does.
    #[serde(skip)]
    pub line: Option<String>,
    /// All of that in a sentence.
    #[serde(skip)]
    pub warning: String,
}

impl Refusals {
    /// Returns a message for the log at the 1st, 10th, 100th… refusal of one destination.
    pub fn add(&mut self, destination: Destination, cause: Cause) -> Option<String> {
        self.total += 1;
        let position = self.recent.iter().position(|known| known.destination == destination);
        let known = position.and_then(|position| self.recent.remove(position));
        let count = known.map_or(1, |known| known.count + 1);
        if self.recent.len() == MAX_REFUSALS {
            self.recent.pop_front();
        }
        let refusal = Refusal { destination, cause, count };
        let message = (count == 10_u64.pow(count.ilog10())).then(|| refusal.describe());
        self.recent.push_back(refusal);
        message
    }

    pub fn forget_allowed(&mut self, list: &EgressList) {
        self.recent.retain(|Refusal { destination, cause, .. }| match *cause {
            Cause::NotListed => destination.check_listed(list).is_err(),
            Cause::Private(address) | Cause::Local(address) => {
                destination.check_address(list, address).is_err()
            }
            // No list allows these, but an edit is the operator's only way to clear them.
            Cause::OwnListener | Cause::HelloOnOtherHost | Cause::UnreadableHello => false,
        });
    }

    pub fn status(&self) -> EgressStatus {
        let mut refusals = Vec::from_iter(&self.recent);
        refusals.sort_by_cached_key(|it| (it.destination.host.to_string(), it.destination.port));
        let refused = refusals.iter().map(|refusal| RefusedHost {
            host: refusal.destination.host.to_string(),
            port: refusal.destination.port,
            count: refusal.count,
            reason: refusal.reason(),
            line: refusal.line(),
            warning: refusal.describe(),
        });
        EgressStatus { refused: refused.collect(), total: self.total }
    }
}

impl Refusal {
    fn reason(&self) -> Option<String> {
        Some(match &self.cause {
            Cause::NotListed => return None,
            Cause::Private(address) => format!("a wildcard does not cover the private {address}"),
            Cause::Local(address) => format!("{address} is a loopback or link-local address"),
            Cause::OwnListener => "that is Remora itself".into(),
            Cause::HelloOnOtherHost => "it sent a TLS hello for that name to another host".into(),
            Cause::UnreadableHello => "its TLS hello could not be read".into(),
        })
    }

    fn line(&self) -> Option<String> {
        let host = match &self.cause {
            Cause::NotListed | Cause::Private(_) => &self.destination.host,
            Cause::Local(address) => &Host::Address(*address),
            Cause::OwnListener | Cause::HelloOnOtherHost | Cause::UnreadableHello => return None,
        };
        Some(format!("- \"{host}:{}\"", self.destination.port))
    }

    fn describe(&self) -> String {
        let Destination { host, port } = &self.destination;
        let times = if self.count == 1 { "once".into() } else { format!("{} times", self.count) };
        let mut text = format!("it was refused {host}:{port} {times}");
        if let Some(reason) = self.reason() {
            text += &format!(", because {reason}");
        }
        if let Some(line) = self.line() {
            text += &format!("; to allow that, add `{line}` to its `egress`");
        }
        text
    }
}
