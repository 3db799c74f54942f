//! What changes during a legacy session: its log level, its subscriptions and its stream.
//!
//! A session gets an entry only once it has one of these, or has ended. One with no entry is valid,
//! since the rest of it is in its token.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::session::format_id;
use crate::capacity::Holder;
use crate::dispatch::Subscriptions;
use crate::protocol::LogLevel;

/// Beyond this, a user's new entry replaces one of their own that has not been used for long.
const MAX_SESSIONS: usize = 50_000;
/// But each user may have this many, whatever the others have.
const MIN_SESSIONS_PER_USER: usize = 1000;
/// The search for an entry to replace ends after this many open streams, which it must spare.
const MAX_STREAMS_TO_SKIP: usize = 8;
/// A session that sends nothing for this long, and has no stream open, loses its entry.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct SessionStore {
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    by_id: HashMap<u64, SessionState>,
    /// Each user's sessions, in the order in which they are looked at for eviction, and with the
    /// time at which they joined it. One that has been removed stays until its turn or a sweep.
    queues: HashMap<Holder, VecDeque<(u64, Instant)>>,
}

struct SessionState {
    last_used: Instant,
    log_level: Option<LogLevel>,
    subscriptions: Option<Arc<Subscriptions>>,
    /// Cancelled to close the notification stream, and by the stream when it closes.
    stream: Option<CancellationToken>,
    has_ended: bool,
}

#[derive(Debug, PartialEq)]
pub struct SessionEnded;

impl SessionStore {
    /// Restarts the session's idle timeout, and returns its log level.
    pub fn touch(&self, id: u64) -> Result<Option<LogLevel>, SessionEnded> {
        let mut entries = self.entries.lock();
        let Some(state) = entries.by_id.get_mut(&id) else { return Ok(None) };
        state.last_used = Instant::now();
        if state.has_ended { Err(SessionEnded) } else { Ok(state.log_level) }
    }

    pub fn set_log_level(&self, user: Holder, id: u64, level: LogLevel) {
        self.update(user, id, |state| state.log_level = Some(level));
    }

    pub fn subscriptions(&self, user: Holder, id: u64) -> Arc<Subscriptions> {
        self.update(user, id, |state| state.subscriptions.get_or_insert_default().clone())
    }

    /// Registers a notification stream, and closes the previous one so that nothing is sent twice.
    ///
    /// The stream must end when the returned token is cancelled, and cancel it when it ends.
    pub fn open_stream(&self, user: Holder, id: u64) -> CancellationToken {
        let stream = CancellationToken::new();
        if let Some(previous) = self.update(user, id, |state| state.stream.replace(stream.clone()))
        {
            previous.cancel();
        }
        stream
    }

    /// Keeps the entry, because the session's token would otherwise still be accepted.
    pub fn end(&self, user: Holder, id: u64) {
        // Returned, so that they are not dropped under the lock.
        self.update(user, id, |state| {
            if let Some(stream) = state.stream.take() {
                stream.cancel();
            }
            state.has_ended = true;
            state.subscriptions.take()
        });
    }

    pub fn remove(&self, id: u64) {
        self.entries.lock().by_id.remove(&id);
    }

    pub fn expire_idle(&self) {
        let expired = self.entries.lock().take_idle();
        for (id, _) in expired {
            tracing::debug!(session = format_id(id), "session state expired");
        }
    }

    /// Changes a session's entry, which is added if it has none.
    fn update<T>(&self, user: Holder, id: u64, change: impl FnOnce(&mut SessionState) -> T) -> T {
        let now = Instant::now();
        let mut entries = self.entries.lock();
        if !entries.by_id.contains_key(&id) {
            entries.make_room(&user, now);
            entries.queues.entry(user).or_default().push_back((id, now));
        }
        let state = entries.by_id.entry(id).or_insert_with(|| SessionState::new(now));
        state.last_used = now;
        change(state)
    }
}

impl Entries {
    fn take_idle(&mut self) -> Vec<(u64, SessionState)> {
        let idle = self.by_id.extract_if(|_, state| state.is_idle()).collect();
        self.queues.retain(|_, queue| {
            queue.retain(|(id, _)| self.by_id.contains_key(id));
            !queue.is_empty()
        });
        idle
    }

    /// An entry that has been used since it joined the queue gets a second chance, at the back.
    fn make_room(&mut self, user: &Holder, now: Instant) {
        let Some(queue) = self.queues.get_mut(user) else { return };
        let mut skipped_streams = 0;
        while self.by_id.len() >= MAX_SESSIONS
            && queue.len() >= MIN_SESSIONS_PER_USER
            && skipped_streams < MAX_STREAMS_TO_SKIP
            && let Some((id, queued_at)) = queue.pop_front()
        {
            let Some(state) = self.by_id.get(&id) else { continue };
            if state.has_open_stream() {
                skipped_streams += 1;
            } else if state.last_used <= queued_at {
                tracing::debug!(session = format_id(id), "too many sessions; dropped one's state");
                self.by_id.remove(&id);
                return;
            }
            queue.push_back((id, now.max(state.last_used)));
        }
    }
}

