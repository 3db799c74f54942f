//! Deciding what to do next about each server, from what is wanted and what runs. No I/O.
//!
//! A server usually has one upstream. When its launch settings change it has several for a while:
//!
//! ```text
//! Start ──────────────────────────▶ Serving ──Drain──▶ Draining ──▶ gone
//! Replace ──▶ Successor ──Promote──────┘                  ▲
//!                 └──────────────────Drain────────────────┘
//! ```

use std::collections::{BTreeMap, BTreeSet};

/// As much of a server's launch settings as planning needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UpstreamSpec {
    /// A digest of the settings. An upstream is replaced when this changes.
    pub fingerprint: [u8; 32],
    pub handover: Handover,
    /// It and its predecessor would write the same data, so they never run together.
    pub is_exclusive: bool,
    /// It reaches only what its `egress` names.
    pub has_egress: bool,
}

/// When a successor takes over its predecessor's calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handover {
    AtOnce,
    /// Once its image has been pulled or built.
    WhenPrepared,
    /// Once it has completed the MCP handshake.
    WhenReady,
}

/// A server has at most one serving upstream and one successor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpstreamRole {
    /// The table routes calls to it.
    Serving,
    /// It has newer settings than the serving one, and is waiting for its [`Handover`].
    Successor,
    /// It gets no new calls, and stops when those in flight have finished.
    Draining,
}

/// A snapshot of one upstream.
#[derive(Clone, Copy, Debug)]
pub struct ObservedUpstream {
    /// The settings that it was made with.
    pub spec: UpstreamSpec,
    pub role: UpstreamRole,
    /// A restart was asked for, or its folder has been replaced. That outdates it as new settings do.
    pub must_restart: bool,
    /// It has been allowed to run; see [`Action::Release`].
    pub is_released: bool,
    /// It has its image, if it needs one.
    pub is_prepared: bool,
    /// It has completed a handshake, and is running or idle.
    pub is_ready: bool,
    /// It can answer a call, now or after waking.
    pub is_usable: bool,
}

/// One step for one server. An `index` is a position among that server's upstreams, oldest first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Add an upstream that serves at once.
    Start,
    /// Add a successor beside the upstream that serves.
    Replace,
    /// Route calls to the successor.
    Promote { index: usize },
    /// Route nothing more to the upstream, let its calls finish, and stop it.
    Drain { index: usize, reason: DrainReason },
    /// Let the upstream run its process or container. Until then it can only fetch its image.
    Release { index: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DrainReason {
    /// The server is no longer wanted.
    Removed,
    /// The files changed again before this successor took over.
    Superseded,
    /// The successor has reached its handover.
    Replaced,
    /// It cannot answer calls, so there is no point in keeping it until the handover.
    Unusable,
    /// It has no `egress`, and its successor has. It must not go on serving if that one fails.
    Unconfined,
}

impl DrainReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Removed => "it was removed, disabled or stopped",
            Self::Superseded => "the files changed again before this replacement took over",
            Self::Replaced => "its replacement can take over",
            Self::Unusable => "it cannot answer calls, and has a replacement",
            Self::Unconfined => "it can reach anything, and now has `egress`",
        }
    }
}

/// The next action for each server that needs one. Carry them out and plan again, until the plan
/// is empty.
pub fn plan<K: Ord + Clone>(
    desired: &BTreeMap<K, UpstreamSpec>,
    observed: &BTreeMap<K, Vec<ObservedUpstream>>,
) -> Vec<(K, Action)> {
    let servers: BTreeSet<&K> = desired.keys().chain(observed.keys()).collect();
    let mut actions = Vec::new();
    for server in servers {
        let upstreams = observed.get(server).map(Vec::as_slice).unwrap_or_default();
        let action = next_role_change(desired.get(server).copied(), upstreams)
            .or_else(|| next_release(upstreams));
        if let Some(action) = action {
            actions.push((server.clone(), action));
        }
    }
    actions
}

fn next_role_change(
    wanted: Option<UpstreamSpec>,
    upstreams: &[ObservedUpstream],
) -> Option<Action> {
    let find = |role| upstreams.iter().position(|upstream| upstream.role == role);
    let serving = find(UpstreamRole::Serving);
    let successor = find(UpstreamRole::Successor);
    let drain = |index, reason| Action::Drain { index, reason };

    let Some(wanted) = wanted else {
        return successor.or(serving).map(|index| drain(index, DrainReason::Removed));
    };
    let is_outdated = |index: usize| {
        upstreams[index].spec.fingerprint != wanted.fingerprint || upstreams[index].must_restart
    };
    match (serving, successor) {
        (None, None) => Some(Action::Start),
        (Some(serving), None) if is_outdated(serving) => Some(Action::Replace),
        (Some(_), None) => None,
        (_, Some(successor)) if is_outdated(successor) => {
            Some(drain(successor, DrainReason::Superseded))
        }
        (None, Some(successor)) => Some(Action::Promote { index: successor }),
        (Some(serving), Some(successor)) => {
            if upstreams[successor].can_take_over() {
                Some(drain(serving, DrainReason::Replaced))
            } else if !upstreams[serving].is_usable {
                Some(drain(serving, DrainReason::Unusable))
            } else if wanted.has_egress && !upstreams[serving].spec.has_egress {
                Some(drain(serving, DrainReason::Unconfined))
            } else {
                None
            }
        }
    }
}

