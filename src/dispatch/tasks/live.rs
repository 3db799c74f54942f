//! What this process knows of the tasks that clients hold: whether they have ended, and whether
//! anybody still waits for them. It also logs each one's outcome, once.
//!
//! An id works without any of this, so it may be lost at any time.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::id::TaskId;
use crate::dispatch::caller::Caller;
use crate::dispatch::stages::record::{record_failure, record_result};
use crate::protocol::tasks::{self, TaskEnd};
use crate::protocol::{Method, Object, RpcError};
use crate::telemetry::{CallRecorder, RequestArrival, RequestStatus, Telemetry};

/// The `method` of the entry in the request log. No request has it.
const OUTCOME: &str = "tasks/outcome";
/// A task that no client has asked about for this long is abandoned, whatever its `ttlMs`.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);
/// Past its `ttlMs`, a task is kept while its client goes on polling at about the usual pace.
const MISSED_POLLS: u32 = 3;
const MIN_CLIENT_INTERVAL: Duration = Duration::from_secs(1);
/// While no client asks, the gateway does, ever less often.
const MIN_LOOK_INTERVAL: Duration = Duration::from_secs(2);
const MAX_LOOK_INTERVAL: Duration = Duration::from_secs(60);
const MAX_TASKS_PER_USER: usize = 1024;

/// One account's, the oldest first.
type Tasks = VecDeque<Arc<LiveTask>>;

#[derive(Default)]
pub struct LiveTasks {
    by_account: Mutex<HashMap<Option<Arc<str>>, Tasks>>,
}

pub struct LiveTask {
    pub id: Arc<TaskId>,
    /// Whose entry in the log its outcome is.
    account_id: Option<Arc<str>>,
    key: Option<Arc<str>>,
    telemetry: Telemetry,
    state: Mutex<State>,
    /// Notified when `next_step` may have another answer.
    pub changed: Notify,
}

struct State {
    /// When a client last asked about it.
    asked_at: Instant,
    next_look: Instant,
    poll_interval: Duration,
    /// When its `ttlMs` runs out.
    expires: Option<Instant>,
    /// Its outcome is in the log.
    has_ended: bool,
    /// That is in the log too. It is no end, since a server may run a task past its `ttlMs`.
    was_abandoned: bool,
    /// Its client has its outcome, or has cancelled it.
    is_done_with: bool,
    has_keeper: bool,
    is_forgotten: bool,
}

/// What a task's keeper is to do.
#[derive(Debug, PartialEq)]
pub enum Step {
    SleepUntil(Instant),
    /// Ask the server about it.
    Look,
    Stop,
}

impl State {
    fn new(now: Instant) -> Self {
        Self {
            asked_at: now,
            next_look: now,
            poll_interval: Duration::ZERO,
            expires: None,
            has_ended: false,
            was_abandoned: false,
            is_done_with: false,
            has_keeper: false,
            is_forgotten: false,
        }
    }

    fn update(&mut self, task: &Object, age: Duration, now: Instant) {
        self.poll_interval = tasks::poll_interval(task, Duration::MAX).max(MIN_CLIENT_INTERVAL);
        self.expires = tasks::ttl(task).and_then(|ttl| now.checked_add(ttl.saturating_sub(age)));
        self.postpone_look(age, now);
    }

    /// It is longer than a client's interval, so that one who polls is not doubled.
    fn postpone_look(&mut self, age: Duration, now: Instant) {
        let interval = (self.poll_interval * 2).max(age / 4);
        self.next_look = now + interval.clamp(MIN_LOOK_INTERVAL, MAX_LOOK_INTERVAL);
    }

    fn abandoned_at(&self) -> Instant {
        let latest = self.asked_at + ABANDONED_AFTER;
        let earliest = self.asked_at + self.poll_interval * MISSED_POLLS;
        self.expires.map_or(latest, |expires| expires.clamp(earliest, latest))
    }

