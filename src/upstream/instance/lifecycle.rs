//! A supervisor's decisions, as a state machine with no I/O and no clock.
//!
//! In each [`LifecycleState`] the supervisor does one piece of work, which ends in a
//! [`LifecycleEvent`]. [`Lifecycle::step`] then picks the next state.

use std::time::Duration;

use tokio::time::Instant;

use crate::protocol::{CallError, ErrorKind};
use crate::util::Backoff;

pub const FIRST_RESTART_DELAY: Duration = Duration::from_millis(100);
pub const MAX_RESTART_DELAY: Duration = Duration::from_secs(15);
/// Trying a remote server costs little, so a call can shorten its backoff to this.
pub const REMOTE_RETRY_DELAY: Duration = Duration::from_millis(250);
/// An instance that was ready for longer than this, or answered a call, resets the backoff.
pub const STABLE_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum LifecycleState {
    /// Nothing runs. Waits until the instance is wanted.
    Asleep,
    /// Launches the server and connects to it.
    Starting,
    /// Opens a new session in a container that keeps running.
    Reconnecting,
    /// Serves calls, checks the server's health, and keeps its catalog and subscriptions current.
    Ready { since: Instant },
    /// Shuts down an instance that has not failed.
    Stopping(StopReason),
    /// Closes the connection and finds the cause. `ready_since` is `None` if the start failed.
    Failing { error: CallError, ready_since: Option<Instant> },
    /// Cleans up, and waits until `retry_at`. From `earliest_retry` on, a call ends the wait.
    BackingOff { failure: Failure, earliest_retry: Instant, retry_at: Instant },
    /// Cleans up, and waits until somebody has signed in to the server.
    NeedsLogin { failure: Failure },
    /// The supervisor ends.
    Stopped,
}

#[derive(Debug)]
pub enum LifecycleEvent {
    /// A call, a subscription or the reconciler needs the instance.
    Wanted,
    /// A tenant instance has no lease, and has been removed so that it gets no more.
    Unwanted,
    Started,
    /// It has gone unused for its idle timeout.
    Idle,
    Failed(CallError),
    Diagnosed(Diagnosis),
    CleanedUp,
    RetryDue,
    SignedIn,
    /// The server is drained, or the instance is evicted, or its client's session has ended.
    StopRequested,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopReason {
    Idle,
    Requested,
}

/// The facts about a failure.
#[derive(Debug)]
pub struct Diagnosis {
    /// Holds no secret.
    pub error: CallError,
    /// Only if the server exited.
    pub last_stderr_line: Option<String>,
    pub has_answered_a_caller: bool,
    pub needs_login: bool,
    pub next_start_skips_probe: bool,
}

/// A failure as it is to be reported.
#[derive(Debug)]
pub struct Failure {
    pub stage: FailureStage,
    pub error: CallError,
    pub last_stderr_line: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureStage {
    /// A first failure that the probe may have caused. The server has not been tried without it
    /// yet, so there is no warning, and calls keep waiting.
    Probe,
    /// It did not become ready. The calls that were waiting fail.
    Start,
    /// It had been ready. Calls wait for its restart.
    Serving,
}

/// What the decisions need to know about an instance.
#[derive(Clone, Copy, Default)]
pub struct InstanceKind {
    pub is_tenant: bool,
    pub is_remote: bool,
    pub runs_http_container: bool,
}

pub struct Lifecycle {
    pub state: LifecycleState,
    pub kind: InstanceKind,
    backoff: Backoff,
    /// Since the backoff was last reset.
    failures: u32,
}

impl Lifecycle {
    pub fn new(kind: InstanceKind) -> Self {
        let backoff = Backoff::new(FIRST_RESTART_DELAY, MAX_RESTART_DELAY);
        Self { state: LifecycleState::Asleep, kind, backoff, failures: 0 }
    }