/// An exclusive upstream may run only once its predecessors are gone, which makes it the first.
fn next_release(upstreams: &[ObservedUpstream]) -> Option<Action> {
    for (index, upstream) in upstreams.iter().enumerate() {
        let may_run = index == 0 || !upstream.spec.is_exclusive;
        if may_run && !upstream.is_released {
            return Some(Action::Release { index });
        }
    }
    None
}

impl ObservedUpstream {
    fn can_take_over(&self) -> bool {
        match self.spec.handover {
            Handover::AtOnce => true,
            Handover::WhenPrepared => self.is_prepared,
            Handover::WhenReady => self.is_ready,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulated upstreams, by server.
    type World = BTreeMap<u8, Vec<ObservedUpstream>>;

    fn random_spec(random: &mut fastrand::Rng) -> UpstreamSpec {
        let kinds = [
            (Handover::AtOnce, false),
            (Handover::AtOnce, true),
            (Handover::WhenPrepared, true),
            (Handover::WhenReady, false),
        ];
        let version = random.u8(..8);
        let (handover, is_exclusive) = kinds[usize::from(version) % kinds.len()];
        UpstreamSpec { fingerprint: [version; 32], handover, is_exclusive, has_egress: false }
    }

    fn new_upstream(spec: UpstreamSpec, role: UpstreamRole) -> ObservedUpstream {
        ObservedUpstream {
            spec,
            role,
            must_restart: false,
            is_released: false,
            is_prepared: false,
            is_ready: false,
            is_usable: false,
        }
    }

    fn carry_out(
        action: Action,
        wanted: Option<&UpstreamSpec>,
        upstreams: &mut Vec<ObservedUpstream>,
    ) {
        match action {
            Action::Start => upstreams.push(new_upstream(*wanted.unwrap(), UpstreamRole::Serving)),
            Action::Replace => {
                upstreams.push(new_upstream(*wanted.unwrap(), UpstreamRole::Successor))
            }
            Action::Promote { index } => upstreams[index].role = UpstreamRole::Serving,
            Action::Drain { index, reason } => {
                let upstream = &mut upstreams[index];
                assert_ne!(wanted, Some(&upstream.spec), "what did not change was touched");
                assert_eq!(reason == DrainReason::Removed, wanted.is_none());
                upstream.role = UpstreamRole::Draining;
            }
            Action::Release { index } => {
                let upstream = &mut upstreams[index];
                assert!(index == 0 || !upstream.spec.is_exclusive, "two would write the same data");
                upstream.is_released = true;
            }
        }
    }

    fn converge(desired: &BTreeMap<u8, UpstreamSpec>, world: &mut World) {
        for _ in 0..20 {
            for (server, action) in plan(desired, world) {
                carry_out(action, desired.get(&server), world.entry(server).or_default());
            }
        }
        assert_eq!(plan(desired, world), [], "a second pass plans nothing");
        for server in desired.keys() {
            let serving =
                world[server].iter().filter(|upstream| upstream.role == UpstreamRole::Serving);
            assert_eq!(serving.count(), 1);
        }
    }

    /// Each upstream makes progress whenever `succeeds` says so, and otherwise stalls or fails.
    fn let_time_pass(world: &mut World, mut succeeds: impl FnMut() -> bool) {
        for upstreams in world.values_mut() {
            upstreams.retain(|upstream| upstream.role != UpstreamRole::Draining || !succeeds());
            for upstream in upstreams {
                upstream.is_prepared |= succeeds();
                upstream.is_ready = upstream.is_prepared && upstream.is_released && succeeds();
                upstream.is_usable = upstream.is_ready;
            }
        }
    }

    #[test]
    fn any_sequence_of_edits_and_failures_converges_to_the_last_files() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut desired = BTreeMap::new();
            let mut world = World::new();
            for _ in 0..30 {
                let event = random.u8(..4);
                let server = random.u8(..3);
                match event {
                    0 => _ = desired.remove(&server),
                    1 => let_time_pass(&mut world, || random.bool()),
                    _ => _ = desired.insert(server, random_spec(&mut random)),
                }
                converge(&desired, &mut world);
            }
            for _ in 0..5 {
                let_time_pass(&mut world, || true);
                converge(&desired, &mut world);
            }

            let mut running = Vec::new();
            for (server, upstreams) in world {
                for upstream in upstreams {
                    assert!(upstream.is_ready, "seed {seed}");
                    running.push((server, upstream.spec));
                }
            }
            assert_eq!(running, Vec::from_iter(desired), "seed {seed}");
        }
    }
}