    /// An outcome that nobody has fetched is kept too, since it would be lost with the process.
    fn next_step(&self, now: Instant) -> Step {
        let abandoned_at = self.abandoned_at();
        if self.is_forgotten || (self.has_ended && self.is_done_with) {
            Step::Stop
        } else if !self.has_ended && self.next_look <= now {
            Step::Look
        } else if abandoned_at <= now {
            Step::Stop
        } else if self.has_ended {
            Step::SleepUntil(abandoned_at)
        } else {
            Step::SleepUntil(self.next_look.min(abandoned_at))
        }
    }
}

impl LiveTasks {
    pub fn get(&self, caller: &Caller, id: &TaskId) -> Option<Arc<LiveTask>> {
        let by_account = self.by_account.lock();
        find(by_account.get(&caller.principal.account_id)?, id)
    }

    /// A task from before a restart, or from another replica, is new here too.
    pub fn get_or_add(
        &self,
        telemetry: &Telemetry,
        caller: &Caller,
        id: &Arc<TaskId>,
    ) -> Arc<LiveTask> {
        let account_id = &caller.principal.account_id;
        let mut by_account = self.by_account.lock();
        if let Some(known) = by_account.get(account_id).and_then(|tasks| find(tasks, id)) {
            return known;
        }
        if by_account.len() == by_account.capacity() {
            by_account.retain(|_, tasks| !tasks.iter().all(|task| task.is_stale()));
        }
        let tasks = by_account.entry(account_id.clone()).or_default();
        while tasks.pop_front_if(|task| task.is_stale()).is_some() {}
        if tasks.len() == MAX_TASKS_PER_USER {
            let spare = tasks.iter().position(|task| !task.state.lock().has_keeper);
            if let Some(forgotten) = tasks.remove(spare.unwrap_or(0)) {
                forgotten.change(|state| state.is_forgotten = true);
            }
        }
        let task = Arc::new(LiveTask {
            id: id.clone(),
            account_id: account_id.clone(),
            key: caller.principal.key.clone(),
            telemetry: telemetry.clone(),
            state: Mutex::new(State::new(Instant::now())),
            changed: Notify::new(),
        });
        tasks.push_back(task.clone());
        task
    }
}

fn find(tasks: &Tasks, id: &TaskId) -> Option<Arc<LiveTask>> {
    tasks.iter().rfind(|task| task.id.serial == id.serial).cloned()
}

impl LiveTask {
    /// A client is being given this state of it.
    pub fn note_given(&self, task: &Object) {
        let has_ended = tasks::end(task).is_some();
        self.change(|state| {
            state.asked_at = Instant::now();
            state.is_done_with |= has_ended;
        });
        self.note_seen(task);
    }

    pub fn note_seen(&self, task: &Object) {
        self.change(|state| state.update(task, self.id.age(), Instant::now()));
        if let Some(end) = tasks::end(task)
            && self.note_end(!matches!(end, TaskEnd::Cancelled))
        {
            self.log_end(&end);
        }
    }

    /// The server could not be asked.
    pub fn note_unseen(&self) {
        self.change(|state| state.postpone_look(self.id.age(), Instant::now()));
    }

    /// The server has taken a client's `tasks/update` or `tasks/cancel`.
    pub fn note_request(&self, method: &Method) {
        self.change(|state| {
            state.asked_at = Instant::now();
            state.is_done_with |= *method == Method::CancelTask;
            state.next_look = state.asked_at + MIN_LOOK_INTERVAL;
        });
    }

    pub fn note_loss(&self) {
        if self.note_end(false) && !self.state.lock().was_abandoned {
            self.log_failure("The server no longer has the task");
        }
    }

    /// Returns whether the caller is to start one, and to call `release_keeper` when it ends.
    pub fn claim_keeper(&self) -> bool {
        let mut state = self.state.lock();
        let is_needed = !state.has_keeper && state.next_step(Instant::now()) != Step::Stop;
        state.has_keeper |= is_needed;
        is_needed
    }