impl SessionState {
    fn new(now: Instant) -> Self {
        Self {
            last_used: now,
            log_level: None,
            subscriptions: None,
            stream: None,
            has_ended: false,
        }
    }

    fn has_open_stream(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| !stream.is_cancelled())
    }

    fn is_idle(&self) -> bool {
        !self.has_open_stream() && self.last_used.elapsed() >= IDLE_TIMEOUT
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const USER: Holder = Holder::Caller(None);
    const ID: u64 = 7;
    const LEVEL: LogLevel = LogLevel::Error;

    async fn sweep_after(sessions: &SessionStore, minutes: u64) {
        advance(Duration::from_secs(minutes * 60)).await;
        sessions.expire_idle();
    }

    /// Unlike `touch`, this does not count as use.
    fn has_entry(sessions: &SessionStore, id: u64) -> bool {
        sessions.entries.lock().by_id.contains_key(&id)
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_session_loses_its_level_and_subscriptions_after_an_hour_but_stays_valid() {
        let sessions = SessionStore::default();
        sessions.set_log_level(USER, ID, LEVEL);
        let subscriptions = Arc::downgrade(&sessions.subscriptions(USER, ID));

        sweep_after(&sessions, 59).await;
        assert!(subscriptions.upgrade().is_some());
        sweep_after(&sessions, 1).await;
        assert!(subscriptions.upgrade().is_none());
        assert_eq!(sessions.touch(ID), Ok(None));
    }

    #[tokio::test(start_paused = true)]
    async fn each_request_restarts_the_idle_timeout() {
        let sessions = SessionStore::default();
        sessions.set_log_level(USER, ID, LEVEL);
        for _ in 0..3 {
            sweep_after(&sessions, 59).await;
            assert_eq!(sessions.touch(ID), Ok(Some(LEVEL)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_keeps_a_session_only_while_it_is_open() {
        let sessions = SessionStore::default();
        let stream = sessions.open_stream(USER, ID);
        sweep_after(&sessions, 24 * 60).await;
        assert!(has_entry(&sessions, ID));

        stream.cancel();
        sessions.expire_idle();
        assert!(!has_entry(&sessions, ID));
    }

    #[test]
    fn a_second_stream_closes_the_first() {
        let sessions = SessionStore::default();
        let first = sessions.open_stream(USER, ID);
        let second = sessions.open_stream(USER, ID);
        assert!(first.is_cancelled());
        assert!(!second.is_cancelled());
    }

    #[test]
    fn a_session_that_changes_nothing_takes_no_memory() {
        let sessions = SessionStore::default();
        assert_eq!(sessions.touch(ID), Ok(None));
        assert!(!has_entry(&sessions, ID));
    }

    #[tokio::test(start_paused = true)]
    async fn an_ended_session_loses_its_stream_and_is_refused_while_its_client_keeps_trying() {
        let sessions = SessionStore::default();
        let stream = sessions.open_stream(USER, ID);
        let subscriptions = Arc::downgrade(&sessions.subscriptions(USER, ID));
        sessions.end(USER, ID);
        assert!(stream.is_cancelled());
        assert!(subscriptions.upgrade().is_none());
        for _ in 0..3 {
            sweep_after(&sessions, 59).await;
            assert_eq!(sessions.touch(ID), Err(SessionEnded));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_user_who_fills_the_store_loses_only_their_own_unused_entries() {
        let sessions = SessionStore::default();
        let other = || Holder::Caller(Some("other".into()));
        let count = MAX_SESSIONS as u64;
        sessions.set_log_level(other(), 0, LEVEL);
        let _stream = sessions.open_stream(USER, 1);
        for id in 2..3 * count {
            sessions.set_log_level(USER, id, LEVEL);
            if id % 1000 == 0 {
                advance(Duration::from_secs(1)).await;
                sessions.touch(2).unwrap();
            }
        }
        assert_eq!(sessions.entries.lock().by_id.len(), MAX_SESSIONS);

        sessions.set_log_level(other(), 3 * count, LEVEL);
        for kept in [0, 1, 2, 3 * count - 1, 3 * count] {
            assert!(has_entry(&sessions, kept), "{kept}");
        }
        for dropped in [3, 2 * count - 1] {
            assert!(!has_entry(&sessions, dropped), "{dropped}");
        }
    }
}