    /// The lifecycle after `event`. An event that cannot happen in the state changes nothing.
    pub fn step(mut self, event: LifecycleEvent, now: Instant) -> Self {
        use {LifecycleEvent as Event, LifecycleState as State};

        self.state = match (&self.state, event) {
            (State::Asleep, Event::Wanted) => State::Starting,
            (State::Asleep, Event::Unwanted) => State::Stopped,

            (State::Starting | State::Reconnecting, Event::Started) => State::Ready { since: now },
            (State::Starting | State::Reconnecting, Event::Failed(error)) => {
                State::Failing { error, ready_since: None }
            }

            (State::Ready { .. }, Event::Idle) => State::Stopping(StopReason::Idle),
            (&State::Ready { since }, Event::Failed(error)) => self.on_serving_failed(error, since),

            (&State::Stopping(reason), Event::CleanedUp) => self.on_cleaned_up(reason),
            (&State::Failing { ready_since, .. }, Event::Diagnosed(diagnosis)) => {
                self.on_diagnosed(diagnosis, ready_since, now)
            }
            (State::BackingOff { .. }, Event::RetryDue)
            | (State::NeedsLogin { .. }, Event::SignedIn) => self.on_may_restart(),

            (State::Starting | State::Reconnecting | State::Ready { .. }, Event::StopRequested) => {
                State::Stopping(StopReason::Requested)
            }
            (
                State::Asleep | State::BackingOff { .. } | State::NeedsLogin { .. },
                Event::StopRequested,
            ) => State::Stopped,

            _ => return self,
        };
        self
    }

    /// A container that has only lost a session needs a new handshake, not a restart.
    fn on_serving_failed(&self, error: CallError, ready_since: Instant) -> LifecycleState {
        if error.kind == ErrorKind::SessionLost && self.kind.runs_http_container {
            LifecycleState::Reconnecting
        } else {
            LifecycleState::Failing { error, ready_since: Some(ready_since) }
        }
    }

    fn on_cleaned_up(&mut self, reason: StopReason) -> LifecycleState {
        self.reset_backoff();
        match reason {
            StopReason::Idle => LifecycleState::Asleep,
            StopReason::Requested => LifecycleState::Stopped,
        }
    }

    fn on_diagnosed(
        &mut self,
        diagnosis: Diagnosis,
        ready_since: Option<Instant>,
        now: Instant,
    ) -> LifecycleState {
        let was_stable = ready_since.is_some_and(|since| now - since > STABLE_AFTER);
        if was_stable || diagnosis.has_answered_a_caller {
            self.reset_backoff();
        }
        let delay = self.backoff.next_delay();
        self.failures += 1;

        let stage = if ready_since.is_some() {
            FailureStage::Serving
        } else if diagnosis.next_start_skips_probe && self.failures == 1 {
            FailureStage::Probe
        } else {
            FailureStage::Start
        };
        let Diagnosis { error, last_stderr_line, needs_login, .. } = diagnosis;
        let failure = Failure { stage, error, last_stderr_line };
        if needs_login {
            return LifecycleState::NeedsLogin { failure };
        }
        let least_delay = if self.kind.is_remote { delay.min(REMOTE_RETRY_DELAY) } else { delay };
        LifecycleState::BackingOff {
            failure,
            earliest_retry: now + least_delay,
            retry_at: now + delay,
        }
    }

    /// The primary restarts by itself. A tenant only does if it is still wanted.
    fn on_may_restart(&self) -> LifecycleState {
        if self.kind.is_tenant { LifecycleState::Asleep } else { LifecycleState::Starting }
    }