    pub fn release_keeper(&self) {
        self.state.lock().has_keeper = false;
    }

    /// A task that is abandoned before its end gets its entry in the log here.
    pub fn next_step(&self) -> Step {
        let mut state = self.state.lock();
        let step = state.next_step(Instant::now());
        if step == Step::Stop && !(state.is_forgotten || state.has_ended || state.was_abandoned) {
            state.was_abandoned = true;
            drop(state);
            self.log_failure("The task was abandoned before it ended");
        }
        step
    }

    fn is_stale(&self) -> bool {
        self.state.lock().asked_at.elapsed() > ABANDONED_AFTER
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let answer = change(&mut self.state.lock());
        self.changed.notify_one();
        answer
    }

    /// Returns whether the end is news.
    fn note_end(&self, leaves_outcome_to_fetch: bool) -> bool {
        self.change(|state| {
            state.is_done_with |= !leaves_outcome_to_fetch;
            !std::mem::replace(&mut state.has_ended, true)
        })
    }

    fn log_end(&self, end: &TaskEnd) {
        // The server may quote arguments, which can only be masked if they are known.
        let may_quote = self.id.arguments.is_some();
        match end {
            TaskEnd::Cancelled => self.recorder().finish(RequestStatus::Cancelled, None),
            TaskEnd::Completed(result) if may_quote || !result.is_true("isError") => {
                record_result(self.recorder(), result);
            }
            TaskEnd::Failed(RpcError { code, message, .. }) if may_quote => {
                record_failure(self.recorder(), RequestStatus::Error, Some(*code), message);
            }
            _ => self.log_failure("The task has ended with an error"),
        }
    }

    fn log_failure(&self, message: &str) {
        record_failure(self.recorder(), RequestStatus::Error, None, message);
    }

    fn recorder(&self) -> CallRecorder {
        let mut recorder = self.telemetry.start_recording(RequestArrival {
            account_id: self.account_id.as_ref(),
            key: self.key.as_ref(),
            method: OUTCOME,
            known_method: Some(OUTCOME),
            ..RequestArrival::default()
        });
        let TaskId { server, tool, arguments, .. } = &*self.id;
        recorder.set_age(self.id.age());
        recorder.set_asked_for(tool);
        // The call has been counted under the tool's name.
        recorder.set_route(&server.as_str().into(), None);
        if let Some(arguments) = arguments {
            recorder.set_arguments(&Object::new().with("arguments", arguments.clone()));
        }
        recorder
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long a keeper holds on to a task that nobody asks about, and how often it looks.
    fn kept(task: &Object, has_ended: bool) -> (Duration, usize) {
        let began = Instant::now();
        let (mut now, mut looks) = (began, 0);
        let mut state = State { has_ended, ..State::new(now) };
        state.update(task, Duration::ZERO, now);
        loop {
            match state.next_step(now) {
                Step::SleepUntil(later) => now = later,
                Step::Look => {
                    looks += 1;
                    state.update(task, now - began, now);
                }
                Step::Stop => return (now - began, looks),
            }
        }
    }

    #[test]
    fn an_abandoned_task_is_kept_for_its_ttl_and_at_most_a_day() {
        let with_ttl = |millis: u64| Object::new().with("ttlMs", millis);
        assert_eq!(kept(&with_ttl(600_000), false).0, Duration::from_mins(10));
        assert_eq!(kept(&with_ttl(600_000), true), (Duration::from_mins(10), 0));
        assert_eq!(kept(&with_ttl(0), false).0, Duration::from_secs(3));
        assert_eq!(kept(&with_ttl(u64::MAX), true).0, Duration::from_hours(24));
        let (held, looks) = kept(&Object::new(), false);
        assert_eq!(held, Duration::from_hours(24));
        assert!((24 * 60..24 * 60 + 30).contains(&looks), "{looks}");
    }
}
