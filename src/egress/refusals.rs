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
    /// One for each of those, with the line to add.
    pub warnings: Vec<String>,
    /// Since the start.
    pub total: u64,
}

/// A part of `/api/status`.
#[derive(Serialize)]
pub struct RefusedHost {
    host: String,
    port: u16,
    count: u64,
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
        let refused = refusals.iter().map(|Refusal { destination, count, .. }| RefusedHost {
            host: destination.host.to_string(),
            port: destination.port,
            count: *count,
        });
        let warnings = refusals.iter().map(|refusal| refusal.describe()).collect();
        EgressStatus { refused: refused.collect(), warnings, total: self.total }
    }
}

impl Refusal {
    fn describe(&self) -> String {
        let Destination { host, port } = &self.destination;
        let mend =
            |host: &Host| format!("to allow that, add `- \"{host}:{port}\"` to its `egress`");
        let why = match &self.cause {
            Cause::NotListed => format!("; {}", mend(host)),
            Cause::Private(address) => {
                format!(", because a wildcard does not cover the private {address}; {}", mend(host))
            }
            Cause::Local(address) => format!(
                ", because {address} is a loopback or link-local address; {}",
                mend(&Host::Address(*address))
            ),
            Cause::OwnListener => ", because that is Remora itself".into(),
            Cause::HelloOnOtherHost => {
                ", because it sent a TLS hello for that name to another host".into()
            }
            Cause::UnreadableHello => ", because its TLS hello could not be read".into(),
        };
        let times = if self.count == 1 { "once".into() } else { format!("{} times", self.count) };
        format!("it was refused {host}:{port} {times}{why}")
    }
}