    fn reset_backoff(&mut self) {
        self.backoff.reset();
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::LifecycleEvent::*;
    use super::LifecycleState::*;
    use super::*;

    const PROCESS: InstanceKind =
        InstanceKind { is_tenant: false, is_remote: false, runs_http_container: false };
    const TENANT: InstanceKind = InstanceKind { is_tenant: true, ..PROCESS };
    const REMOTE: InstanceKind = InstanceKind { is_remote: true, ..PROCESS };
    const HTTP_CONTAINER: InstanceKind = InstanceKind { runs_http_container: true, ..PROCESS };

    fn after(
        lifecycle: Lifecycle,
        events: impl IntoIterator<Item = LifecycleEvent>,
        now: Instant,
    ) -> Lifecycle {
        events.into_iter().fold(lifecycle, |lifecycle, event| lifecycle.step(event, now))
    }

    fn crash() -> LifecycleEvent {
        Failed(CallError::sent("it exited"))
    }

    fn lost_session() -> LifecycleEvent {
        Failed(CallError::sent("any wording").with_kind(ErrorKind::SessionLost))
    }

    fn diagnosis() -> Diagnosis {
        Diagnosis {
            error: CallError::sent("it exited"),
            last_stderr_line: None,
            has_answered_a_caller: false,
            needs_login: false,
            next_start_skips_probe: false,
        }
    }

    /// An instance that is starting again after this many failed starts.
    fn restarting(kind: InstanceKind, failed_starts: usize, now: Instant) -> Lifecycle {
        let failures = (0..failed_starts).flat_map(|_| [crash(), Diagnosed(diagnosis()), RetryDue]);
        after(Lifecycle::new(kind).step(Wanted, now), failures, now)
    }

    /// Allows for jitter, which takes off up to a quarter.
    #[track_caller]
    fn assert_backs_off(lifecycle: &Lifecycle, now: Instant, millis: u64) {
        let BackingOff { retry_at, .. } = lifecycle.state else { panic!("{:?}", lifecycle.state) };
        let full = Duration::from_millis(millis);
        let delay = retry_at - now;
        assert!((full * 3 / 4..=full).contains(&delay), "{delay:?} instead of {full:?}");
    }

    #[track_caller]
    fn stage(lifecycle: &Lifecycle) -> FailureStage {
        let BackingOff { failure, .. } = &lifecycle.state else { panic!("{:?}", lifecycle.state) };
        failure.stage
    }

    #[test]
    fn an_instance_starts_when_wanted_and_sleeps_when_idle() {
        let now = Instant::now();
        let lifecycle = Lifecycle::new(PROCESS).step(Wanted, now);
        assert!(matches!(lifecycle.state, Starting));
        let lifecycle = lifecycle.step(Started, now);
        assert!(matches!(lifecycle.state, Ready { since } if since == now));
        let lifecycle = lifecycle.step(Idle, now);
        assert!(matches!(lifecycle.state, Stopping(StopReason::Idle)));
        assert!(matches!(lifecycle.step(CleanedUp, now).state, Asleep));
    }

    #[test]
    fn the_backoff_doubles_from_100_ms_up_to_15_s() {
        let now = Instant::now();
        let mut lifecycle = restarting(PROCESS, 0, now);
        for millis in [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 15_000, 15_000] {
            lifecycle = after(lifecycle, [crash(), Diagnosed(diagnosis())], now);
            assert_backs_off(&lifecycle, now, millis);
            assert_eq!(stage(&lifecycle), FailureStage::Start);
            lifecycle = lifecycle.step(RetryDue, now);
        }
    }

    #[test]
    fn being_ready_resets_the_backoff_only_after_ten_seconds() {
        for (seconds_ready, millis) in [(10, 3200), (11, 100)] {
            let now = Instant::now();
            let later = now + Duration::from_secs(seconds_ready);
            let ready = restarting(PROCESS, 5, now).step(Started, now);
            let failed = after(ready, [crash(), Diagnosed(diagnosis())], later);
            assert_backs_off(&failed, later, millis);
            assert_eq!(stage(&failed), FailureStage::Serving);
        }
    }

    #[test]
    fn answering_a_call_resets_the_backoff() {
        let now = Instant::now();
        let answered = Diagnosis { has_answered_a_caller: true, ..diagnosis() };
        let events = [Started, crash(), Diagnosed(answered)];
        assert_backs_off(&after(restarting(PROCESS, 5, now), events, now), now, 100);
    }

    #[test]
    fn an_idle_stop_resets_the_backoff() {
        let now = Instant::now();
        let events = [Started, Idle, CleanedUp, Wanted, crash(), Diagnosed(diagnosis())];
        assert_backs_off(&after(restarting(PROCESS, 5, now), events, now), now, 100);
    }

    #[test]
    fn a_call_can_shorten_the_backoff_of_a_remote_server_only() {
        let now = Instant::now();
        let fail = |kind| after(restarting(kind, 9, now), [crash(), Diagnosed(diagnosis())], now);
        let remote = fail(REMOTE);
        assert_backs_off(&remote, now, 15_000);
        let soon = now + Duration::from_millis(250);
        assert!(
            matches!(remote.state, BackingOff { earliest_retry, .. } if earliest_retry == soon)
        );
        assert!(matches!(
            fail(PROCESS).state,
            BackingOff { earliest_retry, retry_at, .. } if earliest_retry == retry_at
        ));
    }

    #[test]
    fn only_the_first_failure_is_blamed_on_the_probe() {
        let now = Instant::now();
        let fail = |failed_starts| {
            let during_probe = Diagnosis { next_start_skips_probe: true, ..diagnosis() };
            after(restarting(PROCESS, failed_starts, now), [crash(), Diagnosed(during_probe)], now)
        };
        assert_eq!(stage(&fail(0)), FailureStage::Probe);
        assert_eq!(stage(&fail(2)), FailureStage::Start);
    }

    #[test]
    fn a_lost_session_is_reopened_in_place_only_in_a_container_that_was_ready() {
        let now = Instant::now();
        let ready = |kind| restarting(kind, 0, now).step(Started, now);
        let reconnecting = ready(HTTP_CONTAINER).step(lost_session(), now);
        assert!(matches!(reconnecting.state, Reconnecting));
        let lost_again = reconnecting.step(lost_session(), now);
        assert!(matches!(lost_again.state, Failing { ready_since: None, .. }));
        assert!(matches!(ready(REMOTE).step(lost_session(), now).state, Failing { .. }));
    }

    #[test]
    fn the_wording_of_an_error_does_not_make_it_a_lost_session() {
        let now = Instant::now();
        let events = [Wanted, Started, Failed(CallError::sent("it has forgotten its session"))];
        assert!(matches!(after(Lifecycle::new(HTTP_CONTAINER), events, now).state, Failing { .. }));
    }

    #[test]
    fn a_server_that_needs_a_login_waits_for_it_instead_of_retrying() {
        let now = Instant::now();
        let signed_out = Diagnosis { needs_login: true, ..diagnosis() };
        let waiting = after(restarting(REMOTE, 0, now), [crash(), Diagnosed(signed_out)], now);
        assert!(matches!(waiting.state, NeedsLogin { .. }));
        assert!(matches!(waiting.step(SignedIn, now).state, Starting));
    }

    #[test]
    fn a_failed_tenant_restarts_only_if_it_is_still_wanted() {
        let now = Instant::now();
        assert!(matches!(restarting(TENANT, 1, now).step(Wanted, now).state, Starting));
        assert!(matches!(restarting(TENANT, 1, now).step(Unwanted, now).state, Stopped));
    }

    #[test]
    fn a_stop_shuts_down_whatever_runs_and_is_final() {
        let now = Instant::now();
        for events in [vec![Wanted], vec![Wanted, Started], vec![Wanted, Started, lost_session()]] {
            let running = after(Lifecycle::new(HTTP_CONTAINER), events, now);
            let stopping = running.step(StopRequested, now);
            assert!(matches!(stopping.state, Stopping(StopReason::Requested)));
            assert!(matches!(after(stopping, [CleanedUp, Wanted], now).state, Stopped));
        }
        for events in [vec![], vec![Wanted, crash(), Diagnosed(diagnosis())]] {
            let waiting = after(Lifecycle::new(PROCESS), events, now);
            assert!(matches!(waiting.step(StopRequested, now).state, Stopped));
        }
    }
}
